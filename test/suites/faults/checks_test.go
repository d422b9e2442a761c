//go:build linux

package faults

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// keptRevisions is the history that a compaction leaves, as Kubernetes' would.
const keptRevisions = 2000

// settle waits until the daemons have mended everything, and checks the round.
func (s *soak) settle() {
	s.T.Helper()
	for _, c := range s.clusters {
		s.awaitQueue(c, "the commands to end", func(model.Command) bool { return true })
		s.awaitWhole(c)
	}
	mended := time.Now()
	reached := map[*cluster]int64{}
	for _, c := range s.clusters {
		c.load.advance()
		need.NoError(s.T, c.load.check())
		reached[c] = c.states.record().revision
		s.checkHashes(c)
	}
	s.checkPairs()
	s.sampleUsage()
	for _, c := range s.clusters {
		all := s.backups(c)
		s.checkForks(c, all)
		s.checkEarlierPoint(c, all)
		s.checkLatest(c, reached[c])
		s.checkCopy(c, reached[c])
		if slices.ContainsFunc(c.last.Members, func(m model.MemberStatus) bool { return m.Role == model.RoleLeader && runsRelease(s.nodeAt(m.Address)) }) {
			s.releaseLed++
		}
	}
	for _, check := range s.afterRound {
		check()
	}
	s.afterRound = nil
	s.logf("  whole; the checks took %s", time.Since(mended).Round(time.Millisecond))
}

// awaitQueue waits until no queued command matches.
func (s *soak) awaitQueue(c *cluster, what string, matches func(model.Command) bool) {
	s.T.Helper()
	need.Eventually(s.T, rig.Patience, what, func(ctx context.Context) error {
		view, err := c.files.Read(ctx)
		if i := slices.IndexFunc(view.Commands, matches); i >= 0 {
			return fmt.Errorf("%s has %+v, with %+v", c.Name, view.Commands[i], view.Commands[i].Result)
		}
		return err
	})
}

// awaitWhole waits until every machine sees the expected generation, healthy and at its spec.
// It asks one at a time, since each answer costs a call to every other.
func (s *soak) awaitWhole(c *cluster) {
	s.T.Helper()
	for _, n := range s.Nodes {
		c.last = rig.Await(s.T, func(ctx context.Context) (model.Status, error) {
			for _, n := range s.Nodes {
				if !n.Daemon(c.Cluster).Running() {
					s.T.Fatalf("the daemon of %s on %s has exited by itself", c.Name, n.Name)
				}
			}
			return n.Status(ctx, c.Cluster)
		}, c.whole()...)
	}
}

func (c *cluster) whole() []rig.Condition {
	return []rig.Condition{
		rig.Voters(c.spec.MemberCount), rig.Runs(c.spec.EtcdVersion.String()), c.hasItsQuota(), rig.Healthy(),
		rig.That("it is the same cluster", func(now model.Status) bool {
			return now.ClusterID == c.founded.ClusterID && now.Generation == c.founded.Generation
		}),
	}
}

// checkHashes compares all voters' keyspaces at one revision, and then compacts.
func (s *soak) checkHashes(c *cluster) {
	s.T.Helper()
	client := c.load.client
	revision, hashes, from := rig.Put(s.T, client, "/hashed", ""), map[string]uint32{}, map[int64]bool{}
	rig.Try(s.T, "every voter's hash of the same revisions", func(ctx context.Context) error {
		clear(hashes)
		clear(from)
		for _, m := range c.last.Members {
			if !m.Role.Votes() {
				continue
			}
			r, err := client.HashKV(ctx, c.Endpoints(s.nodeAt(m.Address))[0], revision)
			if err != nil {
				return err
			}
			hashes[string(m.Name)], from[r.CompactRevision] = r.Hash, true
		}
		if len(from) > 1 {
			return fmt.Errorf("they are compacted at %v", from)
		}
		return nil
	})
	if len(slices.Compact(slices.Sorted(maps.Values(hashes)))) != 1 {
		s.T.Fatalf("the members of %s differ at revision %d: %v", c.Name, revision, hashes)
	}
	if oldest := slices.Collect(maps.Keys(from))[0]; revision > oldest+2*keptRevisions {
		c.states.record()
		ctx, cancel := context.WithTimeout(s.T.Context(), 5*time.Second)
		defer cancel()
		_, _ = client.Compact(ctx, revision-keptRevisions) // Else the next round does it.
	}
}

