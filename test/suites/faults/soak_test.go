//go:build linux

package faults

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
)

const group = "pool"

// soak is one instance pool, with a machine and a slot more than it has voters.
type soak struct {
	*machines.Cloud
	layout
	clusters []*cluster
	// share holds the stores and copies holds their copies. The daemons reach both through links.
	share, copies string
	// bucket stands before the stores instead, if they are on S3.
	bucket *s3server.Proxy
	// scratch is on the stores' filesystem.
	scratch string
	// redated has the snapshots and segments that a wrong clock has written.
	redated map[string]bool
	// elder is spared by lethal faults, so that a leak has time to show.
	elder *machines.Node
	// ever lists the machines, deleted ones too.
	ever     []*machines.Node
	usage    map[*rig.Process]*lifetime
	injected map[string]int
	rounds   int
	// slowed has the daemons whose etcd has had a slow disk.
	slowed map[*rig.Process]bool
	// afterRound has the checks that the round's faults have asked for.
	afterRound []func()
	// releaseLed counts how often a round ended with the release's manager beside a leader.
	releaseLed int
	// missed is set by a fault that found nothing to strike, and so does not count.
	missed bool
}

// cluster is main or events, with what is expected of it.
type cluster struct {
	*machines.Cluster
	load  *workload
	files *controlfile.Files
	// copy is the --backup-copy, if there is one.
	copy string
	spec model.Spec
	// full is set for a round that fills the database. Making room costs a voter for a moment, so
	// writes may wait until the round's other faults have ended.
	full bool
	// quota is 0 until one is configured.
	quota int64
	// founded is its status when its generation began, and last after the last round.
	founded, last model.Status
	states        *states
	// exported counts the restore points that were checked.
	exported int
	// forks are the last revisions of the histories that it was taken back from.
	forks []int64
	// unformed is its disks from before it was formed.
	unformed diskCopies
}

// TestSoak runs for SOAK_DURATION, and at least until it has injected every kind.
func TestSoak(t *testing.T) {
	t.Parallel()
	l := readLayout(t)
	duration, members, seed := l.duration, l.members, l.seed
	chosen, err := chooseKinds(os.Getenv("SOAK_KINDS"), l.lacks())
	if err != nil {
		t.Fatalf("SOAK_KINDS: %v", err)
	}
	replay := func() { t.Logf("to replay: %s SOAK_KINDS='%s' make soak", l, os.Getenv("SOAK_KINDS")) }
	replay()
	t.Cleanup(replay)

	// Disasters end every daemon, so they are kept for the last part of the run.
	ordinary := slices.DeleteFunc(slices.Clone(chosen), func(k int) bool { return kinds()[k].class == disaster })
	disasters, s, begun := len(chosen)-len(ordinary), newSoak(t, l), time.Now()
	calm := duration
	if disasters > 0 {
		calm = duration * 2 / 3
	}
	if len(ordinary) > 0 {
		for plan := newSchedule(seed, members, ordinary); time.Since(begun) < calm || !plan.visitedAll() || s.rounds < 2+minSamples; {
			if s.elder == nil && s.rounds >= 2 && time.Since(begun) > duration/5 {
				s.elder = s.clusters[0].WithRole(model.RoleLeader)
			}
			s.play(plan.next())
		}
		s.checkOldest()
	}
	s.elder = nil
	for plan, i := newSchedule(seed, members, chosen), 0; disasters > 0 && (time.Since(begun) < duration || i < disasters); i++ {
		s.play(plan.next())
	}
	took := time.Since(begun)
	s.finish()
	s.report(took)
}

