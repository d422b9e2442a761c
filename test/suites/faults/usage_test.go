//go:build linux

package faults

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/machines"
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
	name    string
	samples []usage
	// led counts, for each sample, the clusters that the daemon coordinated.
	led         []int64
	first, last time.Time
}

// minSamples is the shortest life that can be judged.
const minSamples = 4

// floors are the least that was held in the first and in the last quarter of the
// life. Work in progress raises a sample, but only a leak raises them all.
func (l *lifetime) floors() (early, late usage) {
	floor := func(samples []usage) usage {
		least := samples[0]
		for _, u := range samples {
			least = usage{min(least[0], u[0]), min(least[1], u[1]), min(least[2], u[2])}
		}
		return least
	}
	first, last := quarters(l.samples)
	return floor(first), floor(last)
}

func quarters[T any](life []T) (first, last []T) {
	quarter := max(2, len(life)/4)
	return life[:quarter], life[len(life)-quarter:]
}

// coordinatorGoroutines is about what a daemon runs for a cluster's backups, log and copy while it coordinates.
const coordinatorGoroutines = 20

// leaks allows for a spare that has become a voter, for a heap that has warmed up,
// and for each cluster that the daemon has come to coordinate.
func (l *lifetime) leaks() bool {
	early, late := l.floors()
	first, last := quarters(l.led)
	duties := coordinatorGoroutines * max(0, slices.Min(last)-slices.Min(first))
	return late[0] > early[0]+40+duties || late[1] > early[1]+20 || late[2] > early[2]+24<<10
}

// ledBy counts the clusters that one daemon of a machine coordinated after the last round.
func (s *soak) ledBy(n *machines.Node, p *rig.Process) (count int64) {
	for _, c := range s.clusters {
		if n.Daemon(c.Cluster) == p && slices.ContainsFunc(c.last.Members, func(m model.MemberStatus) bool {
			return m.Role == model.RoleLeader && m.Address == n.Address
		}) {
			count++
		}
	}
	return count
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
			l.samples, l.led, l.last = append(l.samples, u), append(l.led, s.ledBy(n, p)), time.Now()
		}
	}
}

// checkLeaks judges every daemon that lived long enough.
func (s *soak) checkLeaks() {
	s.T.Helper()
	for _, l := range s.usage {
		if len(l.samples) >= minSamples && l.leaks() {
			s.T.Errorf("the daemon of %s leaks: %v, while it led %v clusters", l.name, l.samples, l.led)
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
		leaking, bursting := lifetime{led: make([]int64, 100)}, lifetime{led: make([]int64, 100)}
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

func TestACoordinatorsDutiesAreNoLeak(t *testing.T) {
	t.Parallel()
	samples := []usage{{144}, {146}, {186}, {187}}
	promoted, unchanged := lifetime{samples: samples, led: []int64{0, 0, 2, 2}}, lifetime{samples: samples, led: []int64{2, 2, 2, 2}}
	if promoted.leaks() || !unchanged.leaks() {
		t.Errorf("with new duties it leaks: %t; with the same: %t", promoted.leaks(), unchanged.leaks())
	}
}
