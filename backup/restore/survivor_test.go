package restore_test

import (
	"context"
	"maps"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"etcd-manager/backup"
	"etcd-manager/backup/keeper"
	"etcd-manager/backup/restore"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	. "etcd-manager/test/backuptest"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

// logUncommitted adds a put to a stopped member's log as a follower would, before
// it hears that the leader has committed it.
func logUncommitted(dataDir, key string) {
	log := Must(wal.Open(zap.NewNop(), filepath.Join(dataDir, "member", "wal"), &walpb.Snapshot{Index: new(uint64(0)), Term: new(uint64(0))}))
	_, state, entries, err := log.ReadAll()
	Check(err)
	request := &etcdserverpb.InternalRaftRequest{Header: &etcdserverpb.RequestHeader{ID: 1}, Put: &etcdserverpb.PutRequest{Key: []byte(key), Value: []byte("x")}}
	next := &raftpb.Entry{Term: state.Term, Index: new(entries[len(entries)-1].GetIndex() + 1), Data: Must(proto.Marshal(request))}
	Check(log.Save(state, []*raftpb.Entry{next}))
	Check(log.Close())
}

func recoverFrom(t *testing.T, dataDir string, binary model.Binary) *Server {
	t.Helper()
	w := Workspace(t, binary)
	snapshot, err := restore.PrepareSurvivor(t.Context(), dataDir, w)
	if err != nil {
		t.Fatal(err)
	}
	return Found(t, w, snapshot)
}

func TestSurvivorKeepsEntriesBeyondItsCommitIndex(t *testing.T) {
	for _, version := range []string{etcdbin.V35, etcdbin.V36, etcdbin.V37} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			url := FreeURL(t)
			live := StartMember(t, etcd.Config{
				Binary: Release(t, version), Name: "a", Token: "t", DataDir: filepath.Join(t.TempDir(), "a"),
				PeerURLs: []string{url}, InitialCluster: []model.EtcdMember{{Name: "a", PeerURLs: []string{url}}},
			})
			AwaitStatus(t, live, func(s *model.EtcdStatus) bool { return s.Quorum })
			revision, want := live.Fill("/k/", 50, 10), live.Dump()
			_, err := restore.PrepareSurvivor(t.Context(), live.DataDir, Workspace(t, live.Binary))
			WantRefusal(t, err, "stop its etcd first")

			live.Kill()
			logUncommitted(live.DataDir, "/acknowledged")
			want["/acknowledged"] = Entry{Value: "x", Created: revision + 1, Modified: revision + 1, Version: 1}
			original := Checksums(live.DataDir)
			SameKeys(t, recoverFrom(t, live.DataDir, live.Binary).Dump(), want)
			if !maps.Equal(Checksums(live.DataDir), original) {
				t.Error("the survivor's files changed")
			}
		})
	}
}

func TestSurvivorMayBeALearnerOrRemoved(t *testing.T) {
	t.Parallel()
	members := []model.EtcdMember{{Name: "a", PeerURLs: []string{FreeURL(t)}}, {Name: "b", PeerURLs: []string{FreeURL(t)}}}
	config := func(i int) etcd.Config {
		return etcd.Config{
			Binary: etcd.BuiltIn(), Name: members[i].Name, Token: "t", DataDir: filepath.Join(t.TempDir(), "data"),
			PeerURLs: members[i].PeerURLs, InitialCluster: members[:i+1], Existing: i > 0,
		}
	}
	leader := StartMember(t, config(0))
	AwaitStatus(t, leader, func(s *model.EtcdStatus) bool { return s.Quorum })
	var id model.MemberID
	need.Eventually(t, Patience, "a learner", func(ctx context.Context) (err error) {
		id, err = leader.API.AddLearner(ctx, members[1].PeerURLs)
		return err
	})
	second := config(1)
	learner := StartMember(t, second)
	revision := leader.Fill("/k/", 20, 10)
	AwaitStatus(t, learner, func(s *model.EtcdStatus) bool { return s.Revision == revision })
	learner.Kill()
	SameKeys(t, recoverFrom(t, learner.DataDir, learner.Binary).Dump(), leader.Dump())

	learner = StartMember(t, second)
	AwaitStatus(t, learner, func(s *model.EtcdStatus) bool { return s.Leader != 0 })
	need.Eventually(t, Patience, "its removal", func(ctx context.Context) error { return leader.API.Remove(ctx, id) })
	<-learner.Process.Done()
	SameKeys(t, recoverFrom(t, learner.DataDir, learner.Binary).Dump(), leader.Dump())
}

func TestSurvivorOfARestoreWithAnAlarm(t *testing.T) {
	t.Parallel()
	live, r := Start(t, etcd.BuiltIn()), NewStore(t).Repo()
	live.Set("/old", "x")
	Must(keeper.New(r, Options(t)).Snapshot(t.Context(), live.Duty()))
	restored := Restore(t, r, backup.Request{Name: model.LatestBackup}, live.Binary)
	restored.Set("/new", "x")
	raiseAlarm(restored)
	want := restored.Dump()
	restored.Process.Stop(t.Context())
	recovered := recoverFrom(t, restored.DataDir, live.Binary)
	SameKeys(t, recovered.Dump(), want)
	recovered.Set("/writable", "yes")
}

func TestSurvivorOfKops(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	untar(t, "volumes.tar.gz", dir)
	dataDir := Must(filepath.Glob(filepath.Join(dir, "n2", "data", "*")))[0]
	if keys := recoverFrom(t, dataDir, Release(t, etcdbin.V36)).Dump(); len(keys) != 201 {
		t.Errorf("recovered %d keys", len(keys))
	}
	_, err := restore.PrepareSurvivor(t.Context(), dataDir, Workspace(t, Release(t, etcdbin.V35)))
	WantRefusal(t, err, "too new")
}
