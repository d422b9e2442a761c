package member

import (
	"errors"
	"fmt"
	"io/fs"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// record is the file etcd-manager/member.json.
type record struct {
	Cluster string `json:"cluster"`
	model.State
}

// ErrForeign means that the directory is not ours to touch.
var ErrForeign = errors.New("it is left untouched")

// load reads our state, squares it with kOps' and with the data that is there,
// and counts this boot.
func (m *Member) load() error {
	state, damaged, err := m.readRecord()
	if err != nil {
		return err
	}
	if plain, _ := etcd.HasData(string(m.dir)); plain {
		return fmt.Errorf("%s holds the data of a plain etcd, and %w: use an empty directory, and bring the data in with `etcd-manager import-backup`", m.dir, ErrForeign)
	}
	stored := state
	if state, err = m.squareWithUpstream(state); err != nil {
		return err
	}
	// Either may have forgotten a promise or a vote, so neither serves again.
	if damaged || m.opts.Cloned {
		fault := model.FaultStateLost
		if m.opts.Cloned {
			fault = model.FaultCloned
		}
		state.Vote = nil
		state, _ = state.Apply(model.Step{Kind: model.StepCondemn, Fault: fault}, model.DiskID(randomID()))
	}
	m.stage.held = m.dir.staged()
	m.bootBeat = state.Beat
	next := state
	next.Beat++
	err = m.save(next)
	if err != nil && stored.Beat > 0 && state.Seat == stored.Seat && state.Disk == stored.Disk {
		// A full disk must not keep a member from starting as what it was.
		m.adopt(state)
		m.warn("state", err)
		return nil
	}
	return err
}

func (m *Member) readRecord() (state model.State, damaged bool, err error) {
	fresh := model.State{Disk: model.DiskID(randomID())}
	data, err := fsutil.ReadFile(m.dir.state(), 1<<20)
	if errors.Is(err, fs.ErrNotExist) {
		return fresh, false, nil
	} else if err != nil {
		return state, false, fmt.Errorf("reading the member's state: %w", err)
	}
	r, err := fsutil.DecodeJSON[record](m.dir.state(), data)
	var newer *model.NewerFormatError
	switch {
	case errors.As(err, &newer):
		return state, false, fmt.Errorf("%w; %w", err, ErrForeign)
	case err != nil || r.Disk == "" || validTokens(r.State) != nil:
		m.log().Error(err, "The member's state is damaged, so its data will not serve again", "file", m.dir.state())
		return fresh, true, fsutil.WriteFile(m.dir.state()+".damaged", data, 0o600)
	case r.Cluster != m.opts.Config.Name:
		return state, false, fmt.Errorf("%s belongs to the cluster %q, not to %q, and %w: check --cluster-name and --data-dir or the volume tags", m.dir, r.Cluster, m.opts.Config.Name, ErrForeign)
	}
	return r.State, false, nil
}
