package backup

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

func freeURL() string {
	l := must(net.Listen("tcp", "127.0.77.1:0"))
	defer l.Close()
	return "http://" + l.Addr().String()
}

// foundThree installs and starts a prepared snapshot as a cluster of three.
func foundThree(t testing.TB, w Workspace, snapshot model.Snapshot) (servers []*server) {
	t.Helper()
	g := model.Generation{Token: "second", Snapshot: &snapshot, StartAbove: 5e9, EtcdVersion: w.Binary.Actual}
	for _, name := range []model.Name{"a", "b", "c"} {
		g.Founders = append(g.Founders, model.Founder{Name: name, PeerURLs: []string{freeURL()}})
	}
	root := t.TempDir()
	for _, f := range g.Founders {
		if err := Install(t.Context(), filepath.Join(w.Dir, SnapshotFile), filepath.Join(root, string(f.Name)), f.Name, g); err != nil {
			t.Fatal(err)
		}
	}
	for _, f := range g.Founders {
		servers = append(servers, startMember(t, etcd.Config{Binary: w.Binary, Name: f.Name, DataDir: filepath.Join(root, string(f.Name)), Token: g.Token, PeerURLs: f.PeerURLs}))
	}
	for _, s := range servers {
		awaitStatus(t, s, func(s *model.EtcdStatus) bool { return s.Quorum })
	}
	return servers
}

func startMember(t testing.TB, cfg etcd.Config) *server {
	cfg.ClientURLs, cfg.Env = []string{freeURL()}, noFsync()
	cfg.ListenPeerURLs, cfg.ListenClientURLs = cfg.PeerURLs, cfg.ClientURLs
	client := must(etcd.Dial(cfg.ClientURLs[0], nil))
	s := &server{Client: client.Raw(), api: client, process: must(etcd.Start(t.Context(), cfg)), binary: cfg.Binary, dataDir: cfg.DataDir}
	t.Cleanup(s.kill)
	return s
}

func awaitStatus(t testing.TB, s *server, done func(*model.EtcdStatus) bool) (status *model.EtcdStatus) {
	t.Helper()
	need.Eventually(t, patience, "etcd", func(ctx context.Context) (err error) {
		if exit := s.process.Exit(); exit != (etcd.Exit{}) {
			t.Fatalf("etcd ended: %s", exit.Message)
		}
		if status, err = s.api.Status(ctx); err == nil && !done(status) {
			err = fmt.Errorf("status is %+v", status)
		}
		return err
	})
	return status
}

func raiseAlarm(s *server) {
	id := must(s.api.Status(context.Background())).ID
	request := &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: uint64(id), Alarm: etcdserverpb.AlarmType_NOSPACE}
	must(etcdserverpb.NewMaintenanceClient(s.ActiveConnection()).Alarm(context.Background(), request))
}

func TestThreeFoundersOnEachVersion(t *testing.T) {
	for _, pair := range [][2]string{
		{etcdbin.V35Old, etcdbin.V35Old}, {etcdbin.V35, etcdbin.V35}, {etcdbin.V35, etcdbin.V36},
		{etcdbin.V36, etcdbin.V36}, {etcdbin.V36, etcdbin.V37}, {etcdbin.V37, etcdbin.V37},
	} {
		t.Run(pair[0]+" to "+pair[1], func(t *testing.T) {
			t.Parallel()
			live, r := start(t, release(t, pair[0])), newStore(t).repo()
			live.fill("/early/", 20, 100)
			k, _ := keep(t, r, options(t), live.duty())
			awaitLog(t, r, live.fill("/middle/", 5, 100))
			raiseAlarm(live)
			must(k.Snapshot(t.Context(), live.duty()))
			last := must(live.Delete(t.Context(), "/early/001", clientv3.WithPrefix())).Header.Revision
			awaitLog(t, r, last)

			w := workspace(t, release(t, pair[1]))
			var progress []int
			w.Progress = func(percent int) { progress = append(progress, percent) }
			snapshot := must(tryPrepare(t, r, Request{Name: Latest}, w))
			if left := must(os.ReadDir(w.Dir)); len(left) != 1 || snapshot.Revision != last || must(left[0].Info()).Size() != snapshot.Size {
				t.Errorf("Prepare left %v as %+v, want one file at revision %d", left, snapshot, last)
			}
			if !slices.IsSorted(progress) || progress[len(progress)-1] != 100 {
				t.Errorf("progress was %v", progress)
			}
			servers := foundThree(t, w, snapshot)
			for _, s := range servers {
				sameKeys(t, s.dump(), live.dump())
				status := must(s.api.Status(t.Context()))
				if status.Revision != 5e9+1 || len(status.Alarms) > 0 || len(status.Members) != 3 {
					t.Errorf("status is %+v, want three members just above the revision, and no alarm", status)
				}
				if got, want := must(s.api.Hash(t.Context())), must(servers[0].api.Hash(t.Context())); got != want {
					t.Errorf("hashes differ: %+v and %+v", got, want)
				}
			}
			servers[0].put("/writable", "yes")
		})
	}
}

