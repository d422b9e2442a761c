package restore_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup"
	"etcd-manager/backup/keeper"
	"etcd-manager/backup/restore"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	. "etcd-manager/test/backuptest"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

func TestMain(m *testing.M) { Main(m) }

// foundThree installs and starts a prepared snapshot as a cluster of three.
func foundThree(t testing.TB, w restore.Workspace, snapshot model.Snapshot) (servers []*Server) {
	t.Helper()
	g := model.Generation{Token: "second", Snapshot: &snapshot, StartAbove: 5e9, EtcdVersion: w.Binary.Actual}
	for _, name := range []model.Name{"a", "b", "c"} {
		g.Founders = append(g.Founders, model.Founder{Name: name, PeerURLs: []string{FreeURL(t)}})
	}
	root := t.TempDir()
	for _, f := range g.Founders {
		if err := restore.Install(t.Context(), filepath.Join(w.Dir, restore.SnapshotFile), filepath.Join(root, string(f.Name)), f.Name, g); err != nil {
			t.Fatal(err)
		}
	}
	for _, f := range g.Founders {
		servers = append(servers, StartMember(t, etcd.Config{Binary: w.Binary, Name: f.Name, DataDir: filepath.Join(root, string(f.Name)), Token: g.Token, PeerURLs: f.PeerURLs}))
	}
	for _, s := range servers {
		AwaitStatus(t, s, func(s *model.EtcdStatus) bool { return s.Quorum })
	}
	return servers
}

func raiseAlarm(s *Server) {
	id := Must(s.API.Status(context.Background())).ID
	request := &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: uint64(id), Alarm: etcdserverpb.AlarmType_NOSPACE}
	Must(etcdserverpb.NewMaintenanceClient(s.ActiveConnection()).Alarm(context.Background(), request))
}

func TestThreeFoundersOnEachVersion(t *testing.T) {
	for _, pair := range [][2]string{
		{etcdbin.V35Old, etcdbin.V35Old}, {etcdbin.V35, etcdbin.V35}, {etcdbin.V35, etcdbin.V36},
		{etcdbin.V36, etcdbin.V36}, {etcdbin.V36, etcdbin.V37}, {etcdbin.V37, etcdbin.V37},
	} {
		t.Run(pair[0]+" to "+pair[1], func(t *testing.T) {
			t.Parallel()
			live, r := Start(t, Release(t, pair[0])), NewStore(t).Repo()
			live.Fill("/early/", 20, 100)
			k, _ := Keep(t, r, Options(t), live.Duty())
			AwaitLog(t, r, live.Fill("/middle/", 5, 100))
			raiseAlarm(live)
			Must(k.Snapshot(t.Context(), live.Duty()))
			last := Must(live.Delete(t.Context(), "/early/001", clientv3.WithPrefix())).Header.Revision
			AwaitLog(t, r, last)

			w := Workspace(t, Release(t, pair[1]))
			var progress []int
			w.Progress = func(percent int) { progress = append(progress, percent) }
			snapshot := Must(TryPrepare(t, r, backup.Request{Name: model.LatestBackup}, w))
			if left := Must(os.ReadDir(w.Dir)); len(left) != 1 || snapshot.Revision != last || Must(left[0].Info()).Size() != snapshot.Size {
				t.Errorf("Prepare left %v as %+v, want one file at revision %d", left, snapshot, last)
			}
			if !slices.IsSorted(progress) || progress[len(progress)-1] != 100 {
				t.Errorf("progress was %v", progress)
			}
			servers := foundThree(t, w, snapshot)
			for _, s := range servers {
				SameKeys(t, s.Dump(), live.Dump())
				status := Must(s.API.Status(t.Context()))
				if status.Revision != 5e9+1 || len(status.Alarms) > 0 || len(status.Members) != 3 {
					t.Errorf("status is %+v, want three members just above the revision, and no alarm", status)
				}
				if got, want := Must(s.API.Hash(t.Context())), Must(servers[0].API.Hash(t.Context())); got != want {
					t.Errorf("hashes differ: %+v and %+v", got, want)
				}
			}
			servers[0].Set("/writable", "yes")
		})
	}
}

func TestRestoreForgetsAPendingDowngrade(t *testing.T) {
	t.Parallel()
	live, r := Start(t, Release(t, etcdbin.V36)), NewStore(t).Repo()
	live.Set("/a", "1")
	need.Eventually(t, Patience, "a downgrade", func(ctx context.Context) error {
		return live.API.EnableDowngrade(ctx, model.Version{Major: 3, Minor: 5})
	})
	Must(keeper.New(r, Options(t)).Snapshot(t.Context(), live.Duty()))
	status := Must(Restore(t, r, backup.Request{Name: model.LatestBackup}, live.Binary).API.Status(t.Context()))
	if !status.DowngradeTo.IsZero() || status.StorageVersion.Series() != "3.6" {
		t.Errorf("status is %+v, want plain 3.6", status)
	}
}

