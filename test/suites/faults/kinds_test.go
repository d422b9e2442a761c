//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"syscall"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func kinds() []kind {
	return []kind{
		{"resize", operation, false, (*soak).resize},
		{"version-change", operation, false, (*soak).changeVersion},
		{"backup", operation, false, func(s *soak, at target) func() { return s.request(at, "backup") }},
		{"defrag", operation, false, func(s *soak, at target) func() { return s.request(at, "defrag") }},
		{"wrong-clock", operation, false, (*soak).wrongClock},
		{"quota", operation, false, (*soak).changeQuota},
		{"full-database", operation, false, (*soak).fillDatabase},
		{"restore-objects", operation, false, (*soak).restoreObjects},
		{"cloud-outage", outage, false, (*soak).cloudOutage},
		{"store-outage", outage, false, (*soak).storeOutage},
		{"copy-outage", outage, false, (*soak).copyOutage},
		{"partition", network, false, (*soak).partition},
		{"one-way-partition", network, false, (*soak).oneWayPartition},
		{"managers-partition", network, false, (*soak).managersPartition},
		{"kill-etcd", machine, false, (*soak).killEtcd},
		{"kill-daemon", machine, true, (*soak).killDaemon},
		{"stop-etcd", machine, false, (*soak).stopEtcd},
		{"stop-daemon", machine, false, (*soak).stopDaemon},
		{"power-loss", machine, true, (*soak).powerLoss},
		{"replaced-machine", machine, true, (*soak).replaceMachine},
		{"detached-volume", machine, false, (*soak).detachVolume},
		{"deleted-volume", machine, true, (*soak).deleteVolume},
		{"wiped-disk", machine, true, (*soak).wipeDisk},
		{"full-disk", machine, false, (*soak).fillDisk},
		{"slow-disk", machine, false, (*soak).slowDisk},
		{"corrupted-disk", machine, true, (*soak).corruptDisk},
		{"damaged-file", machine, true, (*soak).damageFile},
		{"rolled-back-disk", solitary, true, (*soak).rollBackDisk},
		{"kill-cluster", everyone, true, func(s *soak, at target) func() { return s.strikeAll(at, killDaemons) }},
		{"power-loss-cluster", everyone, true, func(s *soak, at target) func() { return s.strikeAll(at, (*soak).powerLoss) }},
		{"unformed-cluster", disaster, true, (*soak).unformCluster},
		{"lost-majority", disaster, true, (*soak).loseMajority},
		{"rolled-back-cluster", disaster, true, (*soak).rollBackCluster},
		{"shared-store", disaster, true, (*soak).shareStore},
		{"misled-operator", disaster, false, (*soak).misleadOperator},
	}
}

// target is where a fault strikes.
type target struct {
	*cluster
	node *machines.Node
	pick int
	// turn counts the earlier faults of the kind.
	turn int
}

// variant is the fault's choice among so many.
func (at target) variant(of int) int { return at.pick >> 8 % of }

func (s *soak) resize(at target) func() {
	at.spec.MemberCount = 2*s.Members + 1 - at.spec.MemberCount // One more than Members, and back.
	return s.configure(at, fmt.Sprintf("--member-count=%d", at.spec.MemberCount))
}

func (s *soak) changeVersion(at target) func() {
	next := etcdbin.V37
	if at.spec.EtcdVersion.String() == next {
		next = etcdbin.V36
	}
	need.NoError(s.T, at.spec.EtcdVersion.UnmarshalText([]byte(next)))
	return s.configure(at, "--etcd-version="+next)
}

// configure returns once the coordinator has read the new spec.
func (s *soak) configure(at target, flag string) func() {
	// The command judges by the stored status, which may lag behind the last repair.
	rig.Try(s.T, "configure-cluster "+flag, func(context.Context) error {
		_, err := at.Try("configure-cluster", flag)
		return err
	})
	at.WithRole(model.RoleLeader).Await(at.Cluster, rig.That("it has the new spec", func(now model.Status) bool { return now.Spec == at.spec }))
	return nil
}

