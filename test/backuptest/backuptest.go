// Package backuptest has what the tests of backups share: a real etcd, a store that can fail,
// and the steps from one to the other and back.
package backuptest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/klog/v2"

	"etcd-manager/backup"
	"etcd-manager/backup/keeper"
	"etcd-manager/backup/restore"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

const Patience = 2 * time.Minute

// Must unwraps a result that the test cannot go on without.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

func Check(err error) {
	if err != nil {
		panic(err)
	}
}

func NoFsync() []string { return []string{"ETCD_UNSAFE_NO_FSYNC=true"} }

func Release(t testing.TB, version string) model.Binary {
	v := Must(model.ParseVersion(version))
	return model.Binary{Nominal: v, Actual: v, Path: filepath.Join(etcdbin.Dir(t, version), "etcd-v"+version, "etcd")}
}

// Server is a real etcd of one member.
type Server struct {
	*clientv3.Client
	API     *etcd.Client
	Process *etcd.Process
	Binary  model.Binary
	DataDir string
}

func StartOn(t testing.TB, binary model.Binary, dataDir string, env ...string) *Server {
	t.Helper()
	need.Time(t)
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	process, client, err := etcd.StartScratch(ctx, etcd.Scratch{Binary: binary, DataDir: dataDir, Env: append(NoFsync(), env...)})
	if err != nil {
		t.Fatal(err)
	}
	s := &Server{Client: client.Raw(), API: client, Process: process, Binary: binary, DataDir: dataDir}
	t.Cleanup(s.Kill)
	return s
}

func Start(t testing.TB, binary model.Binary, env ...string) *Server {
	return StartOn(t, binary, filepath.Join(t.TempDir(), "data"), env...)
}

func (s *Server) Kill() {
	_ = s.API.Close()
	s.Process.Kill()
}

func (s *Server) Duty() keeper.Duty {
	return keeper.Duty{
		Client: s.Client, Feed: s.API.Feed, Token: "first",
		Spec:   func() model.Spec { return model.Spec{MemberCount: 3} },
		Binary: func() model.Binary { return s.Binary },
	}
}

func (s *Server) Set(key, value string, opts ...clientv3.OpOption) int64 {
	return Must(s.Put(context.Background(), key, value, opts...)).Header.Revision
}

func (s *Server) Fill(prefix string, count, size int) (revision int64) {
	for i := range count {
		revision = s.Set(fmt.Sprintf("%s%04d", prefix, i), strings.Repeat("v", size))
	}
	return revision
}

type Entry struct {
	Value                             string
	Created, Modified, Version, Lease int64
}

func (s *Server) Dump(opts ...clientv3.OpOption) map[string]Entry {
	all := map[string]Entry{}
	for _, kv := range Must(s.Get(context.Background(), "\x00", append(opts, clientv3.WithFromKey())...)).Kvs {
		all[string(kv.Key)] = Entry{string(kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease}
	}
	return all
}

func SameKeys(t testing.TB, got, want map[string]Entry) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Fatalf("restored %d keys, want %d:\n got %.500v\nwant %.500v", len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
	}
}

// testStore is a directory store that can fail, and counts calls.
type FaultyStore struct {
	store.Store
	Dir                 string
	Down, Keeps         atomic.Bool
	Gets, Puts, Deletes atomic.Int64
}

var ErrDown = errors.New("503 Service Unavailable")

func NewStore(t testing.TB) *FaultyStore { return StoreAt(t.TempDir()) }

func StoreAt(dir string) *FaultyStore {
	return &FaultyStore{Store: Must(stores.Open(dir, nil)), Dir: dir}
}

func (s *FaultyStore) Put(ctx context.Context, key string, r io.Reader) error {
	s.Puts.Add(1)
	if s.Down.Load() {
		return ErrDown
	}
	return s.Store.Put(ctx, key, r)
}

func (s *FaultyStore) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	s.Gets.Add(1)
	if s.Down.Load() {
		return nil, ErrDown
	}
	return s.Store.Get(ctx, key)
}

