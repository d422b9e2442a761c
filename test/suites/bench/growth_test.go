package bench

import (
	"context"
	"fmt"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"etcd-manager/internal/wait"
	"etcd-manager/test/rig"
)

// mostGrowth is ten times the job, and a fifth more for noise.
const mostGrowth = 12

// growth has samples of a job at its usual size, and then at ten times that.
type growth [2][]float64

func (g *growth) add(size int, sample float64) { g[size] = append(g[size], sample) }

func (g *growth) figure(name, unit string) figure {
	return figure{Name: name, Unit: unit, Small: g[0], Ours: g[1]}
}

// record fails if the cost grew faster than the job.
func (g *growth) record(b *testing.B, name, unit string) {
	b.Helper()
	f := g.figure(name, unit)
	f.Target, f.Met = fmt.Sprintf("growth at most %d", mostGrowth), f.Ratio() <= mostGrowth
	record(b, f)
}

// peakMemory is the most, in MiB, that a count of bytes showed during the work.
func peakMemory(bytes func() int64, work func()) float64 {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var sampler sync.WaitGroup
	var peak int64
	sampler.Go(func() {
		for wait.For(ctx, 5*time.Millisecond) == nil {
			peak = max(peak, bytes())
		}
	})
	work()
	cancel()
	sampler.Wait()
	return float64(peak) / (1 << 20)
}

// cost is the time and the peak anonymous memory of a job.
type cost struct{ time, memory growth }

func (c *cost) measure(size int, bytes func() int64, work func()) {
	c.memory.add(size, peakMemory(bytes, func() { c.time.add(size, timed(work)) }))
}

// command measures a command of ours with its children, and returns what it printed.
func (c *cost) command(b *testing.B, cluster *rig.Cluster, size int, args ...string) string {
	p := rig.Start(b, filepath.Join(b.TempDir(), "output"), rig.Env(), append([]string{cluster.Binary, "--backup-store=" + cluster.Store}, args...)...)
	c.measure(size, p.FamilyMemory, func() {
		if p.Wait() != 0 {
			b.Fatal(p.Log())
		}
	})
	return p.Log()
}

func (c *cost) record(b *testing.B, name string) {
	b.Helper()
	c.time.record(b, name, "s")
	c.memory.record(b, name+", peak memory", "MiB")
}
