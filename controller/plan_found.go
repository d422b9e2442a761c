package controller

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

// Creation, restore, recovery and reset are one procedure: prepare, agree,
// record, start. The rules here prepare, and say what to propose.

// How far a founding command has come at each stage.
const (
	percentPrepared = 60
	percentCopying  = 70
	percentAgreeing = 80
	percentStarting = 90
)

const (
	jobRetryAfter = 2 * time.Second
	// revisionMargin is what etcd advises for Kubernetes: more than a week of
	// writes at 1,500 a second. Each further week of unknown history adds one.
	revisionMargin = 1_000_000_000
	marginPeriod   = 7 * 24 * time.Hour
)

// found runs the oldest founding command, or closes an agreement left open.
func found(p *planner) *model.Step {
	queue := p.commands(func(c model.Command) bool { return c.Kind.Founds() })
	for i := range queue {
		c := &queue[i]
		if g := p.Self.State.Known.Generation; g != nil && g.Command == c.ID && !c.Result.Done() {
			if p.cluster != nil {
				return finish(c, model.CommandSucceeded, "generation %s is serving, at revision %d", g.Token, p.cluster.Witness.Etcd.Revision)
			}
			if i < len(queue)-1 || len(p.voted()) > 0 {
				continue // A later command may do better, or has left promises that stop it.
			}
			return serving(c, p.awaitStart(c))
		}
		if s := p.admit(c); s != nil {
			return s
		}
		return serving(c, p.foundFor(c, i < len(queue)-1))
	}
	if len(p.voted()) == 0 {
		return nil
	}
	if p.Token() == "" && p.cannotCreate() == nil {
		return create(p)
	}
	if !p.Store.Known && p.Store.Error == "" {
		return waitStep(model.RuleCarryOn, "reading the store, to learn what the open agreement is for")
	}
	return p.carryOn()
}

// awaitStart follows a generation that is decided and has no quorum. Founders can
// be lost like any voter, and then the command must not hide what mends that.
func (p *planner) awaitStart(c *model.Command) *model.Step {
	l := p.losses()
	if l.beyondRepair() {
		return finish(c, model.CommandFailed, "generation %s was founded, but has %s", p.Token(), lostQuorum(p).Reason)
	}
	s := waitStep(ruleOf(c.Kind), "generation %s is starting%s", p.Token(), p.etcdErrors())
	if len(l.usable) < model.Quorum(len(l.voters)) || min(p.Leaderless, p.Now.Sub(p.Self.State.Known.Generation.Created)) >= electionPatience {
		s.Reason = fmt.Sprintf("generation %s is founded; %s", p.Token(), lostQuorum(p).Reason)
	}
	s.Percent = percentStarting
	return s
}

func ruleOf(k model.CommandKind) model.Rule {
	switch k {
	case model.CommandRestore:
		return model.RuleRestore
	case model.CommandRecover:
		return model.RuleRecover
	case model.CommandReset:
		return model.RuleReset
	}
	return model.RuleCommand
}

func (p *planner) foundFor(c *model.Command, superseded bool) *model.Step {
	r, begun := ruleOf(c.Kind), len(p.holding()) > 0
	if !begun {
		if s := p.awaitStrangers(c, superseded); s != nil {
			return s
		}
		if p.cluster != nil && c.Kind == model.CommandRecover {
			return finish(c, model.CommandFailed, "the cluster has a quorum, so there is nothing to recover")
		}
	}
	for _, n := range c.Lost {
		if r := p.Report(n); r != nil && !r.Blank() && !begun {
			return finish(c, model.CommandFailed, "%s is named as lost, but it answers and holds data: repeat the command without `--lost %s`", n, n)
		}
	}
	if p.spec.MemberCount == 0 {
		return p.lacksSpec(r)
	}
	e := p.Electorate(c.Lost)
	e.Terms.Hold = true
	if s := p.lacksMajority(r, e); s != nil {
		if superseded {
			return finish(c, model.CommandFailed, "a later command took its place, since %s", s.Reason)
		}
		return s
	}
	m := motion{rule: r, hold: true, lost: c.Lost}
	// A proposal that may have been chosen is finished, whatever else would be due.
	if _, bound := latestProposal(p.voted()); !bound && c.Kind != model.CommandRecover {
		if s := p.prepare(c); s != nil {
			return s
		}
	}
	m.propose = func(promised []*model.Report) (model.Outcome, *model.Step) {
		switch c.Kind {
		case model.CommandRecover:
			return p.proposeSurvivor(c, promised)
		case model.CommandRestore:
			if s := p.prepare(c); s != nil {
				return model.Outcome{}, s
			}
			return p.proposal(c, model.Generation{Origin: model.FromBackup, Source: c.Restore.Backup, Snapshot: p.Self.Stage.Snapshot}, promised)
		}
		return p.proposal(c, model.Generation{Origin: model.FromNothing}, promised)
	}
	return p.agree(m)
}

