package controller

import (
	"fmt"
	"slices"
	"time"

	"etcd-manager/backup"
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

func (p *planner) restoreAdvice(lost []model.Name) string {
	flags := after(" ", lostFlags(lost))
	switch {
	case !p.Store.Known || !p.Store.Surveyed:
		// That no backup is known must not send anyone to reset.
		return fmt.Sprintf("run `etcd-manager restore-backup latest%s`", flags)
	case p.Store.NewestBackup == "":
		return fmt.Sprintf("bring back the old volumes, or run `etcd-manager reset%s` to start empty", flags)
	}
	return fmt.Sprintf("run `etcd-manager restore-backup latest%s` (the newest backup is %s), or `etcd-manager reset%[1]s` to start empty", flags, p.Store.NewestBackup)
}

// losses sorts the last known voters of a generation that has no quorum.
type losses struct {
	voters []model.Name
	usable []model.Name // Answer, with data that can serve.
	lost   []model.Name // Blank, unusable or deleted.
	silent []model.Name
	// survivor is true if a voter that answers has sound data of this generation.
	// Doubtful are the others that have any: a backup is likely to be newer.
	survivor bool
	doubtful []model.Name
}

func (p *planner) losses() losses {
	l := losses{voters: p.Roster().Voters}
	for _, n := range l.voters {
		switch r := p.Report(n); {
		case r == nil && !slices.Contains(p.Census.Deleted, n):
			l.silent = append(l.silent, n)
		case r != nil && (p.Self.State.Known.After(r.State.Known) || r.State.Founding() || r.State.Seated() && r.State.Fault == ""):
			l.usable = append(l.usable, n)
		default:
			l.lost = append(l.lost, n)
		}
	}
	for _, r := range p.participants() {
		switch {
		case !r.State.Seated() || !r.HasData:
		case r.State.Fault == "" && (len(l.voters) == 0 || slices.Contains(l.voters, r.Name)):
			l.survivor = true
		default:
			l.doubtful = append(l.doubtful, r.Name)
		}
	}
	return l
}

// beyondRepair reports whether the quorum cannot return by itself.
func (l losses) beyondRepair() bool {
	return len(l.voters) > 0 && len(l.voters)-len(l.lost) < model.Quorum(len(l.voters))
}

// autoRecover queues the command that an operator would, once every missing
// voter is known to be lost. It tries each command once in a generation.
func autoRecover(p *planner) *model.Step {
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
	c := &model.Command{Kind: model.CommandRecover, Generation: p.Token()}
	if !l.survivor {
		if p.Store.NewestBackup == "" {
			return nil
		}
		c.Kind, c.Restore = model.CommandRestore, model.RestorePoint{Backup: backup.Latest}
	}
	c.ID = model.CommandID(fmt.Sprintf("auto-%s-%s", c.Kind, p.Token()))
	s := step(model.StepQueue, model.RuleQuorum, "every missing voter is lost, so --auto-recover asks once for %s; should that fail, %s", c.Kind, p.mend(l))
	s.Command = c
	return s
}

// lostQuorum says why there is no quorum, and what mends it.
func lostQuorum(p *planner) *model.Step {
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
	case len(l.voters) == 0 && !l.survivor:
		return waitStep(r, "no member that answers has data: %s", mend)
	case p.Leaderless >= electionPatience:
		// The last known voters may be one change behind, or all have moved.
		return waitStep(r, "etcd has elected no leader for over %s%s: run `etcd-manager doctor`, and if the network is sound, %s", electionPatience, p.etcdErrors(), mend)
	}
	return waitStep(r, "waiting for etcd to elect a leader%s", p.etcdErrors())
}

// mend names the commands that bring back a lost quorum, the best first.
func (p *planner) mend(l losses) string {
	recovery := "`etcd-manager recover" + after(" ", lostFlags(l.silent)) + "`"
	switch {
	case l.survivor:
		return "run " + recovery
	case len(l.doubtful) > 0:
		return fmt.Sprintf("%s, or try the doubtful data of %s with %s", p.restoreAdvice(l.silent), model.JoinNames(l.doubtful), recovery)
	}
	return p.restoreAdvice(l.silent)
}

// etcdErrors quotes why members' etcd processes last failed.
func (p *planner) etcdErrors() (text string) {
	for _, r := range p.Reports() {
		if r.Etcd == nil && r.Process.Error != "" {
			text += fmt.Sprintf("; on %s: %s", r.Name, r.Process.Error)
		}
	}
	return text
}
