package bench

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// reading is a command that reads the past, and a text that its answer must have.
type reading struct{ name, line, answer string }

// read runs it, and returns its seconds and its peak resident memory in MiB, the binary's pages included.
func (r reading) read(b *testing.B, c *rig.Cluster) (seconds, mebibytes float64) {
	var out strings.Builder
	cmd := exec.CommandContext(b.Context(), c.Binary, append(strings.Fields(r.line), "--backup-store="+c.Store)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = rig.Env(), &out, &out
	seconds = timed(func() {
		need.NoError(b, cmd.Start())
		mebibytes = peakMemory(func() (kibibytes int64) {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid)) // It may have ended.
			_, rest, _ := strings.Cut(string(status), "VmHWM:")
			_, _ = fmt.Sscan(rest, &kibibytes)
			return kibibytes << 10
		}, func() {
			if err := cmd.Wait(); err != nil || !strings.Contains(out.String(), r.answer) {
				b.Fatalf("%s: %v, and %q is not in:\n%.2000s", r.line, err, r.answer, out.String())
			}
		})
	})
	return seconds, mebibytes
}

// pastOf is a stopped cluster whose store has one snapshot of so many keys, and then a log.
func pastOf(b *testing.B, keys, segments int) (c *rig.Cluster, readings []reading, megabytes int64) {
	c = rig.StartCluster(b, 1, noLog, "--backup-verify-interval=0")
	client := c.Client()
	writePods(b, client, keys)
	_ = client.Close()
	snapshotNow(c)
	megabytes = c.Await().Members[0].DBSize / 1e6
	kill(c)
	all := listBackups(b, c)
	base := all[len(all)-1]
	began := base.Time.Add(-time.Duration(segments) * logInterval)
	copyBackup(b, c.Store, base, began)
	for _, other := range all {
		need.NoError(b, os.RemoveAll(filepath.Join(c.Store, other.Name)))
	}
	last := writeLog(b, c.Store, base, began, segments)
	syscall.Sync()
	from := fmt.Sprint(" --heartbeats --from-revision ", base.Revision)
	return c, []reading{
		{"show of one key", "show /registry/pods/00000007 --json", `"size": 2048`},
		{"history of one key", fmt.Sprint("history /registry/leases/", (last-base.Revision-1)%loggedKeys), fmt.Sprint(last)},
		{"history of every key", "history --prefix / --heartbeats", fmt.Sprint(last)},
		{"diff of every key", "diff" + from, fmt.Sprint("(revision ", last)},
		{"diff --stat", "diff --stat" + from, fmt.Sprint(loggedKeys, " created")},
		{"usage", "usage", fmt.Sprint(keys+loggedKeys, " keys")},
	}, megabytes
}

// BenchmarkReadingThePast has a little over eight minutes of log, as the latest point has on average.
func BenchmarkReadingThePast(b *testing.B) {
	c, readings, _ := pastOf(b, podKeys, loggedKeys/putsPerSegment)
	export := reading{line: "export-backup latest --yes " + filepath.Join(b.TempDir(), "snapshot.db"), answer: "Wrote"}
	ours := make([][]float64, len(readings))
	var exports []float64
	for range samples(5) {
		seconds, _ := export.read(b, c)
		exports = append(exports, seconds)
		for i, r := range readings {
			seconds, _ := r.read(b, c)
			ours[i] = append(ours[i], seconds)
		}
	}
	const size = "50,000 keys of 2 KiB: "
	record(b, figure{Name: size + "export-backup", Unit: "s", Ours: exports})
	for i, r := range readings {
		record(b, figure{Name: size + r.name, Unit: "s", Ours: ours[i], Target: "no longer than export-backup", Met: median(ours[i]) <= median(exports)})
	}
}

// BenchmarkReadingALargePast has one snapshot, so that all of the log is read.
func BenchmarkReadingALargePast(b *testing.B) {
	var megabytes [2]int64
	var readings []reading
	var costs [6]cost
	for size, scale := range []int{1, 10} {
		var c *rig.Cluster
		c, readings, megabytes[size] = pastOf(b, 25_000*scale, 1728*scale)
		for range samples(3) {
			for i, r := range readings {
				seconds, mebibytes := r.read(b, c)
				costs[i].time.add(size, seconds)
				costs[i].memory.add(size, mebibytes)
			}
		}
	}
	for i, r := range readings {
		name := fmt.Sprintf("%d and %d MB, with 2.4 and 24 hours of log: %s", megabytes[0], megabytes[1], r.name)
		costs[i].time.record(b, name, "s")
		f := costs[i].memory.figure(name+", peak resident memory", "MiB")
		f.Target, f.Met = "under 128 MiB", slices.Max(slices.Concat(f.Small, f.Ours)) < 128
		record(b, f)
	}
}
