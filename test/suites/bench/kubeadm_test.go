//go:build linux

package bench

import (
	"slices"
	"testing"
	"time"

	"etcd-manager/test/etcdbin"
	"etcd-manager/test/kube"
)

// BenchmarkKubeadmTakeover takes over each node in turn, and so the leader's at least once.
// A sample is the longest that the other nodes' API servers took no write.
func BenchmarkKubeadmTakeover(b *testing.B) {
	k := kube.UpKubeadm(b, "v1.34.0", etcdbin.V36)
	for _, n := range k.Nodes {
		n.StartAPIServer()
	}
	path := k.Nodes[0].API.Namespace("traffic")
	var seconds []float64
	for _, n := range k.Nodes {
		var all []*kube.Traffic
		for _, other := range k.Nodes {
			if other != n {
				all = append(all, other.API.Traffic(path))
			}
		}
		n.TakeOver()
		var longest time.Duration
		for _, traffic := range all {
			longest = max(longest, traffic.Finish())
			traffic.Verify(n.API)
		}
		seconds = append(seconds, longest.Seconds())
	}
	record(b, figure{Name: "Longest pause of API writes in a takeover from kubeadm", Unit: "s", Ours: seconds, Target: "at most 1 s", Met: slices.Max(seconds) <= 1})
}
