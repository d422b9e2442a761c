//go:build linux

package faults

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"etcd-manager/internal/control"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/scalewaysim"
)

const group = "pool"

// soak is one instance pool, with a machine and a slot more than it has voters.
type soak struct {
	*machines.Scaleway
	clusters []*cluster
	// share holds the stores, which the daemons reach through links.
	share string
	// elder is spared by lethal faults, so that a leak has time to show.
	elder *machines.Node
	// ever lists the machines, deleted ones too.
	ever     []*machines.Node
	usage    map[*rig.Process]*lifetime
	injected map[string]int
	// missed is set by a fault that found nothing to strike, and so does not count.
	missed bool
}

// cluster is main or events, with what is expected of it.
type cluster struct {
	*machines.Cluster
	load  *workload
	files *control.Files
	spec  model.Spec
	// first is its status when it was formed, and last after the last round.
	first, last model.Status
}

// TestSoak runs for SOAK_DURATION, and at least until it has injected every kind.
func TestSoak(t *testing.T) {
	t.Parallel()
	duration := setting(t, "SOAK_DURATION", time.Minute, time.ParseDuration)
	members := setting(t, "SOAK_MEMBERS", 3, strconv.Atoi)
	seed := setting[uint64](t, "SOAK_SEED", 3, func(s string) (uint64, error) { return strconv.ParseUint(s, 10, 64) })
	if members != 3 && members != 5 && members != 7 {
		t.Fatalf("SOAK_MEMBERS is %d: use 3, 5 or 7", members)
	}
	replay := func() {
		t.Logf("to replay: SOAK_SEED=%d SOAK_MEMBERS=%d SOAK_DURATION=%s make soak", seed, members, duration)
	}
	replay()
	t.Cleanup(replay)

	s, plan := newSoak(t, seed, members), newSchedule(seed, members)
	begun := time.Now()
	for i := 1; time.Since(begun) < duration || !plan.visitedAll(); i++ {
		if s.elder == nil && i > 2 && time.Since(begun) > duration/5 {
			s.elder = s.clusters[0].WithRole(model.RoleLeader)
		}
		r := plan.next()
		s.logf("round %d: %s", i, r)
		s.play(r)
		s.settle()
	}
	took := time.Since(begun)
	s.finish()
	s.report(took)
}

func setting[T any](t *testing.T, name string, value T, parse func(string) (T, error)) T {
	t.Helper()
	if text := os.Getenv(name); text != "" {
		var err error
		if value, err = parse(text); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
	}
	return value
}

func newSoak(t *testing.T, seed uint64, members int) *soak {
	need.Program(t, "nft")
	need.Program(t, "blkdiscard")
	s := &soak{share: filepath.Join(t.TempDir(), "share"), usage: map[*rig.Process]*lifetime{}, injected: map[string]int{}}
	etcdDir := etcdbin.Dir(t, etcdbin.V36)
	s.Scaleway = machines.NewScaleway(t, seed)
	s.Members, s.EtcdDir, s.OneDaemon, s.ByAddress = members, etcdDir, seed&1 != 0, seed&2 != 0
	s.Flags = append(s.Flags, "--etcd-version="+etcdbin.V36, "--backup-interval=1m", "--change-log-interval=1s", "--set-aside-retention=1m")
	for slot := range members + 1 {
		s.AddSlot(group, slot+1)
		s.addServer()
	}
	for _, c := range s.Clusters {
		dir := filepath.Join(s.share, c.Role)
		need.NoError(t, errors.Join(os.MkdirAll(dir, 0o700), os.Symlink(dir, c.Store)))
		opened, err := store.Open(c.Store)
		need.NoError(t, err)
		s.clusters = append(s.clusters, &cluster{Cluster: c, files: control.New(opened)})
	}
	s.Start()
	for _, c := range s.clusters {
		c.first = c.Await(rig.Voters(members), rig.Healthy())
		c.spec, c.load = c.first.Spec, startWorkload(t, c.Client())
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
			n := s.AddServerAs(group, scalewaysim.Server{Private: address})
			n.Follows, s.ever = true, append(s.ever, n)
			return n
		}
	}
}

func (s *soak) nodeAt(address netip.Addr) *machines.Node {
	if i := slices.IndexFunc(s.Nodes, func(n *machines.Node) bool { return n.Address == address }); i >= 0 {
		return s.Nodes[i]
	}
	return nil
}

// play injects a round's faults, checks that a quorum still serves, and ends them.
func (s *soak) play(r round) {
	var heals []func()
	all, quorum := kinds(), true
	for i, at := range s.aim(r) {
		k := all[r.faults[i].kind]
		s.logf("  %s of %s on %s, variant %d", k.name, at.Role, at.node.Name, at.variant(6))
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
		if quorum {
			c.load.advance()
		}
	}
	need.NoError(s.T, wait.For(s.T.Context(), time.Until(until)))
	for _, heal := range slices.Backward(heals) {
		heal()
	}
	s.logf("  ended")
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
			if candidates = append(candidates, n); f.leader && m.Role == model.RoleLeader {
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
