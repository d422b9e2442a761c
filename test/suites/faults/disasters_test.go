//go:build linux

package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"etcd-manager/internal/model"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// A disaster takes more than the daemons may mend unasked. Each has a round to itself,
// and takes its variants in turn.

// quiesce stops a cluster's clients, and returns its state.
func (s *soak) quiesce(c *cluster) (last state, resume func()) {
	s.T.Helper()
	need.NoError(s.T, c.load.check())
	resume = c.load.pause()
	// This follows any write that a client has given up on.
	rig.Put(s.T, c.load.client, "/quiet", "")
	return c.states.record(), resume
}

// voters lists a cluster's voting machines, the target first.
func (s *soak) voters(at target) []*machines.Node {
	nodes := []*machines.Node{at.node}
	for _, m := range at.last.Members {
		if n := s.nodeAt(m.Address); m.Role.Votes() && n != at.node {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// loseMajority destroys a quorum's disks. The last writes are then in the store alone, or
// on the survivors alone.
func (s *soak) loseMajority(at target) func() {
	variants := []struct {
		stale, silent bool
		destroy       func(target)
	}{
		{stale: true, destroy: s.blankVolume},
		{destroy: s.blankVolume},
		{stale: true, silent: true, destroy: s.blankVolume},
		{stale: true, destroy: s.replaceVolume},
	}
	v, voters := variants[at.turn%len(variants)], s.voters(at)
	survivors, lost := voters[:len(voters)-model.Quorum(len(voters))], voters[len(voters)-model.Quorum(len(voters)):]
	storeBack := func() {}
	if v.stale {
		for _, n := range survivors {
			n.Daemon(at.Cluster).Kill()
		}
	} else {
		storeBack = s.storeOutage(at)
	}
	for range 10 {
		at.load.advance()
	}
	held, resume := s.quiesce(at.cluster)
	if v.stale {
		s.checkLatest(at.cluster, held.revision)
	} else {
		rig.Read(s.T, at.Client(at.node), "/quiet") // Its answer shows that this survivor has caught up.
	}
	for _, n := range lost {
		n.PowerOff()
	}
	for _, n := range lost {
		v.destroy(target{cluster: at.cluster, node: n})
	}
	storeBack()
	// A survivor that still leads would log the clients' writes, and a recovery rightly keeps those.
	if v.stale {
		resume()
	}
	on := s.Nodes
	if v.silent {
		on = slices.DeleteFunc(slices.Clone(on), func(n *machines.Node) bool { return slices.Contains(lost, n) })
	}
	for _, n := range on {
		n.Start()
	}
	s.mend(on[at.pick%len(on)], at.cluster, len(on))
	resume()
	s.Start()
	s.checkRefounded(at.cluster, held)
	return nil
}

// misleadOperator cuts one voter off, and does what its status advises while the others
// serve. If that is nothing, the operator takes them for lost all the same.
func (s *soak) misleadOperator(at target) func() {
	s.Isolate(at.node)
	command := s.awaitAdvice(at.node, at.cluster, 1, func(page string) bool { return strings.Contains(page, "still reports") })
	if command == "" {
		command = "etcd-manager recover --state-dir=" + at.node.StateDir + " --cluster-name=" + at.Name
		if os.Getenv("TEST_RELEASE") != "" {
			command = "etcd-manager recover --backup-store=" + at.Store
		}
		for _, n := range s.voters(at)[1:] {
			command += " --lost=" + string(s.VolumeOf(n, at.Cluster).Member())
		}
	}
	need.Error(s.T, s.obey(at.node, at.cluster, command), "quorum")
	return s.Heal
}

// diskCopies has a directory for each volume's ID.
type diskCopies map[string]string

// copyDisks copies all of a cluster's volumes at one instant, as a cloud's snapshots would.
func (s *soak) copyDisks(c *cluster) diskCopies {
	s.T.Helper()
	signal := func(signal syscall.Signal) {
		for _, n := range s.Nodes {
			n.Daemon(c.Cluster).Signal(signal)
			for _, pid := range n.Daemon(c.Cluster).Children() {
				_ = syscall.Kill(pid, signal) // It may have ended.
			}
		}
	}
	signal(syscall.SIGSTOP)
	defer signal(syscall.SIGCONT)
	copies := diskCopies{}
	for _, n := range s.Nodes {
		dir, err := os.MkdirTemp(s.scratch, "disk")
		need.NoError(s.T, err)
		v := s.VolumeOf(n, c.Cluster)
		n.Run("cp", "-a", "--sparse=always", v.Dir(n)+"/.", dir)
		copies[v.ID] = dir
	}
	return copies
}

func (s *soak) killDaemonsOf(c *cluster) {
	for _, n := range s.Nodes {
		n.Daemon(c.Cluster).Kill()
	}
}

// putBack kills a cluster's daemons, and gives each volume the files of its copy, or none.
func (s *soak) putBack(c *cluster, copies diskCopies) {
	s.T.Helper()
	s.killDaemonsOf(c)
	for _, n := range s.Nodes {
		v := s.VolumeOf(n, c.Cluster)
		n.Run("find", v.Dir(n), "-mindepth", "1", "-delete")
		if dir, ok := copies[v.ID]; ok {
			n.Run("cp", "-a", dir+"/.", v.Dir(n))
		}
		n.Run("sync", "--file-system", v.Dir(n))
	}
}

// rollBackCluster takes every disk back to before writes that the store holds. The
// cluster then uses their revisions for a second time.
func (s *soak) rollBackCluster(at target) func() {
	variants := []struct {
		writes int
		// With away, the store returns once the cluster has passed its revision, or with
		// level just reached it. Compact first drops what could be compared with the log.
		away, level, compact bool
	}{
		{writes: 100, away: true},
		{writes: 1},
		{writes: 2, away: true, level: true},
		{writes: 100},
		{writes: 3, away: true, compact: true},
	}
	v, client := variants[at.turn%len(variants)], at.load.client
	copied, resume := s.quiesce(at.cluster)
	copies := s.copyDisks(at.cluster)
	for i := range v.writes {
		rig.Put(s.T, client, fmt.Sprintf("/undone/%d/%d", at.turn, i), "")
	}
	undone := at.states.record()
	s.checkLatest(at.cluster, undone.revision)
	s.putBack(at.cluster, copies)
	for _, dir := range copies {
		need.NoError(s.T, os.RemoveAll(dir))
	}

	storeBack := func() {}
	if v.away {
		storeBack = s.storeOutage(at)
	}
	if !v.level {
		resume()
	}
	s.Start()
	if got := at.states.branchAt(copied.revision); got != copied {
		s.T.Fatalf("the disks of %s were copied at %s, and it goes on from %s", at.Name, copied, got)
	}
	var revision int64
	for i := 0; revision == 0 || v.away && revision < undone.revision; i++ {
		revision = rig.Put(s.T, client, fmt.Sprintf("/redone/%d/%d", at.turn, i), "")
	}
	if !v.level {
		at.load.advance()
		revision = at.states.record().revision
	}
	if v.compact {
		_, err := client.Compact(s.T.Context(), revision)
		need.NoError(s.T, err)
	}
	storeBack()
	s.checkLatest(at.cluster, revision)
	resume()
	at.forks = append(at.forks, undone.revision)
	// After a compaction there may be nothing left to prove the fork with.
	if b := s.checkRestorable(at.cluster, undone); b.Fork == nil || b.Fork.Unproven && !v.compact {
		s.T.Fatalf("list-backups shows the history that %s has left as %+v, with the fork %+v", at.Name, b, b.Fork)
	} else if !b.Fork.Unproven {
		at.Await(rig.That("it tells of the fork", func(now model.Status) bool {
			return now.Backup.Fork != nil && now.Backup.Fork.Revision == undone.revision
		}))
	}
	return nil
}

// unformCluster takes every disk back to when the daemons still waited for a spec.
func (s *soak) unformCluster(at target) func() {
	held, resume := s.quiesce(at.cluster)
	s.checkLatest(at.cluster, held.revision)
	s.putBack(at.cluster, at.unformed)
	resume()
	s.Start()
	s.mend(at.node, at.cluster, len(s.Nodes))
	s.checkRefounded(at.cluster, held)
	return nil
}

// shareStore restarts a cluster on the other's store, with blank disks or with its own.
// The operator first does what the status advises, and then corrects the mistake.
func (s *soak) shareStore(at target) func() {
	other, blank := s.clusters[1-slices.Index(s.clusters, at.cluster)], at.turn%2 == 0
	restartOn := func(c *cluster) {
		s.killDaemonsOf(at.cluster)
		need.NoError(s.T, errors.Join(os.Remove(at.Store), os.Symlink(s.storeDir(c), at.Store)))
		s.Start()
	}
	held, resume := s.quiesce(at.cluster)
	s.checkLatest(at.cluster, held.revision)
	if blank {
		s.putBack(at.cluster, nil)
	}
	resume()
	restartOn(other)
	refusal := regexp.MustCompile("another cluster|belongs to")
	if command := s.awaitAdvice(at.node, at.cluster, len(s.Nodes), refusal.MatchString); command != "" {
		s.T.Errorf("on the store of %s, the status of %s advises `%s`", other.Name, at.Name, command)
		need.NoError(s.T, s.obey(at.node, at.cluster, command))
	}
	if !blank {
		at.load.advance()
	}
	s.checkLatest(other, rig.Put(s.T, other.load.client, "/shared", ""))
	restartOn(at.cluster)
	s.checkNoTrace(at.cluster, s.storeDir(other))
	if blank {
		s.mend(at.node, at.cluster, len(s.Nodes))
		s.checkRefounded(at.cluster, held)
	}
	return nil
}

// checkNoTrace looks for a cluster's token and members in the names and files of a store.
func (s *soak) checkNoTrace(c *cluster, dir string) {
	s.T.Helper()
	traces := []string{string(c.founded.Generation)}
	for _, m := range c.last.Members {
		traces = append(traces, string(m.Name))
	}
	rig.Try(s.T, "a reading of "+dir, func(context.Context) error {
		return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			var data []byte
			if err == nil && strings.HasSuffix(path, ".json") {
				data, err = os.ReadFile(path)
			}
			for _, trace := range traces {
				if strings.Contains(path, trace) || bytes.Contains(data, []byte(trace)) {
					s.T.Fatalf("%s wrote %s in the store of another cluster", c.Name, path)
				}
			}
			return err
		})
	})
}
