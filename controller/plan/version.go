package plan

import (
	"cmp"
	"fmt"
	"slices"

	"etcd-manager/internal/model"
)

// joinVersion is what a new member must run to be let in.
func (p *planner) joinVersion() model.Version {
	if f := p.fleet(); len(f) > 0 {
		lowest, _ := f.span()
		return lowest
	}
	return p.cluster.Witness.Etcd.Version
}

// changeVersion moves one member one hop towards the spec's version.
func changeVersion(p *planner) *Step {
	const r = model.RuleVersion
	f := p.fleet()
	if !p.SpecFresh() || len(f) == 0 || len(p.cluster.Learners) > 0 {
		return nil
	}
	if s := p.keepKubeadmVersion(); s != nil {
		return s
	}
	hops, err := f.path(p.spec.EtcdVersion)
	lowest, highest := f.span()
	target := p.Self.Etcd.DowngradeTo
	switch {
	case err != nil:
		return waitStep(r, "staying on etcd %s: %v", lowest, err)
	case !target.IsZero() && highest.CompareMinor(target) > 0 && (len(hops) == 0 || hops[0].CompareMinor(target) > 0):
		return step(CancelDowngrade{}, r, "cancelling the downgrade to %s, which the spec no longer asks for", target.Series())
	case len(hops) == 0:
		return nil
	}
	hop, behind := hops[0], f.behind(hops[0])
	// Members that are down go first, since a change of mind may bring them back.
	members := slices.DeleteFunc(slices.Clone(p.cluster.Voters), func(m Member) bool { return !slices.Contains(behind, m.Called()) })
	next := slices.MinFunc(members, p.ailingFirstLeaderLast)
	restart := func(outage Outage) *Step {
		return step(Restart{Outage: outage, Version: hop}, r, "restarting %s on etcd %s", next.Called(), hop)
	}
	if !next.Healthy && next.Report.Process.Crashes > 0 && len(behind) < len(f) {
		return restart(repairOf(next))
	}
	if unready := p.cluster.Unready(0); len(unready) > 0 {
		return waitStep(r, "the move to etcd %s waits for %s to be healthy%s", hop, model.JoinNames(unready), p.etcdErrors())
	}
	if len(behind) == len(f) && target.IsZero() {
		if s := p.backUp(r, model.JobID(fmt.Sprintf("%s-to-%s-in-term-%d", lowest, hop, p.Self.Etcd.Term)), "backing up before the move to etcd "+hop.String()); s != nil {
			return s
		}
	}
	return p.unlessRegrowing(cmp.Or(p.storageNotReady(hop, lowest, highest), restart(upkeepOf(next))))
}

// storageNotReady holds a change of minor version back until the data on every
// member is in a format that the next binary may open.
func (p *planner) storageNotReady(hop, lowest, highest model.Version) *Step {
	const r = model.RuleVersion
	down := hop.CompareMinor(highest) < 0
	if down && hop.CompareMinor(lowest) < 0 && p.Self.Etcd.DowngradeTo.CompareMinor(hop) != 0 {
		return step(EnableDowngrade{Version: hop}, r, "enabling etcd's downgrade to %s", hop.Series())
	}
	for _, m := range p.cluster.Voters {
		e := m.Report.Etcd
		stored := e.StorageVersion
		switch {
		case stored.IsZero():
		case down && stored.CompareMinor(hop) > 0:
			return waitStep(r, "waiting for %s to store its data in the format of %s", m.Called(), hop.Series())
		case hop.CompareMinor(highest) > 0 && (stored.CompareMinor(e.Version) < 0 || !e.DowngradeTo.IsZero()):
			return waitStep(r, "waiting for %s to settle on etcd %s before going further", m.Called(), e.Version.Series())
		}
	}
	return nil
}
