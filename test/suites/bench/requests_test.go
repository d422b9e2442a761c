package bench

import (
	"net/http"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
)

// BenchmarkIdleStoreRequests counts what three idle nodes ask of MinIO. It takes
// BENCH_IDLE_MINUTES of 16 or more to include a snapshot and its pruning.
func BenchmarkIdleStoreRequests(b *testing.B) {
	minutes, _ := strconv.Atoi(os.Getenv("BENCH_IDLE_MINUTES"))
	minutes = max(minutes, 2)
	server := s3server.Start(b)
	var proxies []*s3server.Proxy
	for _, bucket := range []string{server.Bucket(b), server.LockedBucket(b)} {
		c, proxy := rig.NewCluster(b, 3), server.Proxy(b)
		c.Store, c.Env = "s3://"+bucket+"/main", s3server.Env(server.URL)
		for _, n := range c.Nodes {
			n.Env = s3server.Env(proxy.URL)
		}
		c.Form(3)
		c.Await(rig.BackedUp())
		proxies = append(proxies, proxy)
	}
	count := func() (all []float64) {
		for _, p := range proxies {
			n := 0
			for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodPut, http.MethodPost, http.MethodDelete} {
				n += p.Requests(method)
			}
			all = append(all, float64(n))
		}
		return all
	}
	need.NoError(b, wait.For(b.Context(), 20*time.Second)) // The last reads of the start.
	before := count()
	need.NoError(b, wait.For(b.Context(), time.Duration(minutes)*time.Minute))
	rates := count()
	for i := range rates {
		rates[i] = (rates[i] - before[i]) / float64(minutes)
	}
	b.Logf("a minute, in a plain and in a locked bucket: %.1f", rates)
	record(b, figure{Name: "Store requests a minute of three idle nodes, in a plain and in a locked bucket", Unit: "requests", Ours: rates, Target: "at most 15", Met: slices.Max(rates) <= 15})
}
