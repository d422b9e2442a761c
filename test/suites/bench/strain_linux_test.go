package bench

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func BenchmarkFullDatabaseSmall(b *testing.B) { fullDatabase(b, "32 MiB", 32<<20, 10, samples(3)) }

func BenchmarkFullDatabaseLarge(b *testing.B) { fullDatabase(b, "2 GiB", 2<<30, 60, samples(1)) }

// fullDatabase pauses the managers while it fills, since they would not let it come to the
// alarm. The time runs from their release. A quarter of the quota is live data.
func fullDatabase(b *testing.B, size string, quota int, target float64, runs int) {
	var ours []float64
	for range runs {
		c := rig.NewCluster(b, 3, "--backup-verify-interval=0")
		c.Env = []string{fmt.Sprint("ETCD_QUOTA_BACKEND_BYTES=", quota)}
		c.Form(3)
		c.Run("pause")
		c.Await(rig.That("it is paused, with a backup", func(s model.Status) bool { return s.Paused && s.Backup.Newest != "" }))
		client := c.Client()
		rig.Fill(b, client, "/live/", quota/4/4096, 3000)
		rig.FillUp(b, client, func(int) string { return "/big" }, strings.Repeat("x", 500_000))
		ours = append(ours, timed(func() {
			c.Run("resume")
			rig.Put(b, client, "/big", strings.Repeat("x", 1<<20))
		}))
		kill(c)
		_ = client.Close()
	}
	record(b, figure{Name: "From NOSPACE to writable, at " + size, Unit: "s", Ours: ours, Target: fmt.Sprintf("within %g s", target), Met: slices.Max(ours) <= target})
}

// BenchmarkSlowLeaderDisk writes through a follower, as most clients do.
func BenchmarkSlowLeaderDisk(b *testing.B) {
	const delay, quickWrites = 400 * time.Millisecond, 20
	var ours []float64
	for range samples(3) {
		c := rig.StartCluster(b, 3)
		client := c.Client(followers(b, c)[0])
		rig.Put(b, client, "/k", "")
		heal := leader(b, c).SlowSyncs(delay)
		slowed, slowest := time.Now(), time.Now()
		need.Eventually(b, rig.Patience, "writes to be quick again", func(context.Context) error {
			for range quickWrites {
				if took := timed(func() { rig.Put(b, client, "/k", "") }); took > delay.Seconds()/2 {
					slowest = time.Now()
					return fmt.Errorf("one took %.2f s", took)
				}
			}
			return nil
		})
		ours = append(ours, slowest.Sub(slowed).Seconds())
		heal()
		kill(c)
		_ = client.Close()
	}
	record(b, figure{Name: "Usual write latency after the leader's disk turns slow", Unit: "s", Ours: ours, Target: "within 30 s", Met: slices.Max(ours) <= 30})
}
