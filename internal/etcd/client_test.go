package etcd

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

func TestMembership(t *testing.T) {
	eachVersion(t, func(t *testing.T, b model.Binary) {
		ctx := t.Context()
		first, second := newCluster(t, b, 1)[0], newNode(t, b, "second")
		first.put(3, "value")
		if s := first.serving(); !s.IsLeader() || s.Version != b.Actual || s.Revision != 4 || s.DBSize == 0 || s.Members[0].Name != first.Name {
			t.Errorf("status is %+v", s)
		}
		if _, err := second.Status(ctx); err == nil || Alive(ctx, second.PeerURLs[0], nil) || !Alive(ctx, first.PeerURLs[0], nil) {
			t.Errorf("wrong about who runs: %v", err)
		}
		var id model.MemberID
		accepted(t, func(ctx context.Context) (err error) {
			id, err = first.AddLearner(ctx, []string{"http://127.0.0.1:1"})
			return err
		})
		need.NoError(t, first.Remove(ctx, id))
		if err := first.Remove(ctx, id); !errors.Is(err, rpctypes.ErrMemberNotFound) || IsNotYet(err) {
			t.Errorf("removing twice: %v", err)
		}
		accepted(t, func(ctx context.Context) (err error) { id, err = first.AddLearner(ctx, second.PeerURLs); return err })
		if err := first.Promote(ctx, id); !IsNotYet(err) {
			t.Errorf("promoting a learner that never ran: %v", err)
		}

		second.InitialCluster, second.Existing = first.serving().Members, true
		second.start()
		second.await("a learner", func(s *model.EtcdStatus) bool { return s.ID == id && s.Learner && !s.Quorum && s.Revision == 4 })
		accepted(t, func(ctx context.Context) error { return first.Promote(ctx, id) })
		second.lead(first)
		urls := []string{second.PeerURLs[0], strings.Replace(second.PeerURLs[0], ":12380", ":12381", 1)}
		need.NoError(t, second.UpdatePeerURLs(ctx, id, urls))
		if !slices.ContainsFunc(first.serving().Members, func(m model.EtcdMember) bool { return slices.Equal(m.PeerURLs, urls) }) {
			t.Error("the peer URLs did not change")
		}
		one, err := first.Hash(ctx)
		need.NoError(t, err)
		if other, err := second.Hash(ctx); err != nil || one != other || one.Revision != 4 || one.Hash == 0 {
			t.Errorf("hashes are %+v and %+v, %v", one, other, err)
		}

		first.process.Kill()
		if s, err := second.Status(ctx); err != nil || s.Quorum || s.Members != nil {
			t.Errorf("without quorum: %+v, %v", s, err)
		}
		need.Eventually(t, patience, "a refusal for want of health", func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, quorumLimit)
			defer cancel()
			if _, err := second.AddLearner(ctx, []string{"http://127.0.0.1:1"}); !IsUnhealthy(err) {
				return errors.Join(errors.New("not yet"), err)
			}
			return nil
		})
	})
}

func TestAlarmAndDefragment(t *testing.T) {
	eachVersion(t, func(t *testing.T, b model.Binary) {
		ctx, n := t.Context(), newNode(t, b, "n")
		n.Env = append(n.Env, "ETCD_QUOTA_BACKEND_BYTES=2000000")
		n.start()
		n.serving()
		need.Eventually(t, patience, "the quota", func(ctx context.Context) error {
			if _, err := n.Raw().Put(ctx, "key", strings.Repeat("x", 300_000)); !errors.Is(err, rpctypes.ErrNoSpace) {
				return errors.Join(errors.New("there is room"), err)
			}
			return nil
		})
		full := n.await("the alarm", func(s *model.EtcdStatus) bool { return slices.Equal(s.Alarms, []model.AlarmKind{model.AlarmNoSpace}) })
		for range 2 { // The second finds it done, as after another client's.
			if inUse, err := n.Compact(ctx, full.Revision); err != nil || inUse > full.DBInUse/2 {
				t.Errorf("after compacting, %d of %d bytes are in use: %v", inUse, full.DBInUse, err)
			}
		}
		need.NoError(t, n.AwaitCompaction(ctx))
		need.NoError(t, n.Defragment(ctx))
		need.NoError(t, n.Disarm(ctx, model.AlarmCorrupt))
		if s := n.serving(); s.DBSize >= full.DBSize || len(s.Alarms) != 1 {
			t.Errorf("after defragmenting %d bytes: %+v", full.DBSize, s)
		}
		need.NoError(t, n.Disarm(ctx, model.AlarmNoSpace))
		if s := n.serving(); len(s.Alarms) != 0 {
			t.Errorf("alarms are %v", s.Alarms)
		}
	})
}

