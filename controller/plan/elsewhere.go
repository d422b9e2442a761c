package plan

import (
	"cmp"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// A manager that sees no quorum may only be cut off from one, or be unable to ask its
// etcd. The rules here hold back its advice, its commands and its report while that may be so.

// quorumElsewhere waits while the stored report shows a quorum that may still serve out
// of this manager's sight. Such a quorum renews its report, so watching the store tells.
func quorumElsewhere(p *planner) *Step {
	report := p.Store.Report
	switch {
	case p.cluster != nil || p.Token() == "" || p.Store.Error != "" || p.ForeignStore():
		return nil
	case !p.Store.Surveyed:
		return waitStep(model.RuleQuorum, "no quorum yet: reading the store")
	case report.Time.IsZero():
		return p.awaitFirstReport()
	case !report.Serving || report.Generation != p.Token():
		return nil
	}
	// The report may be from just before the last change of voters.
	return cmp.Or(p.watchFor(report.Roster.Voters), p.watchFor(p.Roster().Voters))
}

// awaitFirstReport gives a quorum that this member was part of the time to report to a store that has lost its status.
func (p *planner) awaitFirstReport() *Step {
	voters, patience := p.Roster().Voters, model.CurrentProtocol.QuorumSilence()
	unseen := slices.DeleteFunc(slices.Clone(voters), func(name model.Name) bool { return p.Report(name) != nil || slices.Contains(p.Census.Deleted, name) })
	if !p.Self.Process.Answered || len(unseen) < model.Quorum(len(voters)) || p.Leaderless >= patience {
		return nil
	}
	return watchStore(unseen, patience)
}

// watchFor waits while enough of the voters are out of sight to be the quorum of the stored report.
func (p *planner) watchFor(voters []model.Name) *Step {
	report := p.Store.Report
	patience := report.Protocol.QuorumSilence()
	var unseen []model.Name
	for _, name := range voters {
		switch r := p.Report(name); {
		case r == nil && !slices.Contains(p.Census.Deleted, name):
			unseen = append(unseen, name)
		case r != nil && r.Blank() && !r.Location.SamePlace(report.Places[name]):
			// It may be a namesake in another cluster, which misses nobody and so reports seldom.
			unseen, patience = append(unseen, name), model.RenewalLimit
		}
	}
	// A quorum misses nobody, and so reports seldom, if only new members are here.
	if report.Renewed || len(unseen) == len(voters) {
		patience = model.RenewalLimit
	}
	switch {
	case len(unseen) < model.Quorum(len(voters)) || report.Unchanged >= patience:
		return nil
	case p.quorumReports():
		return waitStep(model.RuleQuorum, "a quorum of %s still reports to the store, but %s cannot reach it: mend the network, and run `etcd-manager doctor`; if that is another cluster, correct --backup-store",
			model.JoinNames(unseen), p.Self.Name)
	}
	return watchStore(unseen, patience)
}

func watchStore(unseen []model.Name, patience time.Duration) *Step {
	return waitStep(model.RuleQuorum, "no quorum here, with no answer from %s: watching the store for up to %s, to see whether they still serve", model.JoinNames(unseen), patience)
}

// quorumReports tells whether a manager out of sight has stored a report of a quorum
// since this one lost its own.
func (p *planner) quorumReports() bool {
	report := p.Store.Report
	by := p.Report(report.By)
	return report.Serving && report.Renewed && (by == nil || !by.Location.SamePlace(report.Places[report.By]))
}

// etcdRefuses waits while an etcd turns its manager away, unless enough voters are
// known to be lost. Whether it is part of a quorum cannot be told then.
func etcdRefuses(p *planner) *Step {
	if p.cluster != nil || p.losses().beyondRepair() {
		return nil
	}
	for _, r := range p.Reports() {
		if r.Process.Refusal != "" {
			return waitStep(model.RuleHealth, "the etcd of %s refuses its manager, and may well be serving clients: %s", r.Name, r.Process.Refusal)
		}
	}
	return nil
}
