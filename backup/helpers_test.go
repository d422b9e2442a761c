package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/klog/v2"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	if IsChild(os.Args) {
		RunChild()
	}
	if etcd.IsBuiltIn(os.Args) {
		etcd.RunBuiltIn()
	}
	klog.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

// must unwraps a result that the test cannot go on without.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func noFsync() []string { return []string{"ETCD_UNSAFE_NO_FSYNC=true"} }

func release(t testing.TB, version string) model.Binary {
	v := must(model.ParseVersion(version))
	return model.Binary{Nominal: v, Actual: v, Path: filepath.Join(etcdbin.Dir(t, version), "etcd-v"+version, "etcd")}
}

// server is a real etcd of one member.
type server struct {
	*clientv3.Client
	api     *etcd.Client
	process *etcd.Process
	binary  model.Binary
	dataDir string
}

func startOn(t testing.TB, binary model.Binary, dataDir string, env ...string) *server {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	process, client, err := etcd.StartScratch(ctx, etcd.Scratch{Binary: binary, DataDir: dataDir, Env: append(noFsync(), env...)})
	if err != nil {
		t.Fatal(err)
	}
	s := &server{Client: client.Raw(), api: client, process: process, binary: binary, dataDir: dataDir}
	t.Cleanup(s.kill)
	return s
}

func start(t testing.TB, binary model.Binary, env ...string) *server {
	return startOn(t, binary, filepath.Join(t.TempDir(), "data"), env...)
}

func (s *server) kill() {
	_ = s.api.Close()
	s.process.Kill()
}

func (s *server) duty() Duty {
	return Duty{
		Client: s.Client, Feed: s.api.Feed, Token: "first",
		Spec:   func() model.Spec { return model.Spec{MemberCount: 3} },
		Binary: func() model.Binary { return s.binary },
	}
}

func (s *server) put(key, value string, opts ...clientv3.OpOption) int64 {
	return must(s.Put(context.Background(), key, value, opts...)).Header.Revision
}

func (s *server) fill(prefix string, count, size int) (revision int64) {
	for i := range count {
		revision = s.put(fmt.Sprintf("%s%04d", prefix, i), strings.Repeat("v", size))
	}
	return revision
}

type entry struct {
	Value                             string
	Created, Modified, Version, Lease int64
}