func TestKeysKeepTheirLeasesAndExpire(t *testing.T) {
	t.Parallel()
	live, r := Start(t, etcd.BuiltIn()), NewStore(t).Repo()
	lease := func(key string, ttl int64) clientv3.LeaseID {
		id := Must(live.Grant(t.Context(), ttl)).ID
		Must(live.KeepAlive(t.Context(), id))
		live.Set(key, "x", clientv3.WithLease(id))
		return id
	}
	long := lease("/registry/events/a", 5000)
	lease("/registry/masterleases/a", 3)
	Keep(t, r, Options(t), live.Duty())
	lease("/registry/masterleases/b", 3)
	AwaitLog(t, r, live.Set("/permanent", "x"))

	restored := Restore(t, r, backup.Request{Name: model.LatestBackup}, live.Binary)
	need.Eventually(t, Patience, "the short leases to expire", func(context.Context) error {
		if keys := restored.Dump(); len(keys) != 2 || keys["/registry/events/a"].Lease != int64(long) {
			return fmt.Errorf("keys are %v", keys)
		}
		return nil
	})
	if ttl := Must(restored.TimeToLive(t.Context(), long)).GrantedTTL; ttl != 5000 {
		t.Errorf("the long lease has a TTL of %d", ttl)
	}
}

func TestRevisionNeverGoesBack(t *testing.T) {
	t.Parallel()
	live, r := Start(t, etcd.BuiltIn()), NewStore(t).Repo()
	live.Set("/old", "x")
	k, _ := Keep(t, r, Options(t), live.Duty())
	seen := live.Fill("/new/", 1000, 1)
	AwaitLog(t, r, seen)

	w := Workspace(t, live.Binary)
	snapshot := Must(TryPrepare(t, r, backup.Request{Name: k.Status().Newest}, w))
	if snapshot.Revision != 2 || snapshot.HighestRevision != seen {
		t.Errorf("prepared %+v, want revision 2 and a highest of %d", snapshot, seen)
	}
	restored := Found(t, w, snapshot)
	if keys, now := restored.Dump(), restored.Set("/next", "x"); len(keys) != 1 || now <= seen+1e9 {
		t.Errorf("restored %d keys at revision %d", len(keys), now)
	}
	resumed := <-restored.Watch(t.Context(), "/", clientv3.WithPrefix(), clientv3.WithRev(seen+1))
	if err := resumed.Err(); !errors.Is(err, rpctypes.ErrCompacted) {
		t.Errorf("resuming the old watch gave %v, want compacted", err)
	}

	// The new generation's own log starts at its compacted revision.
	next := Restore(t, r, backup.Request{Name: model.LatestBackup}, live.Binary)
	duty, second := next.Duty(), NewStore(t).Repo()
	duty.Token = "second"
	Keep(t, second, Options(t), duty)
	AwaitLog(t, second, next.Set("/next", "y"))
	SameKeys(t, Restore(t, second, backup.Request{Name: model.LatestBackup}, live.Binary).Dump(), next.Dump())
}

func TestTheConfiguredQuotaDecides(t *testing.T) {
	t.Parallel()
	const small, large = "ETCD_QUOTA_BACKEND_BYTES=4000000", "ETCD_QUOTA_BACKEND_BYTES=8589934592"
	live, r := Start(t, etcd.BuiltIn()), NewStore(t).Repo()
	Keep(t, r, Options(t), live.Duty())
	var churned int64
	for range 10 {
		churned = live.Fill("/churn/", 5, 200_000)
	}
	want := live.Dump()
	AwaitLog(t, r, live.Fill("/bulk/", 30, 200_000))

	// The replayed history is above the small quota, but the live keys are not.
	restored := Restore(t, r, backup.Request{Name: model.LatestBackup, ToRevision: churned}, live.Binary, small)
	SameKeys(t, restored.Dump(), want)
	restored.Set("/writable", "yes")

	_, err := TryPrepare(t, r, backup.Request{Name: model.LatestBackup}, Workspace(t, live.Binary, small))
	WantRefusal(t, err, "raise ETCD_QUOTA_BACKEND_BYTES")

	restored = Restore(t, r, backup.Request{Name: model.LatestBackup}, live.Binary, large)
	SameKeys(t, restored.Dump(), live.Dump())
	if quota := Must(restored.Status(t.Context(), restored.Endpoints()[0])).DbSizeQuota; quota != 8<<30 {
		t.Errorf("etcd runs with a quota of %d", quota)
	}
}

