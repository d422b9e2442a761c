package backup

import (
	"context"
	"crypto/sha256"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

func checksums(dir string) map[string][sha256.Size]byte {
	sums := map[string][sha256.Size]byte{}
	check(filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			sums[path] = sha256.Sum256(must(os.ReadFile(path)))
		}
		return err
	}))
	return sums
}

// logUncommitted adds a put to a stopped member's log as a follower would, before
// it hears that the leader has committed it.
func logUncommitted(dataDir, key string) {
	log := must(wal.Open(zap.NewNop(), filepath.Join(dataDir, "member", "wal"), &walpb.Snapshot{Index: new(uint64(0)), Term: new(uint64(0))}))
	_, state, entries, err := log.ReadAll()
	check(err)
	request := &etcdserverpb.InternalRaftRequest{Header: &etcdserverpb.RequestHeader{ID: 1}, Put: &etcdserverpb.PutRequest{Key: []byte(key), Value: []byte("x")}}
	next := &raftpb.Entry{Term: state.Term, Index: new(entries[len(entries)-1].GetIndex() + 1), Data: must(proto.Marshal(request))}
	check(log.Save(state, []*raftpb.Entry{next}))
	check(log.Close())
}

func recoverFrom(t *testing.T, dataDir string, binary model.Binary) *server {
	t.Helper()
	w := workspace(t, binary)
	snapshot, err := PrepareSurvivor(t.Context(), dataDir, w)
	if err != nil {
		t.Fatal(err)
	}
	return found(t, w, snapshot)
}

func TestSurvivorKeepsEntriesBeyondItsCommitIndex(t *testing.T) {
	for _, version := range []string{etcdbin.V35, etcdbin.V36, etcdbin.V37} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			url := freeURL()
			live := startMember(t, etcd.Config{
				Binary: release(t, version), Name: "a", Token: "t", DataDir: filepath.Join(t.TempDir(), "a"),
				PeerURLs: []string{url}, InitialCluster: []model.EtcdMember{{Name: "a", PeerURLs: []string{url}}},
			})
			awaitStatus(t, live, func(s *model.EtcdStatus) bool { return s.Quorum })
			revision, want := live.fill("/k/", 50, 10), live.dump()
			_, err := PrepareSurvivor(t.Context(), live.dataDir, workspace(t, live.binary))
			wantRefusal(t, err, "stop its etcd first")

			live.kill()
			logUncommitted(live.dataDir, "/acknowledged")
			want["/acknowledged"] = entry{Value: "x", Created: revision + 1, Modified: revision + 1, Version: 1}
			original := checksums(live.dataDir)
			sameKeys(t, recoverFrom(t, live.dataDir, live.binary).dump(), want)
			if !maps.Equal(checksums(live.dataDir), original) {
				t.Error("the survivor's files changed")
			}
		})
	}
}

func TestSurvivorMayBeALearnerOrRemoved(t *testing.T) {
	t.Parallel()
	members := []model.EtcdMember{{Name: "a", PeerURLs: []string{freeURL()}}, {Name: "b", PeerURLs: []string{freeURL()}}}
	config := func(i int) etcd.Config {
		return etcd.Config{
			Binary: etcd.BuiltIn(), Name: members[i].Name, Token: "t", DataDir: filepath.Join(t.TempDir(), "data"),
			PeerURLs: members[i].PeerURLs, InitialCluster: members[:i+1], Existing: i > 0,
		}
	}
	leader := startMember(t, config(0))
	awaitStatus(t, leader, func(s *model.EtcdStatus) bool { return s.Quorum })
	var id model.MemberID
	need.Eventually(t, patience, "a learner", func(ctx context.Context) (err error) {
		id, err = leader.api.AddLearner(ctx, members[1].PeerURLs)
		return err
	})
	second := config(1)
	learner := startMember(t, second)
	revision := leader.fill("/k/", 20, 10)
	awaitStatus(t, learner, func(s *model.EtcdStatus) bool { return s.Revision == revision })
	learner.kill()
	sameKeys(t, recoverFrom(t, learner.dataDir, learner.binary).dump(), leader.dump())

	learner = startMember(t, second)
	awaitStatus(t, learner, func(s *model.EtcdStatus) bool { return s.Leader != 0 })
	need.Eventually(t, patience, "its removal", func(ctx context.Context) error { return leader.api.Remove(ctx, id) })
	<-learner.process.Done()
	sameKeys(t, recoverFrom(t, learner.dataDir, learner.binary).dump(), leader.dump())
}

func TestSurvivorOfARestoreWithAnAlarm(t *testing.T) {
	t.Parallel()
	live, r := start(t, etcd.BuiltIn()), newStore(t).repo()
	live.put("/old", "x")
	must(NewKeeper(r, options(t)).Snapshot(t.Context(), live.duty()))
	restored := restore(t, r, Request{Name: Latest}, live.binary)
	restored.put("/new", "x")
	raiseAlarm(restored)
	want := restored.dump()
	restored.process.Stop(t.Context())
	recovered := recoverFrom(t, restored.dataDir, live.binary)
	sameKeys(t, recovered.dump(), want)
	recovered.put("/writable", "yes")
}

func TestSurvivorOfKops(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	untar(t, "volumes.tar.gz", dir)
	dataDir := must(filepath.Glob(filepath.Join(dir, "n2", "data", "*")))[0]
	if keys := recoverFrom(t, dataDir, release(t, etcdbin.V36)).dump(); len(keys) != 201 {
		t.Errorf("recovered %d keys", len(keys))
	}
	_, err := PrepareSurvivor(t.Context(), dataDir, workspace(t, release(t, etcdbin.V35)))
	wantRefusal(t, err, "too new")
}
