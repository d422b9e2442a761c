//go:build linux

package faults

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// usage is what a daemon holds: goroutines, descriptors, and KiB of anonymous memory.
type usage [3]int64

func (u usage) String() string {
	return fmt.Sprintf("%d goroutines, %d descriptors and %.1f MiB", u[0], u[1], float64(u[2])/1024)
}

// lifetime is one daemon's usage after each round that it lived through.
type lifetime struct {
	name        string
	samples     []usage
	first, last time.Time
}

// minSamples is the shortest life that can be judged.
const minSamples = 5

// floors are the least that was held in the first and in the last quarter of the
// life. Work in progress raises a sample, but only a leak raises them all. The first sample
// is no baseline: a daemon that has only just started may not have made its connections yet.
func (l *lifetime) floors() (early, late usage) {
	floor := func(samples []usage) usage {
		least := samples[0]
		for _, u := range samples {
			least = usage{min(least[0], u[0]), min(least[1], u[1]), min(least[2], u[2])}
		}
		return least
	}
	quarter := max(2, len(l.samples)/4)
	return floor(l.samples[1:1+quarter]), floor(l.samples[len(l.samples)-quarter:])
}

// leaks allows for a spare that has become the coordinator of both clusters, and
// for a heap that has warmed up.
func (l *lifetime) leaks() bool {
	early, late := l.floors()
	return late[0] > early[0]+40 || late[1] > early[1]+20 || late[2] > early[2]+24<<10
}

func (s *soak) sampleUsage() {
	s.T.Helper()
	for _, n := range s.Nodes {
		for i, c := range s.Clusters {
			if s.OneDaemon && i > 0 {
				break
			}
			p := n.Daemon(c)
			descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.PID()))
			need.NoError(s.T, err)
			u := usage{0, int64(len(descriptors)), p.AnonymousMemory() >> 10}
			rig.Try(s.T, "the metrics of "+n.Name, func(ctx context.Context) error {
				code, body, err := n.Get(ctx, c, "/metrics")
				if err == nil && code == http.StatusOK {
					// All machines share one disk, so none is the slower unless a fault made it so.
					if strings.Contains(body, `rule="slow-disk"`) && !s.slowed[p] {
						s.T.Fatalf("the manager of %s on %s has moved leadership between equal disks", c.Name, n.Name)
					}
					_, value, _ := strings.Cut(body, "\ngo_goroutines ")
					_, err = fmt.Sscan(value, &u[0])
					return err
				}
				return fmt.Errorf("status %d: %w", code, err)
			})
			if s.usage[p] == nil {
				s.usage[p] = &lifetime{name: c.Role + " on " + n.Name, first: time.Now()}
			}
			l := s.usage[p]
			l.samples, l.last = append(l.samples, u), time.Now()
		}
	}
}

// checkLeaks judges every daemon that lived long enough.
func (s *soak) checkLeaks() {
	s.T.Helper()
	for _, l := range s.usage {
		if len(l.samples) >= minSamples && l.leaks() {
			s.T.Errorf("the daemon of %s leaks: %v", l.name, l.samples)
		}
	}
}

// checkOldest describes the oldest daemon, which must have lived long enough to be judged.
func (s *soak) checkOldest() {
	s.T.Helper()
	oldest := &lifetime{}
	for _, l := range s.usage {
		if len(l.samples) > len(oldest.samples) {
			oldest = l
		}
	}
	if len(oldest.samples) < minSamples {
		s.T.Fatal("no daemon lived long enough to show a leak")
	}
	early, late := oldest.floors()
	s.T.Logf("the oldest daemon, of %s, lived %.1f minutes and %d rounds: at first %s, at last %s",
		oldest.name, oldest.last.Sub(oldest.first).Minutes(), len(oldest.samples), early, late)
}

func TestLeaksAreToldFromBursts(t *testing.T) {
	t.Parallel()
	for resource, step := range (usage{1, 1, 512}) {
		var leaking, bursting lifetime
		for round := range int64(100) {
			var slow, burst usage
			slow[resource], burst[resource] = round*step, round%5*round*step
			leaking.samples, bursting.samples = append(leaking.samples, slow), append(bursting.samples, burst)
		}
		if !leaking.leaks() || bursting.leaks() {
			t.Errorf("resource %d is misjudged", resource)
		}
	}
}

func TestAColdStartIsNoLeak(t *testing.T) {
	t.Parallel()
	var l lifetime
	for _, goroutines := range []int64{144, 177, 194, 175, 174, 166, 162, 185, 186, 187} {
		l.samples = append(l.samples, usage{goroutines})
	}
	if early, late := l.floors(); early[0] != 177 || late[0] != 186 || l.leaks() {
		t.Errorf("it went from %s to %s", early, late)
	}
}