func TestRestoreForgetsAPendingDowngrade(t *testing.T) {
	t.Parallel()
	live, r := start(t, release(t, etcdbin.V36)), newStore(t).repo()
	live.put("/a", "1")
	need.Eventually(t, patience, "a downgrade", func(ctx context.Context) error {
		return live.api.EnableDowngrade(ctx, model.Version{Major: 3, Minor: 5})
	})
	must(NewKeeper(r, options(t)).Snapshot(t.Context(), live.duty()))
	status := must(restore(t, r, Request{Name: Latest}, live.binary).api.Status(t.Context()))
	if !status.DowngradeTo.IsZero() || status.StorageVersion.Series() != "3.6" {
		t.Errorf("status is %+v, want plain 3.6", status)
	}
}

func TestKeysKeepTheirLeasesAndExpire(t *testing.T) {
	t.Parallel()
	live, r := start(t, etcd.BuiltIn()), newStore(t).repo()
	lease := func(key string, ttl int64) clientv3.LeaseID {
		id := must(live.Grant(t.Context(), ttl)).ID
		must(live.KeepAlive(t.Context(), id))
		live.put(key, "x", clientv3.WithLease(id))
		return id
	}
	long := lease("/registry/events/a", 5000)
	lease("/registry/masterleases/a", 3)
	keep(t, r, options(t), live.duty())
	lease("/registry/masterleases/b", 3)
	awaitLog(t, r, live.put("/permanent", "x"))

	restored := restore(t, r, Request{Name: Latest}, live.binary)
	need.Eventually(t, patience, "the short leases to expire", func(context.Context) error {
		if keys := restored.dump(); len(keys) != 2 || keys["/registry/events/a"].Lease != int64(long) {
			return fmt.Errorf("keys are %v", keys)
		}
		return nil
	})
	if ttl := must(restored.TimeToLive(t.Context(), long)).GrantedTTL; ttl != 5000 {
		t.Errorf("the long lease has a TTL of %d", ttl)
	}
}

func TestRevisionNeverGoesBack(t *testing.T) {
	t.Parallel()
	live, r := start(t, etcd.BuiltIn()), newStore(t).repo()
	live.put("/old", "x")
	k, _ := keep(t, r, options(t), live.duty())
	seen := live.fill("/new/", 1000, 1)
	awaitLog(t, r, seen)

	w := workspace(t, live.binary)
	snapshot := must(tryPrepare(t, r, Request{Name: k.Status().Newest}, w))
	if snapshot.Revision != 2 || snapshot.HighestRevision != seen {
		t.Errorf("prepared %+v, want revision 2 and a highest of %d", snapshot, seen)
	}
	restored := found(t, w, snapshot)
	if keys, now := restored.dump(), restored.put("/next", "x"); len(keys) != 1 || now <= seen+1e9 {
		t.Errorf("restored %d keys at revision %d", len(keys), now)
	}
	resumed := <-restored.Watch(t.Context(), "/", clientv3.WithPrefix(), clientv3.WithRev(seen+1))
	if err := resumed.Err(); !errors.Is(err, rpctypes.ErrCompacted) {
		t.Errorf("resuming the old watch gave %v, want compacted", err)
	}

	// The new generation's own log starts at its compacted revision.
	next := restore(t, r, Request{Name: Latest}, live.binary)
	duty, second := next.duty(), newStore(t).repo()
	duty.Token = "second"
	keep(t, second, options(t), duty)
	awaitLog(t, second, next.put("/next", "y"))
	sameKeys(t, restore(t, second, Request{Name: Latest}, live.binary).dump(), next.dump())
}

