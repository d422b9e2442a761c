package etcd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
)

func TestSizesAndTimings(t *testing.T) {
	eachVersion(t, func(t *testing.T, b model.Binary) {
		n := newNode(t, b, "n")
		n.start()
		n.serving()
		// The small keys widen the page, so that the large ones overflow it.
		want := map[string]int64{}
		for i := range 32 {
			key, value := fmt.Sprintf("/k/%02d", i), strings.Repeat("x", 1+i/20<<20)
			accepted(t, func(ctx context.Context) error { _, err := n.Raw().Put(ctx, key, value); return err })
			want[key] = int64(len(key) + len(value))
		}
		got := map[string]int64{}
		revision, err := n.Sizes(t.Context(), func(key string, bytes int64) { got[key] += bytes })
		if err != nil || revision < 33 || !maps.Equal(got, want) {
			t.Errorf("at revision %d: %v, %v", revision, got, err)
		}
		need.Eventually(t, patience, "the timings", func(ctx context.Context) error {
			timings, err := Config{LocalURL: n.target.url}.ReadTimings(ctx, n.target.tls)
			if mean, _ := timings.Sync.MeanSince(Tally{}); timings.Sync.Count < 32 || mean <= 0 {
				return errors.Join(fmt.Errorf("they are %+v", timings), err)
			}
			return nil
		})
	})
}

const metricsPage = `# TYPE etcd_disk_wal_fsync_duration_seconds histogram
etcd_disk_wal_fsync_duration_seconds_bucket{le="+Inf"} 12
etcd_disk_wal_fsync_duration_seconds_sum 1.5
etcd_disk_wal_fsync_duration_seconds_count 12
etcd_network_peer_round_trip_time_seconds_bucket{To="a1",le="0.0001"} 7
etcd_network_peer_round_trip_time_seconds_sum{To="a1"} 4e-03
etcd_network_peer_round_trip_time_seconds_count{To="a1"} 2
etcd_server_has_leader 1
`

func TestTimingsAreMeansBetweenReadings(t *testing.T) {
	got, err := parseTimings(strings.NewReader(metricsPage))
	need.NoError(t, err)
	sync, _ := got.Sync.MeanSince(Tally{Seconds: 0.5, Count: 10})
	peer, _ := got.Peers[0xa1].MeanSince(Tally{})
	if _, moved := got.Sync.MeanSince(got.Sync); moved || sync != 500*time.Millisecond || peer != 2*time.Millisecond {
		t.Errorf("%+v gives %s and %s", got, sync, peer)
	}
}

func FuzzTimings(f *testing.F) {
	f.Add(metricsPage)
	f.Fuzz(func(t *testing.T, page string) {
		if got, _ := parseTimings(strings.NewReader(page)); !(got.Sync.Seconds >= 0 && got.Sync.Count >= 0) {
			t.Errorf("%+v", got)
		}
	})
}
