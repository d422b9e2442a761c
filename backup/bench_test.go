package backup

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

// crowded is a store that also lists many backups, and a day of log for each 10,000.
type crowded struct {
	*testStore
	extra []store.Object
}

func crowd(s *testStore, backups int) crowded {
	var keys []string
	segments := backups * 17280 / 10000
	at := func(i, of int) time.Time { return time.Now().Add(-time.Hour - time.Duration(of-i)*5*time.Second) }
	for i := range backups {
		b := catalog.Snapshot{Token: "earlier", Revision: int64(i + 1), Time: at(i, segments)}
		b.Name = catalog.NewName(b.Time)
		keys = append(keys, b.DataKey(), b.MetaKey(), b.FactsKey())
	}
	for i := range segments {
		keys = append(keys, catalog.Segment{Token: "earlier", First: int64(i + 2), Last: int64(i + 2), FirstTime: at(i, segments), LastTime: at(i, segments)}.Key())
	}
	slices.Sort(keys)
	c := crowded{testStore: s}
	for _, key := range keys {
		c.extra = append(c.extra, store.Object{Key: key, Size: 1})
	}
	return c
}

func (c crowded) List(ctx context.Context, prefix string) ([]store.Object, error) {
	own, err := c.testStore.List(ctx, prefix)
	return append(slices.DeleteFunc(slices.Clone(c.extra), func(o store.Object) bool { return !strings.HasPrefix(o.Key, prefix) }), own...), err
}

func (c crowded) Delete(context.Context, string) error { c.deletes.Add(1); return nil }

// routine is what a daemon and an operator do with a store every day.
func routine(t testing.TB, r *Repository) (backups int) {
	k := NewKeeper(r, options(t))
	check(k.prune(t.Context(), "first"))
	must(r.Resolve(t.Context(), Request{Name: Latest}))
	return len(must(r.List(t.Context())))
}

func TestManyBackupsCostNoReads(t *testing.T) {
	t.Parallel()
	s := crowd(newStore(t), 10_000)
	r := must(Open(s, nil, ""))
	must(NewKeeper(r, options(t)).Snapshot(t.Context(), start(t, etcd.BuiltIn()).duty()))
	if backups := routine(t, r); backups != 10_001 || s.gets.Load() > 4 || s.deletes.Load() < 29_000 {
		t.Errorf("%d backups took %d reads and %d deletes", backups, s.gets.Load(), s.deletes.Load())
	}
}

func BenchmarkManyBackups(b *testing.B) {
	for _, backups := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(backups), func(b *testing.B) {
			r := must(Open(crowd(newStore(b), backups), nil, ""))
			must(NewKeeper(r, options(b)).Snapshot(b.Context(), start(b, etcd.BuiltIn()).duty()))
			for b.Loop() {
				routine(b, r)
			}
		})
	}
}

// load writes keys whose values compress about as well as Kubernetes' objects.
func load(s *server, keys, size int) {
	random := rand.New(rand.NewPCG(1, 2))
	var ops []clientv3.Op
	for i := range keys {
		value := make([]byte, 0, size+32)
		for len(value) < size {
			value = fmt.Appendf(value, `"field%d":"%08x",`, len(value)%7, random.Uint32())
		}
		if ops = append(ops, clientv3.OpPut(fmt.Sprint("/registry/pods/", i), string(value[:size]))); len(ops) == min(100, 1<<20/size) || i == keys-1 {
			must(s.Txn(context.Background()).Then(ops...).Commit())
			ops = nil
		}
	}
}

func timed(f func()) float64 {
	began := time.Now()
	f()
	return time.Since(began).Seconds()
}

// BenchmarkRestore compares Prepare, three Installs and a start with the same by hand.
func BenchmarkRestore(b *testing.B) {
	live, s := start(b, release(b, etcdbin.V37)), newStore(b)
	load(live, 50_000, 2048)
	var name string
	snapshot := timed(func() { name = must(NewKeeper(s.repo(), options(b)).Snapshot(b.Context(), live.duty())) })
	live.kill()
	var ours, byHand float64
	for b.Loop() {
		var servers []*server
		ours += timed(func() {
			w := Workspace{Dir: b.TempDir(), Binary: live.binary}
			servers = foundThree(b, w, must(s.repo().Prepare(b.Context(), model.RestorePoint{Backup: name}, w)))
		})
		for _, s := range servers {
			s.kill()
		}
		byHand += timed(func() { restoreByHand(b, live.binary, s.path(name+"/etcd.backup.gz")) })
	}
	b.ReportMetric(snapshot, "snapshot-s")
	b.ReportMetric(ours/float64(b.N), "restore-s")
	b.ReportMetric(ours/byHand, "x-by-hand")
}