func TestTheConfiguredQuotaDecides(t *testing.T) {
	t.Parallel()
	const small, large = "ETCD_QUOTA_BACKEND_BYTES=4000000", "ETCD_QUOTA_BACKEND_BYTES=8589934592"
	live, r := start(t, etcd.BuiltIn()), newStore(t).repo()
	keep(t, r, options(t), live.duty())
	var churned int64
	for range 10 {
		churned = live.fill("/churn/", 5, 200_000)
	}
	want := live.dump()
	awaitLog(t, r, live.fill("/bulk/", 30, 200_000))

	// The replayed history is above the small quota, but the live keys are not.
	restored := restore(t, r, Request{Name: Latest, ToRevision: churned}, live.binary, small)
	sameKeys(t, restored.dump(), want)
	restored.put("/writable", "yes")

	_, err := tryPrepare(t, r, Request{Name: Latest}, workspace(t, live.binary, small))
	wantRefusal(t, err, "raise ETCD_QUOTA_BACKEND_BYTES")

	restored = restore(t, r, Request{Name: Latest}, live.binary, large)
	sameKeys(t, restored.dump(), live.dump())
	if quota := must(restored.Status(t.Context(), restored.Endpoints()[0])).DbSizeQuota; quota != 8<<30 {
		t.Errorf("etcd runs with a quota of %d", quota)
	}
}

func TestStoresOfKops(t *testing.T) {
	for file, version := range map[string]string{"store.tar.gz": etcdbin.V36, "store-3.5.tar.gz": etcdbin.V35} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			s := newStore(t)
			untar(t, file, s.dir)
			infos := must(s.repo().List(t.Context()))
			if len(infos) != 2 || infos[1].EtcdVersion.String() != version || infos[1].Size == 0 || must(s.repo().Holdings(t.Context())).Newest != infos[1].Name {
				t.Fatalf("listed %+v", infos)
			}
			restored := restore(t, s.repo(), Request{Name: Latest}, release(t, version))
			keys := restored.dump()
			lease := must(restored.TimeToLive(t.Context(), clientv3.LeaseID(keys["/registry/masterleases/a"].Lease)))
			if len(keys) != 201 || keys["/registry/pods/199"].Value != "pod-199" || lease.GrantedTTL != 100000 {
				t.Errorf("restored %d keys and the lease %+v", len(keys), lease)
			}
			empty := must(s.repo().Prepare(t.Context(), model.RestorePoint{Backup: infos[0].Name}, workspace(t, restored.binary)))
			if empty.Revision != 1 || empty.HighestRevision != 202 {
				t.Errorf("the first backup is %+v, want revision 1 and a highest of 202", empty)
			}
		})
	}
}

func untar(t testing.TB, sample, dir string) {
	t.Helper()
	run(t, need.Program(t, "tar"), "-xzf", need.Shared(t, "kops-etcd-manager/"+sample), "-C", dir)
}

func run(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, out)
	}
	return string(out)
}

func TestEtcdutlRestoresOurSnapshots(t *testing.T) {
	t.Parallel()
	live, s := start(t, etcd.BuiltIn()), newStore(t)
	live.fill("/early/", 10, 10)
	early := live.dump()
	k, _ := keep(t, s.repo(), options(t), live.duty())
	awaitLog(t, s.repo(), live.fill("/late/", 10, 10))

	dir := t.TempDir()
	stored, exported := filepath.Join(dir, "stored.db"), must(os.Create(filepath.Join(dir, "exported.db")))
	defer exported.Close()
	check(os.WriteFile(stored+".gz", must(os.ReadFile(s.path(k.Status().Newest+"/etcd.backup.gz"))), 0o600))
	run(t, need.Program(t, "gunzip"), stored+".gz")
	check(s.repo().Export(t.Context(), must(s.repo().Resolve(t.Context(), Request{Name: Latest})).Point, exported, Workspace{Dir: t.TempDir()}))
	for file, want := range map[string]map[string]entry{stored: early, exported.Name(): live.dump()} {
		run(t, etcdbin.Tool(t, "etcdutl"), "snapshot", "restore", file, "--data-dir", file+".data")
		sameKeys(t, startOn(t, live.binary, file+".data").dump(), want)
	}
}