func (s *server) dump(opts ...clientv3.OpOption) map[string]entry {
	all := map[string]entry{}
	for _, kv := range must(s.Get(context.Background(), "\x00", append(opts, clientv3.WithFromKey())...)).Kvs {
		all[string(kv.Key)] = entry{string(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease}
	}
	return all
}

func sameKeys(t testing.TB, got, want map[string]entry) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Fatalf("restored %d keys, want %d:\n got %.500v\nwant %.500v", len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

// testStore is a directory store that can fail, and counts calls.
type testStore struct {
	store.Store
	dir                 string
	down, keeps         atomic.Bool
	gets, puts, deletes atomic.Int64
}

var errDown = errors.New("503 Service Unavailable")

func newStore(t testing.TB) *testStore { return storeAt(t.TempDir()) }

func storeAt(dir string) *testStore { return &testStore{Store: must(stores.Open(dir, nil)), dir: dir} }

func (s *testStore) Put(ctx context.Context, key string, r io.Reader) error {
	if s.puts.Add(1); s.down.Load() {
		return errDown
	}
	return s.Store.Put(ctx, key, r)
}

func (s *testStore) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if s.gets.Add(1); s.down.Load() {
		return nil, errDown
	}
	return s.Store.Get(ctx, key)
}

func (s *testStore) Delete(ctx context.Context, key string) error {
	if s.deletes.Add(1); s.keeps.Load() {
		return errors.New("403 Forbidden")
	}
	return s.Store.Delete(ctx, key)
}

func (s *testStore) repo() *Repository { return must(Open(s, Encryption{})) }

func (s *testStore) path(key string) string { return filepath.Join(s.dir, key) }

func (s *testStore) write(key, content string) {
	check(os.MkdirAll(filepath.Dir(s.path(key)), 0o700))
	check(os.WriteFile(s.path(key), []byte(content), 0o600))
}

func (s *testStore) has(key string) bool {
	_, err := os.Stat(s.path(key))
	return !errors.Is(err, fs.ErrNotExist)
}

func (s *testStore) keys(prefix string) (keys []string) {
	for _, o := range must(s.List(context.Background(), prefix)) {
		keys = append(keys, o.Key)
	}
	return keys
}

func options(t testing.TB) KeeperOptions {
	return KeeperOptions{
		Interval: time.Hour, LogInterval: 10 * time.Millisecond, WorkDir: filepath.Join(t.TempDir(), "drill"), Env: noFsync(),
		LogRetention: 24 * time.Hour, HourlyRetention: 7 * 24 * time.Hour, DailyRetention: 730 * 24 * time.Hour,
	}
}

// keep runs a Keeper until stop is called, once the generation has a snapshot.
func keep(t testing.TB, r *Repository, opts KeeperOptions, d Duty) (k *Keeper, stop func()) {
	t.Helper()
	k = NewKeeper(r, opts)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { k.Run(ctx, d) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	await(t, "a snapshot", k, func(s model.BackupStatus) bool { return s.Newest != "" })
	return k, stop
}

func await(t testing.TB, what string, k *Keeper, done func(model.BackupStatus) bool) {
	t.Helper()
	need.Eventually(t, patience, what, func(context.Context) error {
		if s := k.Status(); !done(s) {
			return fmt.Errorf("status is %+v", s)
		}
		return nil
	})
}

// awaitLog waits until the oldest backup and the log lead to a revision.
func awaitLog(t testing.TB, r *Repository, revision int64) {
	t.Helper()
	need.Eventually(t, patience, "the change log", func(ctx context.Context) error {
		infos, err := r.List(ctx)
		if err == nil && infos[0].ToRevision < revision {
			err = fmt.Errorf("it reaches %d, not %d", infos[0].ToRevision, revision)
		}
		return err
	})
}

func workspace(t testing.TB, binary model.Binary, env ...string) Workspace {
	return Workspace{Dir: t.TempDir(), Binary: binary, Env: append(noFsync(), env...)}
}

// found installs and starts a prepared snapshot as a cluster of one.
func found(t testing.TB, w Workspace, snapshot model.Snapshot) *server {
	t.Helper()
	dataDir := filepath.Join(t.TempDir(), "data")
	g := model.Generation{
		Token: "second", Snapshot: &snapshot, StartAbove: snapshot.HighestRevision + 1e9, EtcdVersion: w.Binary.Actual,
		Founders: []model.Founder{{Name: "scratch", PeerURLs: []string{"unix://peer:0"}}},
	}
	if err := Install(t.Context(), filepath.Join(w.Dir, SnapshotFile), dataDir, "scratch", g); err != nil {
		t.Fatal(err)
	}
	return startOn(t, w.Binary, dataDir, w.Env...)
}

func tryPrepare(t testing.TB, r *Repository, req Request, w Workspace) (model.Snapshot, error) {
	resolved, err := r.Resolve(t.Context(), req)
	if err != nil {
		return model.Snapshot{}, err
	}
	return r.Prepare(t.Context(), resolved.Point, w)
}

func restore(t testing.TB, r *Repository, req Request, binary model.Binary, env ...string) *server {
	t.Helper()
	w := workspace(t, binary, env...)
	snapshot, err := tryPrepare(t, r, req, w)
	if err != nil {
		t.Fatal(err)
	}
	return found(t, w, snapshot)
}

func wantRefusal(t testing.TB, err error, cause string) {
	t.Helper()
	if !IsRefusal(err) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v (refusal: %t), want a refusal that says %q", err, IsRefusal(err), cause)
	}
}
