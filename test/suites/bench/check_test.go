package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"etcd-manager/test/rig"
)

func recordCheck(b *testing.B, c *rig.Cluster, name, answer string) {
	var times, memory []float64
	for range samples(3) {
		seconds, mebibytes := reading{line: "verify-backup --all", answer: answer}.read(b, c)
		times, memory = append(times, seconds), append(memory, mebibytes)
	}
	name += ": verify-backup --all"
	record(b, figure{Name: name, Unit: "s", Ours: times})
	record(b, figure{Name: name + ", peak resident memory", Unit: "MiB", Ours: memory, Target: "under 128 MiB", Met: slices.Max(memory) < 128})
}

func BenchmarkCheckingManyBackups(b *testing.B) {
	c, original := oneBackup(b, "--backup-verify-interval=0")
	for i := 1; i < 10_000; i++ {
		copyBackup(b, c.Store, original, original.Time.Add(-time.Duration(i)*15*time.Minute))
	}
	recordCheck(b, c, "10,000 backups", "10000 snapshots")
}

func BenchmarkCheckingALargeBackup(b *testing.B) {
	c, _, megabytes := pastOf(b, 250_000, 17_280)
	recordCheck(b, c, fmt.Sprint(megabytes, " MB, with 24 hours of log"), "17280 log segments")
}