func (s *FaultyStore) Delete(ctx context.Context, key string) error {
	s.Deletes.Add(1)
	if s.Keeps.Load() {
		return errors.New("403 Forbidden")
	}
	return s.Store.Delete(ctx, key)
}

func (s *FaultyStore) Repo() *backup.Repository { return Must(backup.Open(s, backup.Encryption{})) }

func (s *FaultyStore) Path(key string) string { return filepath.Join(s.Dir, key) }

func (s *FaultyStore) Write(key, content string) {
	Check(os.MkdirAll(filepath.Dir(s.Path(key)), 0o700))
	Check(os.WriteFile(s.Path(key), []byte(content), 0o600))
}

func (s *FaultyStore) Has(key string) bool {
	_, err := os.Stat(s.Path(key))
	return !errors.Is(err, fs.ErrNotExist)
}

func (s *FaultyStore) Keys(prefix string) (keys []string) {
	for _, o := range Must(s.List(context.Background(), prefix)) {
		keys = append(keys, o.Key)
	}
	return keys
}

func Options(t testing.TB) keeper.Options {
	return keeper.Options{
		Interval: time.Hour, LogInterval: 10 * time.Millisecond, WorkDir: filepath.Join(t.TempDir(), "drill"), Env: NoFsync(),
		LogRetention: 24 * time.Hour, HourlyRetention: 7 * 24 * time.Hour, DailyRetention: 730 * 24 * time.Hour,
	}
}

// Keep runs a Keeper until stop is called, once the generation has a snapshot.
func Keep(t testing.TB, r *backup.Repository, opts keeper.Options, d keeper.Duty) (k *keeper.Keeper, stop func()) {
	t.Helper()
	k = keeper.New(r, opts)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { k.Run(ctx, d) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	Await(t, "a snapshot", k, func(s model.BackupStatus) bool { return s.Newest != "" })
	return k, stop
}

func Await(t testing.TB, what string, k *keeper.Keeper, done func(model.BackupStatus) bool) {
	t.Helper()
	need.Eventually(t, Patience, what, func(context.Context) error {
		if s := k.Status(); !done(s) {
			return fmt.Errorf("status is %+v", s)
		}
		return nil
	})
}

// AwaitLog waits until the oldest backup and the log lead to a revision.
func AwaitLog(t testing.TB, r *backup.Repository, revision int64) {
	t.Helper()
	need.Eventually(t, Patience, "the change log", func(ctx context.Context) error {
		infos, err := r.List(ctx)
		if err == nil && infos[0].ToRevision < revision {
			err = fmt.Errorf("it reaches %d, not %d", infos[0].ToRevision, revision)
		}
		return err
	})
}

func Workspace(t testing.TB, binary model.Binary, env ...string) restore.Workspace {
	return restore.Workspace{Dir: t.TempDir(), Binary: binary, Env: append(NoFsync(), env...)}
}

// Found installs and starts a prepared snapshot as a cluster of one.
func Found(t testing.TB, w restore.Workspace, snapshot model.Snapshot) *Server {
	t.Helper()
	dataDir := filepath.Join(t.TempDir(), "data")
	g := model.Generation{
		Token: "second", Snapshot: &snapshot, StartAbove: snapshot.HighestRevision + 1e9, EtcdVersion: w.Binary.Actual,
		Founders: []model.Founder{{Name: "scratch", PeerURLs: []string{"unix://peer:0"}}},
	}
	if err := restore.Install(t.Context(), filepath.Join(w.Dir, restore.SnapshotFile), dataDir, "scratch", g); err != nil {
		t.Fatal(err)
	}
	return StartOn(t, w.Binary, dataDir, w.Env...)
}

func TryPrepare(t testing.TB, r *backup.Repository, req backup.Request, w restore.Workspace) (model.Snapshot, error) {
	resolved, err := r.Resolve(t.Context(), req)
	if err != nil {
		return model.Snapshot{}, err
	}
	return restore.Prepare(t.Context(), r, resolved.Point, w)
}

func Restore(t testing.TB, r *backup.Repository, req backup.Request, binary model.Binary, env ...string) *Server {
	t.Helper()
	w := Workspace(t, binary, env...)
	snapshot, err := TryPrepare(t, r, req, w)
	if err != nil {
		t.Fatal(err)
	}
	return Found(t, w, snapshot)
}

func WantRefusal(t testing.TB, err error, cause string) {
	t.Helper()
	if !backup.IsRefusal(err) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v (refusal: %t), want a refusal that says %q", err, backup.IsRefusal(err), cause)
	}
}