func TestDowngrade(t *testing.T) {
	t.Parallel()
	for _, path := range [][2]model.Binary{{BuiltIn(), release(t, etcdbin.V36)}, {release(t, etcdbin.V36), release(t, etcdbin.V35)}} {
		t.Run(path[0].Actual.Series(), func(t *testing.T) {
			t.Parallel()
			n, from, to := newCluster(t, path[0], 1)[0], path[0].Actual, path[1].Actual
			n.put(1, "kept")
			n.await("a storage version", func(s *model.EtcdStatus) bool { return s.StorageVersion.CompareMinor(from) == 0 })
			accepted(t, func(ctx context.Context) error { return n.EnableDowngrade(ctx, to) })
			n.await("the older format", func(s *model.EtcdStatus) bool {
				return s.DowngradeTo.CompareMinor(to) == 0 && s.StorageVersion.CompareMinor(to) == 0
			})
			need.NoError(t, n.CancelDowngrade(t.Context()))
			n.await("the newer format", func(s *model.EtcdStatus) bool {
				return s.DowngradeTo.IsZero() && s.StorageVersion.CompareMinor(from) == 0
			})
			accepted(t, func(ctx context.Context) error { return n.EnableDowngrade(ctx, to) })
			n.await("the older format", func(s *model.EtcdStatus) bool { return s.StorageVersion.CompareMinor(to) == 0 })
			n.stop()
			if v, err := StorageVersion(n.DataDir); err != nil || v.CompareMinor(to) > 0 {
				t.Errorf("storage version is %s, %v", v, err)
			}
			n.Binary = path[1]
			n.start()
			if s := n.serving(); s.Version != to || s.Revision != 2 {
				t.Errorf("status is %+v", s)
			}
		})
	}
}

func TestTheStartUpCheckNeverDelaysAQuorum(t *testing.T) {
	t.Parallel()
	nodes := newCluster(t, BuiltIn(), 3)
	n := nodes[0]
	n.put(1, "value")
	n.stop()
	n.ManagedPeerURLs = slices.Concat(nodes[1].PeerURLs, nodes[2].PeerURLs)
	need.Eventually(t, patience, "both peers to answer", func(ctx context.Context) error {
		if n.checkStalls(ctx) {
			return errors.New("the check would be left out beside a quorum")
		}
		return nil
	})
	moved := n.Config
	moved.PeerURLs = []string{"http://127.0.0.1:1"}
	if urls, err := moved.storedPeerURLs(); err != nil || len(urls) != 2 {
		t.Errorf("a member that has moved would wait for %v: %v", urls, err)
	}
	nodes[1].process.Kill()
	if !n.checkStalls(t.Context()) {
		t.Error("one peer is no quorum, but the check would wait for the other to start")
	}
	n.ManagedPeerURLs = nodes[2].PeerURLs
	need.Eventually(t, patience, "the one peer to answer", func(ctx context.Context) error {
		if n.checkStalls(ctx) {
			return errors.New("the check would be left out for a peer that is down")
		}
		return nil
	})
}

func TestStoppedDataAndScratch(t *testing.T) {
	eachVersion(t, func(t *testing.T, b model.Binary) {
		nodes := newCluster(t, b, 2)
		n := nodes[0]
		n.put(10, "value")
		s := n.await("a storage version", func(s *model.EtcdStatus) bool {
			return s.Quorum && (b.Actual.Minor == 5 || s.StorageVersion.Minor == b.Actual.Minor)
		})
		if _, err := StorageVersion(n.DataDir); err == nil || errors.Is(err, ErrDamaged) {
			t.Errorf("reading a database in use: %v", err)
		}
		if n.checkStalls(t.Context()) {
			t.Error("a peer runs, but was called silent")
		}
		nodes[1].process.Kill()
		n.stop()
		if !n.checkStalls(t.Context()) {
			t.Error("no peer runs, but the start-up check would wait for one")
		}
		if at, err := LogPosition(n.DataDir); err != nil || at.Term < s.Term || at.Index < s.Committed || at.Index > s.Committed+5 {
			t.Errorf("the log ends at %+v, %v; status was %+v", at, err, s)
		}
		if v, err := StorageVersion(n.DataDir); err != nil || v != s.StorageVersion {
			t.Errorf("storage version is %q, %v; status said %q", v, err, s.StorageVersion)
		}

		n = newCluster(t, b, 1)[0]
		n.put(10, "value")
		n.stop()
		deep := filepath.Join(t.TempDir(), strings.Repeat("long name: ", 15), "data")
		need.NoError(t, errors.Join(os.Mkdir(filepath.Dir(deep), 0o700), os.Rename(n.DataDir, deep)))
		p, c, err := StartScratch(quiet(t), Scratch{Binary: b, DataDir: deep, Env: []string{"ETCD_LISTEN_METRICS_URLS=not a URL"}})
		need.NoError(t, err)
		defer p.Kill()
		if s, err := c.Status(t.Context()); err != nil || len(s.Members) != 1 || s.Revision != 11 {
			t.Errorf("the scratch etcd says %+v, %v", s, err)
		}
		need.NoError(t, c.Close())
		p.Kill()
		if left, _ := os.ReadDir(filepath.Dir(deep)); len(left) != 1 {
			t.Errorf("left behind: %v", left)
		}

		need.NoError(t, os.WriteFile(filepath.Join(deep, dbFile), []byte(strings.Repeat("x", 1<<16)), 0o600))
		var ended *ExitError
		if _, _, err := StartScratch(quiet(t), Scratch{Binary: b, DataDir: deep}); !errors.As(err, &ended) || ended.Explained {
			t.Errorf("on a damaged database: %v", err)
		}
	})
}