// awaitStrangers holds a command back while kOps' etcd-manager may be in charge.
// That no quorum is in sight proves nothing: this member may have just started.
func (p *planner) awaitStrangers(c *model.Command, superseded bool) *model.Step {
	strangers := p.Strangers(p.cluster)
	if p.cluster == nil {
		strangers = slices.DeleteFunc(strangers, func(n model.Name) bool { return slices.Contains(c.Lost, n) || slices.Contains(p.Census.Deleted, n) })
	}
	if len(strangers) == 0 {
		return nil
	}
	s := waitStep(ruleOf(c.Kind), "%s waits, since kOps' etcd-manager may still be in charge of %s", c.Kind, model.JoinNames(strangers))
	switch {
	case p.cluster != nil:
	case superseded:
		return finish(c, model.CommandFailed, "a later command took its place, since %s", s.Reason)
	case p.Leaderless >= searchPatience:
		s.Reason += ": if that is gone for good, repeat the command with `" + lostFlags(strangers) + "`"
	}
	return s
}

// prepare does all that a restore or reset can do before anything is stopped.
func (p *planner) prepare(c *model.Command) *model.Step {
	r, job := ruleOf(c.Kind), model.JobID(c.ID)
	if !p.Self.CanRun(p.spec.EtcdVersion) {
		return finish(c, model.CommandFailed, "%s has no etcd %s, which the spec asks for", p.Self.Name, p.spec.EtcdVersion)
	}
	if c.Kind == model.CommandRestore {
		if s := p.stage(c, &p.Self, model.Source{Restore: c.Restore}, "preparing backup "+c.Restore.Backup); s != nil {
			return s
		}
	}
	// A corrupt cluster may never yield a snapshot. Its data is set aside all the same.
	if p.Self.Serves(p.Token()) && len(p.holding()) == 0 && !slices.Contains(p.Self.Etcd.Alarms, model.AlarmCorrupt) {
		if s := p.backUp(r, job, "backing up the data that is about to be replaced"); s != nil {
			s.Percent = percentPrepared
			return s
		}
	}
	if c.Kind == model.CommandRestore {
		return p.spreadFor(c, p.Self.Stage.Snapshot, p.participants())
	}
	return nil
}

// stage has one member make the command's snapshot. It returns nil once it has.
func (p *planner) stage(c *model.Command, on *model.Report, from model.Source, doing string) *model.Step {
	id := model.JobID(c.ID)
	switch job := on.Stage; {
	case job.Succeeded(id) && on.Holds(job.Snapshot):
		return nil
	case job.ID == id && job.Refused:
		return finish(c, model.CommandFailed, "%s: %s", doing, job.Error)
	case job.ID == id && !p.mayRetry(on, job):
		s := waitStep(ruleOf(c.Kind), "%s%s", doing, after(": ", job.Error))
		s.Percent = job.Percent * percentPrepared / 100
		return s
	}
	s := step(model.StepStage, ruleOf(c.Kind), "%s", doing)
	s.On, s.Job, s.Source, s.Version = []model.Name{on.Name}, id, from, p.spec.EtcdVersion
	return s
}

// spreadFor is spread, but a member's refusal ends the command.
func (p *planner) spreadFor(c *model.Command, snapshot *model.Snapshot, to []*model.Report) *model.Step {
	for _, r := range to {
		if r.Stage.ID == model.JobID(snapshot.SHA256) && r.Stage.Refused {
			return finish(c, model.CommandFailed, "%s cannot take the snapshot: %s", r.Name, r.Stage.Error)
		}
	}
	return p.spread(ruleOf(c.Kind), snapshot, to)
}

// mayRetry reports whether a job has ended, and long enough ago if it failed.
func (*planner) mayRetry(on *model.Report, job model.Job) bool {
	return !job.Running() && (job.Error == "" || on.Time.Sub(job.Ended) >= jobRetryAfter)
}

// backUp takes one snapshot for a purpose. It returns nil once that is stored.
func (p *planner) backUp(r model.Rule, id model.JobID, doing string) *model.Step {
	switch job := p.Self.Backup; {
	case job.Succeeded(id):
		return nil
	case job.Running(), job.ID == id && !p.mayRetry(&p.Self, job):
		return waitStep(r, "%s%s", doing, after(": ", job.Error))
	}
	s := step(model.StepBackup, r, "%s", doing)
	s.Job = id
	return s
}

