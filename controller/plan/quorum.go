package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// The rules here apply once a quorum was lost.

const (
	// searchPatience is how long a manager that sees no quorum may merely be one
	// that has just started. It gives no drastic advice meanwhile.
	searchPatience = 3 * time.Second
	// electionPatience is how long an election may take before it is called stuck.
	electionPatience = time.Minute
)

// losses sorts the last known voters of a generation that has no quorum.
type losses struct {
	voters []model.Name
	usable []model.Name // Answer, with data that can serve.
	lost   []model.Name // Blank, unusable or deleted.
	silent []model.Name
	// holders are the members that answer with data of this generation, fit to serve or not.
	holders []model.Name
}

func (p *planner) losses() losses {
	l := losses{voters: p.Roster().Voters}
	for _, n := range l.voters {
		switch r := p.Report(n); {
		case r == nil && !slices.Contains(p.Census.Deleted, n):
			l.silent = append(l.silent, n)
		case r != nil && p.canServe(r):
			l.usable = append(l.usable, n)
		default:
			l.lost = append(l.lost, n)
		}
	}
	// A member's data counts although it has yet to hear how the last agreement ended.
	for _, r := range p.Reports() {
		if r.State.IsMember() && r.State.Known.Token() == p.Token() && r.HasData {
			l.holders = append(l.holders, r.Name)
		}
	}
	return l
}

// canServe reports whether a voter has data that can be part of a quorum, or is about to.
func (p *planner) canServe(r *model.Report) bool {
	if r.State.Founding() || p.Self.State.Known.After(r.State.Known) {
		return !p.servedAndGone()
	}
	return r.State.IsMember() && r.State.Fault == "" && !r.Process.Damaged
}

// beyondRepair reports whether the quorum cannot return by itself.
func (l losses) beyondRepair() bool {
	return len(l.voters) > 0 && len(l.voters)-len(l.lost) < model.Quorum(len(l.voters))
}

// autoRecover queues the command that an operator would, once every missing
// voter is known to be lost. It tries each command once in a generation.
func autoRecover(p *planner) *Step {
	if !p.Policy.AutoRecover || p.Store.Paused || !p.StoreUsable() || !p.Store.Surveyed ||
		len(p.commands(func(c model.Command) bool { return c.Kind.Founds() })) > 0 {
		return nil
	}
	l := p.losses()
	allBlank := p.spec.MemberCount > 0 && len(p.Reports()) >= p.spec.MemberCount && p.Census.Complete &&
		!slices.ContainsFunc(p.Reports(), func(r *model.Report) bool { return !r.Blank() })
	if len(l.silent) > 0 || !l.beyondRepair() && (len(l.voters) > 0 || !allBlank) {
		return nil
	}
	c := model.Command{Kind: model.CommandRecover, Cluster: p.Policy.Cluster, Generation: p.Token()}
	switch failed := p.failedRecovery(l); {
	case len(l.holders) > 0 && failed == nil:
	case len(l.holders) > 0 && failed.Cause != model.CauseNoSurvivor, p.Store.Backups.Newest == "":
		// A restore would give up a survivor's writes, and only a person may choose that.
		return nil
	default:
		c.Kind, c.Restore = model.CommandRestore, model.RestorePoint{Backup: model.LatestBackup}
	}
	c.ID = model.CommandID(fmt.Sprintf("auto-%s-%s", c.Kind, p.Token()))
	return step(Queue{c}, model.RuleQuorum, "every missing voter is lost, so --auto-recover asks once for %s; should that fail, %s", c.Kind, p.mend(l))
}

// lostQuorum says why there is no quorum, and what mends it.
func lostQuorum(p *planner) *Step {
	const r = model.RuleQuorum
	l := p.losses()
	mend := p.mend(l)
	switch {
	case p.Token() == "":
		return nil
	case l.beyondRepair() && len(l.silent) == 0:
		return waitStep(r, "no quorum, since the data of %s is lost: %s", model.JoinNames(l.lost), mend)
	case len(l.silent) > 0 && len(l.usable) < model.Quorum(len(l.voters)):
		if p.Leaderless < searchPatience {
			return waitStep(r, "no quorum yet: looking for %s", model.JoinNames(l.silent))
		}
		return waitStep(r, "no quorum, with no answer from %s: bring that back, or if it is gone for good, %s", model.JoinNames(l.silent), mend)
	case len(l.voters) == 0 && len(l.holders) == 0:
		return waitStep(r, "no member that answers has data: %s", mend)
	case p.Leaderless >= electionPatience && !p.etcdAnswers():
		return waitStep(r, "no etcd has answered its manager for over %s%s%s: run `etcd-manager doctor`, and if that finds nothing, %s", electionPatience, p.etcdErrors(), p.probeErrors(), mend)
	case p.Leaderless >= electionPatience:
		// The last known voters may be one change behind, or all have moved.
		return waitStep(r, "etcd has elected no leader for over %s%s: run `etcd-manager doctor`, and if the network is sound, %s", electionPatience, p.etcdErrors(), mend)
	}
	return waitStep(r, "waiting for etcd to elect a leader%s", p.etcdErrors())
}

// etcdErrors quotes why members' etcd processes last failed.
func (p *planner) etcdErrors() (text string) {
	for _, r := range p.Reports() {
		if problem := cmp.Or(r.Process.Refusal, r.Process.Error); r.Etcd == nil && problem != "" {
			text += fmt.Sprintf("; on %s: %s", r.Name, problem)
		}
	}
	return text
}

// etcdAnswers reports whether any member's etcd has just told its manager how it is.
func (p *planner) etcdAnswers() bool {
	return slices.ContainsFunc(p.Reports(), func(r *model.Report) bool { return r.Etcd != nil })
}

// probeErrors quotes why managers' last calls to their etcd failed.
func (p *planner) probeErrors() (text string) {
	for _, r := range p.Reports() {
		text += after("; asking "+string(r.Name)+": ", r.Process.ProbeError)
	}
	return text
}