func newSoak(t *testing.T, l layout) *soak {
	for _, program := range []string{"nft", "blkdiscard", "script", "strace"} {
		need.Program(t, program)
	}
	s := &soak{
		layout: l, share: filepath.Join(t.TempDir(), "share"), copies: filepath.Join(t.TempDir(), "copies"), scratch: t.TempDir(),
		redated: map[string]bool{}, usage: map[*rig.Process]*lifetime{}, injected: map[string]int{}, slowed: map[*rig.Process]bool{},
	}
	etcdDir, members := etcdbin.Dir(t, etcdbin.V36), l.members
	s.Cloud = machines.NewCloud(t, scalewaysim.New(l.seed))
	s.Members, s.EtcdDir, s.OneDaemon, s.ByAddress = 0, etcdDir, l.seed&1 != 0, l.seed&2 != 0
	// The release lacks this flag, and SCW_API_URL says the same.
	s.Flags = slices.DeleteFunc(s.Flags, func(flag string) bool { return strings.HasPrefix(flag, "--cloud-api-url") })
	s.Flags = append(s.Flags, "--backup-interval=1m", "--change-log-interval=1s", "--set-aside-retention=1m")
	s.Env = append(s.Env, fmt.Sprint("ETCD_QUOTA_BACKEND_BYTES=", l.smallQuota()))
	for slot := range members + 1 {
		s.AddSlot(group, slot+1)
		s.addServer()
	}
	s.makeStores()
	s.Start()
	for _, c := range s.clusters {
		for _, n := range s.Nodes {
			n.Await(c.Cluster, rig.Says("the store has no spec"))
		}
		c.unformed = s.copyDisks(c)
	}
	// From their next start the daemons have the spec in their flags too.
	s.Members, s.Flags = members, append(s.Flags, "--etcd-version="+etcdbin.V36)
	for _, c := range s.clusters {
		c.Run("configure-cluster", fmt.Sprint("--member-count=", members), "--etcd-version="+etcdbin.V36)
	}
	for _, c := range s.clusters {
		c.founded = c.Await(rig.Voters(members), rig.Healthy(), rig.BackedUp())
		c.spec, c.load = c.founded.Spec, startWorkload(t, c.Client())
		c.states = recordStates(t, c.load.client)
	}
	s.settle()
	return s
}

// addServer takes the addresses in turn, and in a long run comes round again.
func (s *soak) addServer() *machines.Node {
	for host := len(s.ever); ; host++ {
		b := netip.MustParseAddr(machines.Gateway).As4()
		b[3] = byte(11 + host%240)
		if address := netip.AddrFrom4(b); s.nodeAt(address) == nil {
			n := s.AddServerAs(group, fakecloud.Machine{Private: address})
			n.Follows, s.ever = true, append(s.ever, n)
			if s.release && !slices.ContainsFunc(s.Nodes, runsRelease) {
				n.Binary = rig.Release(s.T)
			}
			return n
		}
	}
}

func runsRelease(n *machines.Node) bool { return n.Binary != "" }

func (s *soak) nodeAt(address netip.Addr) *machines.Node {
	if i := slices.IndexFunc(s.Nodes, func(n *machines.Node) bool { return n.Address == address }); i >= 0 {
		return s.Nodes[i]
	}
	return nil
}

// play injects a round's faults, checks that a quorum still serves, ends them, and settles.
func (s *soak) play(r round) {
	s.rounds++
	s.logf("round %d: %s", s.rounds, r)
	var heals []func()
	all, quorum := kinds(), true
	for i, at := range s.aim(r) {
		k := all[r.faults[i].kind]
		at.turn = s.injected[k.name]
		s.logf("  %s of %s on %s, variant %d, turn %d", k.name, at.Role, at.node.Name, at.variant(12), at.turn)
		s.missed, quorum = false, quorum && k.class != everyone
		if heal := k.inject(s, at); heal != nil {
			heals = append(heals, heal)
		}
		if !s.missed {
			s.injected[k.name]++
		}
	}
	until := time.Now().Add(r.hold)
	for _, c := range s.clusters {
		if quorum && !c.full {
			c.load.advance()
		}
	}
	need.NoError(s.T, wait.For(s.T.Context(), time.Until(until)))
	for _, heal := range slices.Backward(heals) {
		heal()
	}
	s.logf("  ended")
	s.settle()
}

// logf notes the time as the daemons' logs do.
func (s *soak) logf(format string, args ...any) {
	s.T.Helper()
	s.T.Log(time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

// aim gives each fault a voter of the last status. It goes backwards, so that
// a partition comes after the machines' faults, and can share one's victim.
func (s *soak) aim(r round) []target {
	targets, all := make([]target, len(r.faults)), kinds()
	var taken []*machines.Node
	for i, f := range slices.Backward(r.faults) {
		k, c := all[f.kind], s.clusters[f.cluster]
		var candidates []*machines.Node
		for _, m := range c.last.Members {
			n := s.nodeAt(m.Address)
			if !m.Role.Votes() || k.class >= network && slices.Contains(taken, n) || k.lethal && n == s.elder {
				continue
			}
			candidates = append(candidates, n)
			if f.leader && m.Role == model.RoleLeader {
				candidates = []*machines.Node{n}
				break
			}
		}
		if k.class == network && len(taken) >= (s.Members-1)/2 {
			candidates = taken
		}
		targets[i] = target{cluster: c, node: candidates[f.pick%len(candidates)], pick: f.pick}
		taken = append(taken, targets[i].node)
	}
	return targets
}