// request returns once the coordinator has taken the command up.
func (s *soak) request(at target, command string) func() {
	at.Run(command)
	s.awaitQueue(at.cluster, command+" to begin", func(c model.Command) bool { return c.Result == nil })
	return nil
}

func (s *soak) cloudOutage(at target) func() {
	s.Sim.SetFaults([]fakecloud.Faults{
		{Outage: http.StatusServiceUnavailable, MetadataOutage: http.StatusServiceUnavailable}, {Hang: true}, {Throttle: 1},
	}[at.variant(3)])
	return func() { s.Sim.SetFaults(fakecloud.Faults{}) }
}

func (s *soak) partition(at target) func() {
	s.Isolate(at.node)
	return s.Heal
}

// oneWayPartition lets the victim call the others and not be called, or the reverse.
// Dropping every packet one way would end TCP in both.
func (s *soak) oneWayPartition(at target) func() {
	for _, other := range s.Nodes {
		pair := []*machines.Machine{at.node.Machine, other.Machine}
		if v := at.variant(2); other != at.node {
			s.Block(pair[v], pair[1-v], s.Main.PeerPort, s.Events.PeerPort, s.Main.ManagerPort, s.Events.ManagerPort)
		}
	}
	return s.Heal
}

func (s *soak) managersPartition(at target) func() {
	s.Isolate(at.node, s.Main.ManagerPort, s.Events.ManagerPort)
	return s.Heal
}

// signalEtcd returns the process, whose handle no other can inherit as it could a PID.
// An operation in flight may have removed the member, and then there is none.
func (s *soak) signalEtcd(at target, signal syscall.Signal) *os.Process {
	pid := at.node.EtcdPID(at.Cluster)
	if pid == 0 {
		s.missed = true
		return nil
	}
	p, err := os.FindProcess(pid)
	need.NoError(s.T, err)
	if err := p.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		need.NoError(s.T, err)
	}
	return p
}

func (s *soak) killEtcd(at target) func() {
	s.signalEtcd(at, syscall.SIGKILL)
	return nil
}

func (s *soak) stopEtcd(at target) func() {
	p := s.signalEtcd(at, syscall.SIGSTOP)
	if p == nil {
		return nil
	}
	return func() { _ = p.Signal(syscall.SIGCONT) } // Its manager may have killed it.
}

func (s *soak) killDaemon(at target) func() {
	at.node.Daemon(at.Cluster).Kill()
	return at.node.Start
}

func killDaemons(s *soak, at target) func() {
	for _, c := range s.Clusters {
		at.node.Daemon(c).Signal(syscall.SIGKILL)
	}
	return func() {
		for _, c := range s.Clusters {
			at.node.Daemon(c).Wait()
		}
		at.node.Start()
	}
}

func (s *soak) stopDaemon(at target) func() {
	p := at.node.Daemon(at.Cluster)
	p.Signal(syscall.SIGSTOP)
	return func() { p.Signal(syscall.SIGCONT) }
}

func (s *soak) powerLoss(at target) func() {
	at.node.PowerOff()
	return at.node.Start
}

func (s *soak) replaceMachine(at target) func() {
	s.Delete(at.node)
	return func() { s.addServer().Start() }
}

// strikeAll strikes every machine. Of an elder that must live, it kills only etcd.
func (s *soak) strikeAll(at target, strike func(*soak, target) func()) func() {
	var heals []func()
	for i := range s.Nodes {
		at.node = s.Nodes[(i+at.pick)%len(s.Nodes)]
		if at.node != s.elder {
			heals = append(heals, strike(s, at))
			continue
		}
		for _, c := range s.clusters {
			s.signalEtcd(target{cluster: c, node: s.elder}, syscall.SIGKILL)
		}
	}
	s.missed = false
	return func() {
		for _, heal := range heals {
			heal()
		}
	}
}