// checkPairs asks the cloud, not the daemons, which volumes each machine has.
func (s *soak) checkPairs() {
	s.T.Helper()
	for _, n := range s.Nodes {
		main, events := s.VolumeOf(n, s.Main).Spec.Name, s.VolumeOf(n, s.Events).Spec.Name
		if strings.TrimSuffix(main, "main") != strings.TrimSuffix(events, "events") {
			s.T.Fatalf("%s has the mixed pair %s and %s", n.Name, main, events)
		}
	}
}

// finish makes the checks that span the whole run.
func (s *soak) finish() {
	s.T.Helper()
	s.checkLeaks()
	held := map[*cluster]state{}
	for _, c := range s.clusters {
		c.load.stop()
		need.NoError(s.T, c.load.check())
		need.NoError(s.T, c.load.holdsAll())
		s.awaitStored(c, rig.Put(s.T, c.load.client, "/last", "stored"))
		held[c] = c.states.record()
		s.checkLatest(c, held[c].revision)
		c.Run("restore-backup", "latest")
	}
	for _, c := range s.clusters {
		s.awaitQueue(c, "the restore", func(model.Command) bool { return true })
		c.Await(rig.Voters(c.spec.MemberCount), rig.Healthy(), rig.That("it was restored", func(now model.Status) bool { return now.Generation != c.founded.Generation }))
		s.checkRefounded(c, held[c])
		s.checkLatest(c, rig.Put(s.T, c.load.client, "/restored", "stored"))
	}
	s.checkLogs()
}

// awaitStored waits until a snapshot and its change log reach a revision. If the last
// round was a downgrade, that is the snapshot which follows it.
func (s *soak) awaitStored(c *cluster, revision int64) {
	s.T.Helper()
	need.Eventually(s.T, rig.Patience, fmt.Sprint("revision ", revision, " to reach the store"), func(context.Context) error {
		all := s.backups(c)
		if !slices.ContainsFunc(all, func(b backup.Info) bool {
			return b.ToRevision >= revision && b.EtcdVersion.CompareMinor(c.spec.EtcdVersion) <= 0
		}) {
			return fmt.Errorf("it holds %+v", all)
		}
		return nil
	})
}

// checkLogs looks for panics that a daemon survived. Those of etcd are the faults' doing.
func (s *soak) checkLogs() {
	for _, n := range s.ever {
		for _, c := range s.Clusters {
			for line := range strings.Lines(n.Daemon(c).Log()) {
				if strings.Contains(line, "goroutine ") && strings.Contains(line, "[running]") && !strings.Contains(line, `source="etcd"`) {
					s.T.Errorf("the daemon on %s panicked: %.1000s", n.Name, line)
				}
			}
		}
	}
}

func (s *soak) faults() (total int) {
	for _, count := range s.injected {
		total += count
	}
	return total
}

func (s *soak) report(took time.Duration) {
	var out strings.Builder
	fmt.Fprintf(&out, "%.1f minutes, %d members, %d faults\n", took.Minutes(), s.Members, s.faults())
	for _, k := range kinds() {
		fmt.Fprintf(&out, "%5d %s\n", s.injected[k.name], k.name)
	}
	for _, c := range s.clusters {
		fmt.Fprintf(&out, "%s: %d operations checked for linearizability (%d with no answer), %d acknowledged writes found, and again after a restore; %d restore points checked; %d revisions were compacted unseen\n",
			c.Role, c.load.checked, c.load.unanswered, len(c.load.acked), c.exported, len(c.states.unseen))
	}
	if s.release {
		fmt.Fprintf(&out, "the release led a cluster after a round %d times\n", s.releaseLed)
	}
	s.T.Log(out.String())
}
