package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
)

// chooseBinary picks the first etcd that may open the data: the seat's version,
// else the one that last ran, else our own if that is what the member follows.
func (m *Member) chooseBinary(ctx context.Context, state model.State) (model.Binary, error) {
	seat, binaries := state.Seat, m.finder.Binaries(ctx)
	ran := seat.Ran.Actual
	choices := []model.Version{seat.Version}
	if !ran.IsZero() {
		choices = append(choices, ran)
		// Without a quorum no coordinator can take back a change that fails to start.
		if wanted, _ := model.Resolve(binaries, state.Spec.EtcdVersion); wanted == seat.Ran && m.crashing() {
			slices.Reverse(choices)
		}
		if seat.Ran.BuiltIn() && state.Spec.EtcdVersion.IsZero() {
			choices = append(choices, model.Version{})
		}
	}
	var first error
	for _, version := range choices {
		binary, found := model.Resolve(binaries, version)
		err := fmt.Errorf("there is no etcd %s here: install it as %s/etcd-v%s/etcd", version.Series(), m.opts.EtcdDir, version)
		if found {
			err = m.mayOpen(binary, *seat)
		}
		if err == nil {
			if version.IsZero() {
				first = nil // A new build of ours took the old built-in etcd with it.
			}
			m.warn("binary", first)
			return binary, nil
		}
		if first == nil || version.IsZero() {
			first = err
		}
	}
	return model.Binary{}, first
}

func (m *Member) crashing() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.run.crashes > 0
}

func (m *Member) mayOpen(binary model.Binary, seat model.Seat) error {
	if binary.Actual.CompareMinor(seat.Ran.Actual) == 0 {
		return nil
	}
	stored, err := etcd.StorageVersion(m.dir.data(seat.Token))
	// Only etcd's own verdict on a damaged database makes the disk unusable.
	if err != nil && !errors.Is(err, etcd.ErrDamaged) {
		return err
	}
	return model.CanOpen(binary.Actual, cmp.Or(seat.Ran.Actual, seat.Version), stored)
}
