package restore_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/keeper"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	. "etcd-manager/test/backuptest"
	"etcd-manager/test/need"
)

// BenchmarkAboveTheDefaultQuota backs up and restores more than etcd's default of
// 2 GiB, and reports this process's peak anonymous memory meanwhile.
func BenchmarkAboveTheDefaultQuota(b *testing.B) {
	const quota = "ETCD_QUOTA_BACKEND_BYTES=4294967296"
	live, r := Start(b, etcd.BuiltIn(), quota), NewStore(b).Repo()
	live.Fill("/k/", 2200, 1_000_000)
	peak := watchMemory(b)
	for b.Loop() {
		Must(keeper.New(r, Options(b)).Snapshot(b.Context(), live.Duty()))
		w := Workspace(b, live.Binary, quota)
		snapshot := Must(TryPrepare(b, r, backup.Request{Name: model.LatestBackup}, w))
		restored := Found(b, w, snapshot)
		restored.Set("/writable", "yes")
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
			_, line, _ := strings.Cut(string(Must(os.ReadFile("/proc/self/status"))), "RssAnon:")
			Must(fmt.Sscan(line, &now))
			most = max(most, now/1024)
		}
		result <- most
	}()
	return func() float64 { cancel(); return <-result }
}
