package bench

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/wait"
	"etcd-manager/test/rig"
)

// cpuTime is what a process's own threads have used, without its children.
func cpuTime(b *testing.B, pid int) (total time.Duration) {
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	if err != nil {
		b.Fatal(err)
	}
	for _, thread := range threads {
		var ran time.Duration
		data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/schedstat", pid, thread.Name()))
		_, _ = fmt.Sscan(string(data), &ran)
		total += ran
	}
	return total
}

// BenchmarkIdle starts after a backup, whose buffers must not stay.
func BenchmarkIdle(b *testing.B) {
	const settle, window = 20 * time.Second, time.Minute
	c := rig.StartCluster(b, 3)
	client := c.Client()
	writePods(b, client, podKeys/10)
	awaitLog(b, c, rig.Put(b, client, "/last", ""))
	_ = client.Close()
	snapshotNow(c)
	_ = wait.For(b.Context(), settle)
	var before []time.Duration
	var memory []float64
	for _, n := range c.Nodes {
		before = append(before, cpuTime(b, n.PID()))
		memory = append(memory, float64(n.AnonymousMemory())/(1<<20))
	}
	_ = wait.For(b.Context(), window)
	var cpu []float64
	for i, n := range c.Nodes {
		cpu = append(cpu, 100*float64(cpuTime(b, n.PID())-before[i])/float64(window))
		memory = append(memory, float64(n.AnonymousMemory())/(1<<20))
	}
	record(b, figure{Name: "An idle daemon's CPU", Unit: "% of a core", Ours: cpu, Target: "at most 0.3%", Met: slices.Max(cpu) <= 0.3})
	record(b, figure{Name: "An idle daemon's anonymous memory", Unit: "MiB", Ours: memory, Target: "at most 13 MiB", Met: slices.Max(memory) <= 13})
}

// writeRate has 32 clients write 256 bytes each as fast as they can,
// for long enough to include two flushes of the change log. Share is the percentage of the
// machine that the nodes' own processes and some others used meanwhile, which is steadier than the rate.
func writeRate(b *testing.B, c *rig.Cluster, others ...int) (rate, share float64) {
	const writers, window = 32, 11 * time.Second
	all := clients(c)
	defer closeAll(all)
	defer kill(c)
	untilServing(b, time.Now(), all...)
	used := func() (total time.Duration) {
		for _, n := range c.Nodes {
			total += cpuTime(b, n.PID())
		}
		for _, pid := range others {
			total += cpuTime(b, pid)
		}
		return total
	}
	before := used()
	ctx, cancel := context.WithTimeout(b.Context(), window)
	defer cancel()
	var done atomic.Int64
	var running sync.WaitGroup
	value := strings.Repeat("v", 256)
	for i := range writers {
		running.Go(func() {
			for k := 0; ctx.Err() == nil; k++ {
				if _, err := all[i%len(all)].Put(ctx, fmt.Sprintf("/load/%d/%d", i, k), value); err == nil {
					done.Add(1)
				}
			}
		})
	}
	running.Wait()
	return float64(done.Load()) / window.Seconds(), 100 * (used() - before).Seconds() / window.Seconds() / float64(runtime.NumCPU())
}

// BenchmarkThroughput also times bare etcd with one client that watches every key and drops what it
// gets, which shows what a watch costs.
func BenchmarkThroughput(b *testing.B) {
	var ours, hand, watched, shares []float64
	// Single runs differ by a fifth on a shared machine.
	for range samples(9) {
		rate, share := writeRate(b, rig.StartCluster(b, 3))
		ours, shares = append(ours, rate), append(shares, share)
		rate, _ = writeRate(b, startBare(b, 3).Cluster)
		hand = append(hand, rate)

		e := startBare(b, 3)
		watcher := e.Client(leader(b, e.Cluster))
		changes := watcher.Watch(b.Context(), "\x00", clientv3.WithFromKey())
		go func() {
			for range changes {
			}
		}()
		rate, _ = writeRate(b, e.Cluster)
		watched = append(watched, rate)
		_ = watcher.Close()
	}
	record(b, figure{Name: "Write throughput with the change log on", Unit: "puts/s", Ours: ours, Bare: hand, Target: "at least 97%", Met: median(ours) >= 0.97*median(hand)})
	record(b, figure{Name: "The same, against bare etcd with one watcher", Unit: "puts/s", Ours: ours, Bare: watched})
	record(b, figure{Name: "Processor time of three daemons at full write load", Unit: "% of the machine", Ours: shares})
}