func FreeURL(t testing.TB) string {
	return fmt.Sprint("http://127.0.0.1:", need.Ports(t, 1))
}

func StartMember(t testing.TB, cfg etcd.Config) *Server {
	need.Time(t)
	cfg.ClientURLs, cfg.Env = []string{FreeURL(t)}, NoFsync()
	cfg.ListenPeerURLs, cfg.ListenClientURLs = cfg.PeerURLs, cfg.ClientURLs
	client := Must(etcd.Dial(cfg.ClientURLs[0], nil))
	s := &Server{Client: client.Raw(), API: client, Process: Must(etcd.Start(t.Context(), cfg)), Binary: cfg.Binary, DataDir: cfg.DataDir}
	t.Cleanup(s.Kill)
	return s
}

func AwaitStatus(t testing.TB, s *Server, done func(*model.EtcdStatus) bool) (status *model.EtcdStatus) {
	t.Helper()
	need.Eventually(t, Patience, "etcd", func(ctx context.Context) (err error) {
		if exit := s.Process.Exit(); exit != (etcd.Exit{}) {
			t.Fatalf("etcd ended: %s", exit.Message)
		}
		if status, err = s.API.Status(ctx); err == nil && !done(status) {
			err = fmt.Errorf("status is %+v", status)
		}
		return err
	})
	return status
}

func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, out)
	}
	return string(out)
}

func (s *Server) CompactTo(revision int64) {
	Must(s.Compact(context.Background(), revision, clientv3.WithCompactPhysical()))
}

func IdentityFile(t *testing.T, key fmt.Stringer) string {
	file := filepath.Join(t.TempDir(), "key")
	Check(os.WriteFile(file, []byte(key.String()+"\n"), 0o600))
	return file
}

// AwaitLatest waits until latest reaches a revision, in a history that nothing has replaced.
func AwaitLatest(t *testing.T, r *backup.Repository, revision int64) {
	t.Helper()
	need.Eventually(t, Patience, "latest", func(ctx context.Context) error {
		latest, err := r.Resolve(ctx, backup.Request{Name: model.LatestBackup})
		if err == nil && latest.Revision != revision {
			err = fmt.Errorf("it is %+v, not revision %d", latest, revision)
		}
		return err
	})
}

// CopyOf stops a server, copies its data, and starts it again.
func CopyOf(t *testing.T, s *Server) (dataDir string) {
	t.Helper()
	_ = s.API.Close()
	s.Process.Stop(t.Context())
	dataDir = filepath.Join(t.TempDir(), "data")
	Check(os.CopyFS(dataDir, os.DirFS(s.DataDir)))
	*s = *StartOn(t, s.Binary, s.DataDir)
	return dataDir
}

func CopyDir(t *testing.T, dir string) string {
	copied := filepath.Join(t.TempDir(), "copy")
	Check(os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

func Checksums(dir string) map[string][sha256.Size]byte {
	sums := map[string][sha256.Size]byte{}
	Check(filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() {
			sums[path] = sha256.Sum256(Must(os.ReadFile(path)))
		}
		return err
	}))
	return sums
}

// Main is the TestMain of a package that starts etcd or restores.
func Main(m *testing.M) {
	if restore.IsChild(os.Args) {
		restore.RunChild()
	}
	if etcd.IsBuiltIn(os.Args) {
		etcd.RunBuiltIn()
	}
	klog.SetLogger(logr.Discard())
	os.Exit(m.Run())
}
