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

// chooseBinary picks the first etcd that may open the data: the membership's version,
// else the one that last ran, else our own if that is what the member follows.
func (m *Member) chooseBinary(ctx context.Context, state model.State) (model.Binary, error) {
	membership, binaries := state.Membership, m.finder.Binaries(ctx)
	ran := membership.Ran.Actual
	choices := []model.Version{membership.Version}
	if !ran.IsZero() {
		choices = append(choices, ran)
		// Without a quorum no coordinator can take back a change that fails to start.
		if wanted, _ := model.Resolve(binaries, state.Spec.EtcdVersion); wanted == membership.Ran && m.process().crashes > 0 {
			slices.Reverse(choices)
		}
		if membership.Ran.BuiltIn() && state.Spec.EtcdVersion.IsZero() {
			choices = append(choices, model.Version{})
		}
	}
	var first error
	for _, version := range choices {
		binary, found := model.Resolve(binaries, version)
		err := fmt.Errorf("there is no etcd %s here: install it as %s/etcd-v%s/etcd", version.Series(), m.opts.EtcdDir, version)
		if found {
			err = m.mayOpen(binary, *membership)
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

func (m *Member) mayOpen(binary model.Binary, membership model.Membership) error {
	if binary.Actual.CompareMinor(membership.Ran.Actual) == 0 {
		return nil
	}
	stored, err := etcd.StorageVersion(m.dataDir(membership.Token))
	// Only etcd's own verdict on a damaged database makes the disk unusable.
	if err != nil && !errors.Is(err, etcd.ErrDamaged) {
		return err
	}
	return model.CanOpen(binary.Actual, cmp.Or(membership.Ran.Actual, membership.Version), stored)
}
