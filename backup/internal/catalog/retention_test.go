package catalog

import (
	"math"
	"testing"
	"time"

	"etcd-manager/internal/model"
)

func TestTheLogIsKeptOnlyAsFarAsItCanBeListed(t *testing.T) {
	const day = 24 * time.Hour
	now, run := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), Run{}
	for _, age := range []time.Duration{9 * day, 5 * day, time.Hour, -365 * day} {
		run.Segments = append(run.Segments, Segment{LastTime: now.Add(-age)})
	}
	c := &Catalog{Logs: map[model.Token][]Run{"g": {run}}}
	for most, want := range map[int]time.Duration{4: math.MaxInt64, 3: 5 * day, 2: day, 1: day} {
		if got := c.logSpan(most, now); got != want {
			t.Errorf("with room for %d segments the log is kept for %s, not %s", most, got, want)
		}
	}
}