func TestImport(t *testing.T) {
	t.Parallel()
	url := freeURL()
	live := startMember(t, etcd.Config{
		Binary: release(t, etcdbin.V36), Name: "a", Token: "t", DataDir: filepath.Join(t.TempDir(), "a"),
		PeerURLs: []string{url}, InitialCluster: []model.EtcdMember{{Name: "a", PeerURLs: []string{url}}},
	})
	awaitStatus(t, live, func(s *model.EtcdStatus) bool { return s.Quorum && !s.StorageVersion.IsZero() })
	revision, want, saved := live.fill("/k/", 10, 10), live.dump(), filepath.Join(t.TempDir(), "saved.db")
	run(t, etcdbin.Tool(t, "etcdctl"), "--endpoints", live.Endpoints()[0], "snapshot", "save", saved)
	run(t, need.Program(t, "gzip"), "-k", saved)
	live.process.Stop(t.Context())

	r := newStore(t).repo()
	for _, file := range []string{saved, saved + ".gz", filepath.Join(live.dataDir, "member", "snap", "db")} {
		name := must(r.Import(t.Context(), file, model.Spec{MemberCount: 3}, Workspace{Dir: t.TempDir()}))
		if got := must(r.Resolve(t.Context(), Request{Name: Latest})); got.Point.Backup != name || got.Revision != revision || got.EtcdVersion.Series() != "3.6" {
			t.Errorf("%s was imported as %+v", file, got)
		}
		sameKeys(t, restore(t, r, Request{Name: name}, live.binary).dump(), want)
	}

	good, zipped := string(must(os.ReadFile(saved))), string(must(os.ReadFile(saved+".gz")))
	for _, bad := range []struct{ content, cause string }{
		{"", "not an etcd snapshot"},
		{strings.Repeat("text\n", 1000), "not an etcd snapshot"},
		{"\x28\xb5\x2f\xfd" + good, "zstd -d"},
		{gzipped([]byte(strings.Repeat("\x00", 257) + "ustar" + good)), "tar -xf"},
		{"PK\x03\x04" + good, "zip file that is truncated"},
		{"SQLite format 3\x00", "k3s etcd-snapshot save"},
		{good[:len(good)-100], "truncated"},
		{good[:8192], "truncated"},
		{zipped[:len(zipped)-50], "truncated"},
		{good[:9000] + "garbage" + good[9007:], "checksum"},
	} {
		check(os.WriteFile(saved, []byte(bad.content), 0o600))
		_, err := r.Import(t.Context(), saved, model.Spec{}, Workspace{Dir: t.TempDir()})
		wantRefusal(t, err, bad.cause)
	}
	_, err := r.Import(t.Context(), live.dataDir, model.Spec{}, Workspace{Dir: t.TempDir()})
	wantRefusal(t, err, filepath.Join(live.dataDir, "member", "snap", "db"))
	_, err = r.Import(t.Context(), saved, model.Spec{}, Workspace{Dir: filepath.Dir(saved)})
	wantRefusal(t, err, "inside the work directory")
	if names := must(r.Names(t.Context())); len(names) != 3 {
		t.Errorf("the store holds %v", names)
	}
}

func TestRestoreToATime(t *testing.T) {
	t.Parallel()
	live, r := start(t, etcd.BuiltIn()), newStore(t).repo()
	before := time.Now()
	opts := options(t)
	opts.LogInterval = time.Hour // So that the times fall inside one segment.
	k, stop := keep(t, r, opts, live.duty())
	moments := map[int64]time.Time{}
	for range 3 {
		revision := live.put("/k", "v")
		need.Eventually(t, patience, "the change to be seen", func(context.Context) (err error) {
			k.locked(func() {
				if k.log == nil || k.log.at() < revision {
					err = errors.New("not yet")
				}
			})
			return err
		})
		moments[revision] = time.Now()
	}
	stop()
	at := func(to time.Time) Resolved { return must(r.Resolve(t.Context(), Request{Name: Latest, ToTime: to})) }
	for revision, moment := range moments {
		if got := at(moment); got.Point.Revision != revision || got.Time.After(moment) {
			t.Errorf("%s resolved to %+v, want revision %d", moment, got, revision)
		}
	}
	if got := at(time.Now()); got.Revision != 4 || !strings.Contains(got.Warning, "no change is recorded after") {
		t.Errorf("a time after the last change resolved to %+v", got)
	}

	// Changes that nobody watched are dated when they are found.
	live.put("/k", "unwatched")
	unwatched := time.Now()
	last := live.put("/k", "too late")
	keep(t, r, options(t), live.duty())
	awaitLog(t, r, last)
	if got := at(unwatched); got.Revision != 4 || !strings.Contains(got.Warning, "recorded late") {
		t.Errorf("a time with no log resolved to %+v", got)
	}
	for _, outside := range []time.Time{before, time.Now().Add(time.Minute)} {
		_, err := r.Resolve(t.Context(), Request{Name: Latest, ToTime: outside})
		wantRefusal(t, err, "outside the span")
	}
}
