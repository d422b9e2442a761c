package bench

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/store/stores"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
	"etcd-manager/test/storetest"
)

// BenchmarkThroughputWithACopy has both clusters store on MinIO, which shares the machine.
func BenchmarkThroughputWithACopy(b *testing.B) {
	minio := s3server.Start(b)
	measure := func(args ...string) (rate, share float64) {
		c := rig.NewCluster(b, 3, args...)
		c.Store, c.Env = "s3://"+minio.Bucket(b)+"/etcd", s3server.Env(minio.URL)
		c.Form(3)
		return writeRate(b, c, minio.PID)
	}
	var rates, costs []float64
	for range samples(9) {
		with, usedWith := measure("--backup-copy=s3://" + minio.Bucket(b) + "/etcd")
		without, usedWithout := measure()
		rates, costs = append(rates, 100*with/without), append(costs, usedWith-usedWithout)
	}
	record(b, figure{Name: "Write throughput with a copy", Unit: "% of that without", Ours: rates, Target: "at least 97%", Met: median(rates) >= 97})
	record(b, figure{Name: "Processor time that a copy adds at full write load", Unit: "% of the machine", Ours: costs, Target: "under 3%", Met: median(costs) < 3})
}

func BenchmarkCopyStore(b *testing.B) {
	mc, binary, minio := need.Program(b, "mc"), rig.Binary(b), s3server.Start(b)
	// Two aliases stand for two sites. Within one, mc has the server copy, and moves no bytes itself.
	host := strings.Replace(minio.URL, "://", "://"+s3server.AccessKey+":"+s3server.SecretKey+"@", 1)
	env := rig.Env(append(s3server.Env(minio.URL), "MC_UPDATE=off", "MC_CONFIG_DIR="+b.TempDir(), "HOME="+b.TempDir(), "MC_HOST_near="+host, "MC_HOST_far="+host)...)
	run := func(argv ...string) (seconds, memory float64) {
		p := rig.Start(b, filepath.Join(rig.Logs(b), "copy.log"), env, argv...)
		memory = peakMemory(p.AnonymousMemory, func() {
			seconds = timed(func() {
				for p.Running() && wait.For(b.Context(), 5*time.Millisecond) == nil {
					continue
				}
			})
		})
		if p.Wait() != 0 {
			b.Fatal(p.Log())
		}
		return seconds, memory
	}
	for _, shape := range []struct {
		name          string
		backups, size int
	}{{"1 GB", 10, 100_000_000}, {"10,000 backups", 10_000, 4_000}} {
		b.Run(shape.name, func(b *testing.B) {
			from := minio.Bucket(b)
			fillStore(b, "s3://"+from, s3server.Env(minio.URL), shape.backups, shape.size)
			var ratios, peaks []float64
			for range samples(3) {
				ours, peak := run(binary, "copy-store", "s3://"+from, "s3://"+minio.Bucket(b))
				theirs, _ := run(mc, "mirror", "--quiet", "near/"+from, "far/"+minio.Bucket(b))
				ratios, peaks = append(ratios, ours/theirs), append(peaks, peak)
			}
			record(b, figure{Name: "copy-store of " + shape.name, Unit: "times mc mirror", Ours: ratios, Target: "at most 1.25", Met: median(ratios) <= 1.25})
			record(b, figure{Name: "Memory of copy-store of " + shape.name, Unit: "MiB", Ours: peaks, Target: "under 128 MiB", Met: slices.Max(peaks) < 128})
		})
	}
}

// fillStore writes files that are named like backups. Neither program looks inside them.
func fillStore(b *testing.B, location string, env []string, backups, size int) {
	s, err := stores.Open(location, env)
	need.NoError(b, err)
	times := make([]time.Time, backups)
	for i := range times {
		times[i] = time.Now().UTC().Add(-time.Duration(i) * time.Hour).Truncate(time.Second)
	}
	need.NoError(b, wait.Each(b.Context(), 8, times, func(ctx context.Context, t time.Time) error {
		facts := fmt.Sprintf("etcd-manager_%d_%d_3.6.0_token.json", t.Unix(), t.UnixNano())
		for file, size := range map[string]int{"etcd.backup.gz": size, facts: 400, "_etcd_backup.meta": 100} {
			if err := s.Put(ctx, t.Format(time.RFC3339)+"-000000/"+file, storetest.Noise(size)); err != nil {
				return err
			}
		}
		return nil
	}))
}
