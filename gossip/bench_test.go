package gossip

import (
	"syscall"
	"testing"
	"time"

	"etcd-manager/internal/wait"
)

// BenchmarkIdle reports the share of a core that one of three idle nodes uses.
func BenchmarkIdle(b *testing.B) {
	w := newNetwork(b, probeInterval)
	x, y, z := w.listen("x"), w.listen("y"), w.listen("z")
	together(b, x.run(y, z), y.run(x, z), z.run(x, y))
	_ = wait.For(b.Context(), 3*probeInterval) // For the first broadcasts to end.
	before := cpuTime(b)
	for b.Loop() {
		_ = wait.For(b.Context(), time.Second)
	}
	b.ReportMetric(100*(cpuTime(b)-before).Seconds()/b.Elapsed().Seconds()/3, "%core/node")
}

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