func restoreByHand(t testing.TB, binary model.Binary, backup string) {
	dir, urls := t.TempDir(), []string{freeURL(), freeURL(), freeURL()}
	file := filepath.Join(dir, "snapshot.db")
	check(os.Link(backup, file+".gz"))
	run(t, need.Program(t, "gunzip"), "-f", file+".gz")
	for i, url := range urls {
		run(t, etcdbin.Tool(t, "etcdutl"), "snapshot", "restore", file, "--data-dir", fmt.Sprint(dir, "/m", i), "--name", fmt.Sprint("m", i),
			"--initial-advertise-peer-urls", url, "--initial-cluster", fmt.Sprintf("m0=%s,m1=%s,m2=%s", urls[0], urls[1], urls[2]))
	}
	var servers []*server
	for i, url := range urls {
		servers = append(servers, startMember(t, etcd.Config{Binary: binary, Name: model.Name(fmt.Sprint("m", i)), Token: "t", DataDir: fmt.Sprint(dir, "/m", i), PeerURLs: []string{url}}))
	}
	for _, s := range servers {
		awaitStatus(t, s, func(s *model.EtcdStatus) bool { return s.Quorum })
	}
	for _, s := range servers {
		s.kill()
	}
}

// BenchmarkChangeLog compares write throughput with the log on and off, in turns.
func BenchmarkChangeLog(b *testing.B) {
	live, opts := start(b, etcd.BuiltIn(), "ETCD_UNSAFE_NO_FSYNC=false"), options(b)
	opts.LogInterval = 5 * time.Second
	write := func() {
		var clients sync.WaitGroup
		for c := range 32 {
			clients.Go(func() { live.fill(fmt.Sprint(c, "/"), 100, 1024) })
		}
		clients.Wait()
	}
	var bare, logged float64
	for b.Loop() {
		bare += timed(write)
		_, stop := keep(b, newStore(b).repo(), opts, live.duty())
		logged += timed(func() { write(); stop() })
	}
	b.ReportMetric(100*bare/logged, "%-of-bare")
}

// BenchmarkAboveTheDefaultQuota backs up and restores more than etcd's default of
// 2 GiB, and reports this process's peak anonymous memory meanwhile.
func BenchmarkAboveTheDefaultQuota(b *testing.B) {
	const quota = "ETCD_QUOTA_BACKEND_BYTES=4294967296"
	live, r := start(b, etcd.BuiltIn(), quota), newStore(b).repo()
	live.fill("/k/", 2200, 1_000_000)
	peak := watchMemory(b)
	for b.Loop() {
		must(NewKeeper(r, options(b)).Snapshot(b.Context(), live.duty()))
		w := workspace(b, live.binary, quota)
		snapshot := must(tryPrepare(b, r, Request{Name: Latest}, w))
		restored := found(b, w, snapshot)
		restored.put("/writable", "yes")
		b.ReportMetric(float64(snapshot.Size>>20), "db-MiB")
	}
	b.ReportMetric(peak(), "anon-MiB")
}

func watchMemory(b *testing.B) (peak func() float64) {
	if _, err := os.Stat("/proc/self/status"); err != nil {
		need.Missing(b, "/proc")
	}
	ctx, cancel := context.WithCancel(b.Context())
	result := make(chan float64, 1)
	go func() {
		var most, now float64
		for wait.For(ctx, 20*time.Millisecond) == nil {
			_, line, _ := strings.Cut(string(must(os.ReadFile("/proc/self/status"))), "RssAnon:")
			must(fmt.Sscan(line, &now))
			most = max(most, now/1024)
		}
		result <- most
	}()
	return func() float64 { cancel(); return <-result }
}
