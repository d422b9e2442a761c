package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"etcd-manager/internal/model"
)

// installation is one voter's etcd: what it runs, and what it could.
type installation struct {
	name     model.Name
	running  model.Version
	binaries []model.Binary
}

type fleet []installation

func (p *planner) fleet() (f fleet) {
	for _, m := range p.cluster.Voters {
		if r := m.Report; r != nil && r.State.IsMember() {
			f = append(f, installation{name: r.Name, running: versionOf(r), binaries: r.Binaries})
		}
	}
	return f
}

// versionOf is the etcd that a member runs, or would if it were up.
func versionOf(r *model.Report) model.Version {
	if r.Etcd != nil {
		return r.Etcd.Version
	}
	if b, ok := model.Resolve(r.Binaries, r.State.Membership.Version); ok {
		return b.Actual
	}
	return r.State.Membership.Version
}

func (f fleet) span() (lowest, highest model.Version) {
	byVersion := func(a, b installation) int { return a.running.Compare(b.running) }
	return slices.MinFunc(f, byVersion).running, slices.MaxFunc(f, byVersion).running
}

// oldest returns the oldest binary that any member would run for a version.
func (f fleet) oldest(v model.Version) (oldest model.Version, err error) {
	var lacking []model.Name
	for _, m := range f {
		b, ok := model.Resolve(m.binaries, v)
		// Another patch will do, unless it is older than the one asked for.
		if !ok || b.Nominal != v && b.Actual.Compare(v) < 0 {
			lacking = append(lacking, m.name)
		} else if oldest.IsZero() || b.Actual.Compare(oldest) < 0 {
			oldest = b.Actual
		}
	}
	if len(lacking) > 0 {
		return oldest, lacksBinary(lacking, v)
	}
	return oldest, nil
}

func lacksBinary(names []model.Name, v model.Version) error {
	return fmt.Errorf("etcd %s is missing on %s: install it as /opt/etcd-v%s/etcd, or choose another as `etcd-manager help configure-cluster` shows", v, model.JoinNames(names), v)
}

// path lists the versions that lead to want, as etcd's rules allow, or says why
// none do. It is empty once every member is there.
func (f fleet) path(want model.Version) (hops []model.Version, err error) {
	at, highest := f.span()
	if want.IsZero() {
		// The built-in etcd is followed upwards only: an older build is no order to downgrade.
		if want, err = f.oldest(want); err != nil || want.Compare(highest) < 0 {
			return nil, err
		}
	}
	arrival, err := f.oldest(want)
	if err != nil {
		return nil, err
	}
	// via is a stop on the way: a release that etcd lets move to the next minor version.
	via := func(minor int) error {
		floor := model.Version{Major: want.Major, Minor: minor}.UpgradeFloor()
		hop, err := f.oldest(floor)
		if err != nil || hop.Compare(floor) < 0 {
			return fmt.Errorf("etcd %s can be reached only through %s or a later %s: %w", want, floor, floor.Series(), cmp.Or(err, errors.New("install one on every member")))
		}
		hops = append(hops, hop)
		return nil
	}
	for minor := at.Minor; minor < want.Minor && err == nil; minor++ {
		if minor > at.Minor || at.Compare(at.UpgradeFloor()) < 0 {
			err = via(minor)
		}
	}
	for minor := highest.Minor - 1; minor > want.Minor && err == nil; minor-- {
		err = via(minor)
	}
	if err == nil && highest.Minor > want.Minor && arrival.Compare(want.UpgradeFloor()) < 0 {
		err = fmt.Errorf("a downgrade to %s needs %s or later", want.Series(), want.UpgradeFloor())
	}
	if err != nil || len(hops) == 0 && len(f.behind(want)) == 0 {
		return nil, err
	}
	return append(hops, want), nil
}

// behind names the members that do not run what they would for the version.
func (f fleet) behind(v model.Version) (names []model.Name) {
	for _, m := range f {
		if b, _ := model.Resolve(m.binaries, v); b.Actual != m.running {
			names = append(names, m.name)
		}
	}
	return names
}
