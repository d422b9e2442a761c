package etcd

import (
	"testing"
	"time"
)

func TestProgressIsToldFromAHang(t *testing.T) {
	const never, step = time.Hour, 2 * time.Second
	for name, c := range map[string]struct {
		change func(*Sample)
		// lapses is when the etcd no longer counts as working.
		lapses time.Duration
	}{
		"a snapshot that grows":            {func(s *Sample) { s.receiving = true; s.database.size++ }, never},
		"a snapshot that has stalled":      {func(s *Sample) { s.receiving = true }, step},
		"a read of a slow disk":            {func(s *Sample) { s.read += 1 << 20 }, never},
		"an index that is being built":     {func(s *Sample) { s.cpu += step; s.faults += 5000 }, unprovenLimit + IdleLimit},
		"a defragmentation that waits":     {func(s *Sample) { s.defragmenting = true }, unprovenLimit + IdleLimit},
		"a defragmentation that is halted": {func(s *Sample) { s.defragmenting, s.Stopped = true, true }, step},
		"a starved process":                {func(s *Sample) { s.cpu += step / 100; s.queued += step; s.faults += 20 }, unprovenLimit + IdleLimit},
		"an endless loop on a busy core":   {func(s *Sample) { s.cpu += step / 2; s.queued += step / 2 }, step},
		"an endless loop":                  {func(s *Sample) { s.cpu += step }, step},
		"a deadlock under writes":          {func(s *Sample) { s.log.modified++; s.waiting = true; s.cpu += step / 10; s.faults += 500 }, step},
	} {
		start := time.Now()
		s := Sample{Time: start}
		a := Activity{}.Note(s, true)
		for s.Time.Sub(start) < never {
			s.Time = s.Time.Add(step)
			c.change(&s)
			a = a.Note(s, true)
			if a.Working(s.Time) == "" {
				break
			}
		}
		if got := s.Time.Sub(start); got < c.lapses-step || got > c.lapses {
			t.Errorf("%s counted as work for %s, not %s", name, got, c.lapses)
		}
	}
}
