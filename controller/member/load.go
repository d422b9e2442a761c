package member

import (
	"cmp"
	"errors"
	"fmt"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// record is the file etcd-manager/member.json.
type record struct {
	Cluster string `json:"cluster"`
	// Kubeadm is true if the live data is the folder "member".
	Kubeadm bool `json:"kubeadm,omitempty"`
	model.State
}

// storedRecord is what reading that file gave. Its state is zero unless it is sound.
type storedRecord struct {
	record
	damage  error
	content []byte
}

// load reads our state, brings it into line with kOps' state file and with the data
// that is there, and advances the counter for this boot.
func (m *Member) load() error {
	admit, adoptData := m.dir.admit, m.adoptUpstream
	if k := m.opts.Kubeadm; k != nil {
		admit, adoptData = func(cluster string) (storedRecord, error) { return m.dir.admitKubeadm(cluster, *k) }, m.adoptKubeadm
	}
	stored, err := admit(m.opts.Cluster)
	if err != nil {
		return fmt.Errorf("%s: %w", m.dir, err)
	}
	state := stored.State
	state.Disk = cmp.Or(state.Disk, model.DiskID(randomID()))
	if state, err = adoptData(state); err != nil {
		return err
	}
	if stored.damage != nil {
		m.log().Error(stored.damage, "The member's state is damaged", "file", m.dir.state())
		if err := fsutil.WriteFile(m.dir.state()+".damaged", stored.content, 0o600); err != nil {
			return err
		}
	}
	// A cloned disk, or one whose state is damaged, may have forgotten a promise or a vote,
	// so it never serves again. A sole voter has nobody to replace it, and carries on.
	if m.opts.Cloned || stored.damage != nil && !onlyVoter(state, m.opts.Name) {
		fault := model.FaultStateLost
		if m.opts.Cloned {
			fault = model.FaultCloned
		}
		state.Vote = nil
		state = state.Condemn(fault, model.DiskID(randomID()))
	}
	m.stage.held = m.dir.staged()
	m.bootCounter = state.Counter
	next := state
	next.Counter++
	err = m.save(next)
	if err != nil && stored.Counter > 0 && state.Membership == stored.Membership && state.Disk == stored.Disk {
		// A full disk must not keep a member from starting as what it was.
		m.adopt(state)
		m.warn("state", err)
		return nil
	}
	if err != nil {
		return err
	}
	if err := m.keepName(); err != nil {
		m.log().Error(err, "Cannot keep the member's name on its disk")
	}
	return nil
}

// onlyVoter reports whether the data that was just adopted names no other member.
func onlyVoter(s model.State, name model.Name) bool {
	return s.Membership != nil && len(s.Membership.Initial) == 1 && s.Membership.Initial[0].Name == name
}

func (l layout) readRecord() (storedRecord, error) {
	content, err := fsutil.ReadFile(l.state(), 1<<20)
	if absent(err) {
		return storedRecord{}, nil
	} else if err != nil {
		return storedRecord{}, fmt.Errorf("reading the member's state: %w", err)
	}
	r, err := fsutil.DecodeJSON[record]("etcd-manager/member.json", content)
	if _, newer := errors.AsType[*model.NewerFormatError](err); newer {
		return storedRecord{}, fmt.Errorf("%w; %w", err, model.ErrForeign)
	}
	if err == nil && (r.Disk == "" || r.Cluster == "") {
		err = errors.New("it names no disk or no cluster")
	}
	if err = cmp.Or(err, validTokens(r.State)); err != nil {
		return storedRecord{damage: err, content: content}, nil
	}
	return storedRecord{record: r}, nil
}
