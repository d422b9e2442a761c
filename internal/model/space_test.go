package model

import (
	"testing"
	"time"
)

func TestTrendSeesGrowthThroughCompactions(t *testing.T) {
	const mib = 1 << 20
	for _, perHour := range []int64{0, 60 * mib, -60 * mib} {
		var trend Trend
		start := time.Unix(0, 0)
		for second := int64(0); second < 3*3600; second += 3 {
			history := second % 300 * mib // A compaction every five minutes.
			trend.Note(start.Add(time.Duration(second)*time.Second), 500*mib+perHour*second/3600+history)
		}
		if got, want := trend.PerHour(), max(perHour, 0); got < want*8/10 || got > want*12/10 || len(trend.lows) > 121 {
			t.Errorf("%d bytes an hour read as %d, from %d points", perHour, got, len(trend.lows))
		}
	}
}

func TestOnlyRecentReadingsAreSteady(t *testing.T) {
	now := time.Now()
	h := SyncHistory{}.With(now, 9).With(now, 3)
	if got := h.Latency(now); got != (Latency{Sync: 3}) {
		t.Errorf("after two: %+v", got)
	}
	h = h.With(now, 5)
	if got := h.Latency(now); got != (Latency{Sync: 5, BestSync: 3, WorstSync: 9}) {
		t.Errorf("after three: %+v", got)
	}
	if got := h.Latency(now.Add(time.Hour)); got != (Latency{Sync: 5}) {
		t.Errorf("after an idle hour: %+v", got)
	}
}
