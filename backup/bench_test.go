package backup

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
)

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
