//go:build linux

package bench

import (
	"slices"
	"testing"

	"etcd-manager/test/e2e/kube"
)

// BenchmarkRollUnderAPITraffic replaces the machine of the main cluster's leader, which
// is the worst case. A sample is the longest that the other machines took no write.
func BenchmarkRollUnderAPITraffic(b *testing.B) {
	c := kube.Up(b, 3, kube.Gossip)
	path := c.Machines[0].API.Namespace("traffic")
	measure := func(clean bool) (seconds []float64) {
		for range samples(3) {
			old := c.Leader()
			var all []*kube.Traffic
			for _, m := range c.Machines {
				if m != old {
					all = append(all, m.API.Traffic(path))
				}
			}
			if clean {
				old.Shutdown(b)
			}
			m, longest := c.Replace(old), 0.0
			for _, traffic := range all {
				longest = max(longest, traffic.Finish().Seconds())
				traffic.Verify(m.API)
			}
			seconds = append(seconds, longest)
		}
		return seconds
	}
	clean := measure(true)
	record(b, figure{Name: "Longest API pause while the leader's machine is rolled", Unit: "s", Ours: clean, Target: "at most 1 s", Met: slices.Max(clean) <= 1})
	record(b, figure{Name: "Longest API pause while the leader's machine loses power and is replaced", Unit: "s", Ours: measure(false)})
}
