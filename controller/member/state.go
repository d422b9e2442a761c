package member

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"etcd-manager/backup/restore"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// State returns the current state.
func (m *Member) State() model.State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state
}

// Apply makes a change of state that moves no data.
func (m *Member) Apply(transition model.Transition) error {
	m.change.Lock()
	defer m.change.Unlock()
	return m.apply(transition, nil)
}

// Install starts the member as a founder of the known generation.
func (m *Member) Install(ctx context.Context) error {
	m.change.Lock()
	defer m.change.Unlock()
	return m.apply(
		func(s model.State, _ model.DiskID) (model.State, error) { return s.Install() },
		func() error { return m.install(ctx, *m.State().Known.Generation) })
}

// Retire sets the member's data aside, which makes it a spare.
func (m *Member) Retire() error {
	m.change.Lock()
	defer m.change.Unlock()
	return m.apply(func(s model.State, fresh model.DiskID) (model.State, error) { return s.Retire(fresh), nil }, m.setAside)
}

// condemn stops using the data. The caller holds m.change.
func (m *Member) condemn(fault model.Fault) error {
	return m.apply(func(s model.State, fresh model.DiskID) (model.State, error) { return s.Condemn(fault, fresh), nil }, nil)
}

// apply makes a change durable. moveData, which may be nil, runs before the new state is
// saved. The caller holds m.change.
func (m *Member) apply(transition model.Transition, moveData func() error) error {
	if err := errors.Join(m.life.Err(), m.opts.Mounted()); err != nil {
		return err
	}
	defer m.reconcile.Send()
	before := m.State()
	next, err := transition(before, model.DiskID(randomID()))
	if err != nil {
		return err
	}
	if err := validTokens(next); err != nil {
		return err
	}
	// A promise is seen only once it is kept.
	if !next.Runs() {
		m.stopEtcd(false)
	}
	if moveData != nil {
		if err := moveData(); err != nil {
			return err
		}
	}
	if err := m.save(next); err != nil {
		return err
	}
	if !next.Known.Same(before.Known) {
		m.forgetStaging()
	}
	m.opts.OnChange()
	return nil
}

// validTokens keeps a token from a peer or the store from naming another path.
func validTokens(s model.State) error {
	if s.Known.Generation == nil {
		return nil
	}
	return s.Known.Token().Validate()
}

// save makes a state durable, and then current. The caller holds m.change.
func (m *Member) save(next model.State) error {
	if err := m.opts.Mounted(); err != nil {
		return err
	}
	if err := fsutil.WriteJSON(m.dir.state(), record{Cluster: m.opts.Cluster, Kubeadm: m.opts.Kubeadm != nil, State: next}); err != nil {
		return fmt.Errorf("saving the member's state: %w", err)
	}
	m.adopt(next)
	if m.opts.Kubeadm == nil {
		m.warn("upstream", m.writeUpstream())
	}
	return nil
}

// adopt makes a state current, with what follows from it.
func (m *Member) adopt(next model.State) {
	position := m.logPosition(next)
	m.mu.Lock()
	defer m.mu.Unlock()
	if next.Membership == nil || m.state.Membership == nil || next.Membership.Token != m.state.Membership.Token {
		m.members, m.logFault, m.space = nil, 0, space{}
	}
	m.state, m.position = next, position
}

// logPosition reads the log once for each hold, during which it cannot change.
func (m *Member) logPosition(s model.State) *model.LogPosition {
	if !s.Held() || s.Membership == nil {
		return nil
	}
	if m.State().Held() {
		return m.position
	}
	position, err := etcd.LogPosition(m.dataDir(s.Membership.Token))
	if err != nil {
		m.log().Error(err, "Cannot read the write-ahead log, so this member is no survivor")
		return nil
	}
	return &position
}

// Notice keeps what a round of the loop has found. It never waits for a change under way.
func (m *Member) Notice(o model.Findings) {
	if !m.change.TryLock() {
		return
	}
	defer m.change.Unlock()
	next, urgent := m.State().Notice(o)
	current := next.IsMember() && o.Self.State.Disk == next.Disk && o.Self.State.Known.Token() == next.Known.Token()

	m.mu.Lock()
	m.successors = o.Successors
	m.olderPeers = slices.ContainsFunc(o.Peers, func(r model.Report) bool { return r.Protocol < model.ProtocolSecondRelease })
	if m.run.starts > 0 { // Until then Release knows better: the loop's first looks miss slow peers.
		m.managed = managedURLs(o.Peers)
	}
	ran, answered := m.run.config.Binary, m.run.answered
	listed := current && o.Self.Etcd != nil && o.Self.Etcd.Quorum && !sameMembers(m.members, o.Self.Etcd.Members)
	if listed {
		m.members = o.Self.Etcd.Members
	}
	m.mu.Unlock()

	if current && answered {
		membership := *next.Membership
		wanted, _ := model.Resolve(o.Self.Binaries, membership.Version)
		if membership.Ran != ran || !membership.Started || wanted != ran && membership.Version != ran.Actual {
			membership.Ran, membership.Started = ran, true
			if wanted != ran {
				membership.Version = ran.Actual
			}
			next.Membership, urgent = &membership, true
		}
	}
	if urgent || listed {
		m.warn("state", m.save(next))
		return
	}
	m.adopt(next)
}

func sameMembers(a, b []model.EtcdMember) bool {
	return slices.EqualFunc(a, b, func(x, y model.EtcdMember) bool {
		return x.ID == y.ID && x.Name == y.Name && slices.Equal(x.PeerURLs, y.PeerURLs) && slices.Equal(x.ClientURLs, y.ClientURLs)
	})
}

// install puts a founder's first data in place. The old data is set aside only
// once the new is complete, and the state names the new only once it is there.
func (m *Member) install(ctx context.Context, g model.Generation) error {
	if g.Snapshot == nil {
		return m.setAside()
	}
	if m.opts.Kubeadm != nil {
		return m.installInPlace(ctx, g)
	}
	fresh := m.dir.own("install")
	if err := os.RemoveAll(fresh); err != nil {
		return err
	}
	if err := restore.Install(ctx, m.dir.snapshot(g.Snapshot.SHA256), fresh, m.opts.Name, g); err != nil {
		return fmt.Errorf("installing the snapshot: %w", err)
	}
	if err := errors.Join(m.setAside(), fsutil.MkdirAll(m.dir.path("data"))); err != nil {
		return err
	}
	return fsutil.Rename(fresh, m.dataDir(g.Token))
}