// proposeSurvivor ranks the survivors, now that their logs can no longer change.
func (p *planner) proposeSurvivor(c *model.Command, promised []*model.Report) (model.Outcome, *model.Step) {
	for _, r := range promised {
		if r.Process.Running {
			return model.Outcome{}, waitStep(model.RuleRecover, "waiting for the etcd of %s to stop, since it may have the longest log", r.Name)
		}
	}
	survivors := slices.DeleteFunc(slices.Clone(promised), func(r *model.Report) bool { return r.Position == nil || r.State.Seat == nil })
	if len(survivors) == 0 {
		return model.Outcome{}, finish(c, model.CommandFailed, "no member that answers has readable data: run `etcd-manager restore-backup latest`")
	}
	lineage := p.Self.State.Known.Generation.Lineage()
	best := slices.MaxFunc(survivors, func(a, b *model.Report) int {
		return cmp.Or(
			cmp.Compare(slices.Index(lineage, a.State.Seat.Token), slices.Index(lineage, b.State.Seat.Token)),
			compareBool(a.State.Fault != model.FaultCorrupt, b.State.Fault != model.FaultCorrupt),
			a.Position.Compare(*b.Position),
		)
	})
	if !best.State.Seated() {
		return model.Outcome{}, finish(c, model.CommandFailed, "no member that answers has data of generation %s: run `etcd-manager restore-backup latest`", p.Token())
	}
	s := p.stage(c, best, model.Source{}, fmt.Sprintf("replaying a copy of %s, the best survivor", best.Name))
	if s == nil {
		s = p.spreadFor(c, best.Stage.Snapshot, promised)
	}
	if s != nil {
		return model.Outcome{}, s
	}
	return p.proposal(c, model.Generation{Origin: model.FromSurvivor, Source: string(best.Name), Snapshot: best.Stage.Snapshot}, promised)
}

// proposal completes a generation of which only the source is filled in.
func (p *planner) proposal(c *model.Command, g model.Generation, promised []*model.Report) (model.Outcome, *model.Step) {
	g.Token, g.Ancestors, g.Created = p.Nonce, p.Self.State.Known.Generation.Lineage(), p.Now
	if binary, ok := model.Resolve(p.Self.Binaries, p.spec.EtcdVersion); ok {
		g.EtcdVersion = cmp.Or(p.spec.EtcdVersion, binary.Actual)
	}
	if g.Snapshot != nil {
		g.EtcdVersion, g.StartAbove = g.Snapshot.EtcdVersion, p.startAbove(g.Snapshot)
	} else {
		g.PriorRevision = p.highestRevision()
	}
	voters := p.Roster().Voters
	able := slices.DeleteFunc(slices.Clone(promised), func(r *model.Report) bool { return !r.CanRun(g.EtcdVersion) })
	var chosen []*model.Report
	for len(chosen) < p.spec.MemberCount && len(able) > 0 {
		next := slices.MinFunc(able, func(a, b *model.Report) int {
			return cmp.Or(compareBool(slices.Contains(voters, b.Name), slices.Contains(voters, a.Name)), compareCrowding(chosen, a, b))
		})
		chosen, able = append(chosen, next), slices.DeleteFunc(able, func(r *model.Report) bool { return r == next })
		g.Founders = append(g.Founders, model.Founder{Name: next.Name, Disk: next.State.Disk, Address: next.Location.Address, PeerURLs: next.PeerURLs})
	}
	switch {
	case c != nil && len(chosen) == 0:
		return model.Outcome{}, finish(c, model.CommandFailed, "no member has etcd %s", g.EtcdVersion)
	case c != nil:
		g.Command = c.ID
	case len(chosen) < p.spec.MemberCount:
		own := p.Self.State.Vote
		return model.Outcome{}, p.askForPromises(model.RuleCreate, own.Promised, own.Terms)
	}
	return model.Outcome{Generation: &g}, nil
}

// highestRevision is the highest that any member or record knows of.
func (p *planner) highestRevision() (highest int64) {
	for _, g := range []*model.Generation{p.Self.State.Known.Generation, p.Store.Latest} {
		if g != nil {
			highest = max(highest, g.StartAbove, g.PriorRevision)
		}
	}
	for _, r := range p.Reports() {
		highest = max(highest, r.State.Revision)
	}
	return highest
}

// startAbove is a revision that no client of any earlier generation has seen.
func (p *planner) startAbove(s *model.Snapshot) int64 {
	highest, gap := max(s.Revision, s.HighestRevision, p.highestRevision()), time.Duration(0)
	if !s.Time.IsZero() {
		gap = max(p.Now.Sub(s.Time), 0)
	}
	return highest + revisionMargin*int64(1+gap/marginPeriod)
}

// compareCrowding puts first the member whose zone has the fewest of others.
func compareCrowding(others []*model.Report, a, b *model.Report) int {
	crowd := func(r *model.Report) (n int) {
		for _, o := range others {
			if r != nil && o != nil && o.Location.Zone == r.Location.Zone {
				n++
			}
		}
		return n
	}
	return cmp.Compare(crowd(a), crowd(b))
}

// compareBool puts false before true.
func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// after returns text behind a separator, or nothing if there is no text.
func after(separator, text string) string {
	if text == "" {
		return ""
	}
	return separator + text
}