func TestStoresOfKops(t *testing.T) {
	for file, version := range map[string]string{"store.tar.gz": etcdbin.V36, "store-3.5.tar.gz": etcdbin.V35} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			s := NewStore(t)
			untar(t, file, s.Dir)
			infos := Must(s.Repo().List(t.Context()))
			if len(infos) != 2 || infos[1].EtcdVersion.String() != version || infos[1].Size == 0 || Must(s.Repo().Holdings(t.Context())).Newest != infos[1].Name {
				t.Fatalf("listed %+v", infos)
			}
			restored := Restore(t, s.Repo(), backup.Request{Name: model.LatestBackup}, Release(t, version))
			keys := restored.Dump()
			lease := Must(restored.TimeToLive(t.Context(), clientv3.LeaseID(keys["/registry/masterleases/a"].Lease)))
			if len(keys) != 201 || keys["/registry/pods/199"].Value != "pod-199" || lease.GrantedTTL != 100000 {
				t.Errorf("restored %d keys and the lease %+v", len(keys), lease)
			}
			empty := Must(restore.Prepare(t.Context(), s.Repo(), model.RestorePoint{Backup: infos[0].Name}, Workspace(t, restored.Binary)))
			if empty.Revision != 1 || empty.HighestRevision != 202 {
				t.Errorf("the first backup is %+v, want revision 1 and a highest of 202", empty)
			}
		})
	}
}

func untar(t testing.TB, sample, dir string) {
	t.Helper()
	Run(t, need.Program(t, "tar"), "-xzf", need.Shared(t, "kops-etcd-manager/"+sample), "-C", dir)
}

func TestEtcdutlRestoresOurSnapshots(t *testing.T) {
	t.Parallel()
	live, s := Start(t, etcd.BuiltIn()), NewStore(t)
	live.Fill("/early/", 10, 10)
	early := live.Dump()
	k, _ := Keep(t, s.Repo(), Options(t), live.Duty())
	AwaitLog(t, s.Repo(), live.Fill("/late/", 10, 10))

	dir := t.TempDir()
	stored, exported := filepath.Join(dir, "stored.db"), Must(os.Create(filepath.Join(dir, "exported.db")))
	defer exported.Close()
	Check(os.WriteFile(stored+".gz", Must(os.ReadFile(s.Path(k.Status().Newest+"/etcd.backup.gz"))), 0o600))
	Run(t, need.Program(t, "gunzip"), stored+".gz")
	Check(restore.Export(t.Context(), s.Repo(), Must(s.Repo().Resolve(t.Context(), backup.Request{Name: model.LatestBackup})).Point, exported, restore.Workspace{Dir: t.TempDir()}))
	for file, want := range map[string]map[string]Entry{stored: early, exported.Name(): live.Dump()} {
		Run(t, etcdbin.Tool(t, "etcdutl"), "snapshot", "restore", file, "--data-dir", file+".data")
		SameKeys(t, StartOn(t, live.Binary, file+".data").Dump(), want)
	}
}

func TestImport(t *testing.T) {
	t.Parallel()
	url := FreeURL(t)
	live := StartMember(t, etcd.Config{
		Binary: Release(t, etcdbin.V36), Name: "a", Token: "t", DataDir: filepath.Join(t.TempDir(), "a"),
		PeerURLs: []string{url}, InitialCluster: []model.EtcdMember{{Name: "a", PeerURLs: []string{url}}},
	})
	AwaitStatus(t, live, func(s *model.EtcdStatus) bool { return s.Quorum && !s.StorageVersion.IsZero() })
	revision, want, saved := live.Fill("/k/", 10, 10), live.Dump(), filepath.Join(t.TempDir(), "saved.db")
	Run(t, etcdbin.Tool(t, "etcdctl"), "--endpoints", live.Endpoints()[0], "snapshot", "save", saved)
	Run(t, need.Program(t, "gzip"), "-k", saved)
	live.Process.Stop(t.Context())

	r := NewStore(t).Repo()
	for _, file := range []string{saved, saved + ".gz", filepath.Join(live.DataDir, "member", "snap", "db")} {
		name := Must(restore.Import(t.Context(), r, file, model.Spec{MemberCount: 3}, restore.Workspace{Dir: t.TempDir()}))
		if got := Must(r.Resolve(t.Context(), backup.Request{Name: model.LatestBackup})); got.Point.Backup != name || got.Revision != revision || got.EtcdVersion.Series() != "3.6" {
			t.Errorf("%s was imported as %+v", file, got)
		}
		SameKeys(t, Restore(t, r, backup.Request{Name: name}, live.Binary).Dump(), want)
	}

	good, zipped := string(Must(os.ReadFile(saved))), string(Must(os.ReadFile(saved+".gz")))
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
		Check(os.WriteFile(saved, []byte(bad.content), 0o600))
		_, err := restore.Import(t.Context(), r, saved, model.Spec{}, restore.Workspace{Dir: t.TempDir()})
		WantRefusal(t, err, bad.cause)
	}
	_, err := restore.Import(t.Context(), r, live.DataDir, model.Spec{}, restore.Workspace{Dir: t.TempDir()})
	WantRefusal(t, err, filepath.Join(live.DataDir, "member", "snap", "db"))
	_, err = restore.Import(t.Context(), r, saved, model.Spec{}, restore.Workspace{Dir: filepath.Dir(saved)})
	WantRefusal(t, err, "inside the work directory")
	if names := Must(r.Names(t.Context())); len(names) != 3 {
		t.Errorf("the store holds %v", names)
	}
}
