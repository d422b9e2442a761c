package plan

import (
	"cmp"
	"slices"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// commandPatience is how long a command waits for a voter that it needs.
const commandPatience = 30 * time.Second

// commands returns the queued commands that match, if the store is ours to obey.
func (p *planner) commands(match func(model.Command) bool) []model.Command {
	if !p.StoreUsable() {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(p.Store.Commands), func(c model.Command) bool { return !c.IsFor(p.Policy.Cluster) || !match(c) })
}

// admit ends a command that must not run, and else marks it as begun. It returns
// nil for a command that is under way.
func (p *planner) admit(c *model.Command) *Step {
	g := p.Self.State.Known.Generation
	switch {
	case c.Result.Done():
		return finish(c, c.Result.State, "%s", c.Result.Message)
	case c.Generation != "" && c.Generation != p.Token(), c.Generation == "" && g != nil && g.Created.After(c.Created) && (c.Kind.Founds() || g.Command != ""):
		return finish(c, model.CommandFailed, "it was meant for the cluster before its last restore, recovery or reset: repeat it if it is still wanted")
	case c.Result != nil:
		return nil
	case p.overdue(c):
		return finish(c, model.CommandFailed, "it expired after a day")
	}
	result := model.CommandResult{State: model.CommandRunning, Message: "begun"}
	if c.Kind == model.CommandReplaceMember && len(c.Members) == 1 {
		m, _ := p.cluster.Named(c.Members[0])
		result.Target = m.ID
	}
	if c.Kind == model.CommandCompact {
		result.Revision = p.Self.Etcd.Revision
	}
	return serving(c, step(ReportResult{result}, ruleOf(c.Kind), "beginning %s", c.Kind))
}

// overdue reports whether a command is too old to start.
func (p *planner) overdue(c *model.Command) bool {
	return !c.Upstream && p.Now.Sub(c.Created) > model.CommandLifetime
}

// runCommand serves the commands that keep the generation, oldest first. One
// that has to wait lets later ones of another kind pass.
func runCommand(p *planner) *Step {
	var rules []rule
	var kinds []model.CommandKind
	for _, c := range p.commands(func(c model.Command) bool { return !c.Kind.Founds() }) {
		if !slices.Contains(kinds, c.Kind) {
			kinds = append(kinds, c.Kind)
			rules = append(rules, func(p *planner) *Step { return serving(&c, p.serve(&c)) })
		}
	}
	return p.first(rules...)
}

func (p *planner) serve(c *model.Command) *Step {
	if s := p.admit(c); s != nil {
		return s
	}
	switch c.Kind {
	case model.CommandBackup:
		if job := p.Self.Backup; job.ID == model.JobID(c.ID) && job.Error != "" {
			return finish(c, model.CommandFailed, "%s", job.Error)
		}
		return cmp.Or(p.backUp(model.RuleCommand, model.JobID(c.ID), "taking a backup"),
			finish(c, model.CommandSucceeded, "took backup %s", p.Self.Backup.Backup))
	case model.CommandKeep:
		return p.keepBackup(c)
	case model.CommandRestoreObjects, model.CommandFlush:
		return p.serveBesideLoop(c)
	case model.CommandDefrag:
		return p.defragmentAll(c)
	case model.CommandCompact:
		return p.compactOnRequest(c)
	case model.CommandMoveLeader:
		return p.moveLeaderOnRequest(c)
	case model.CommandReplaceMember:
		return p.replaceMember(c)
	case model.CommandRemoveMembers:
		return p.removeMembers(c)
	}
	return finish(c, model.CommandFailed, "this release does not know the command %q: upgrade the daemons", c.Kind)
}

// keepBackup refuses while a manager votes whose retention knows of no kept backups.
func (p *planner) keepBackup(c *model.Command) *Step {
	id := model.JobID(c.ID)
	switch job, older := p.Self.Backup, model.Union(p.olderVoters(), p.OutsideVoters(p.cluster)); {
	case job.Succeeded(id):
		return finish(c, model.CommandSucceeded, "took backup %s, and keeps it as %s", job.Backup, c.Keep)
	case job.ID == id && job.Error != "":
		return finish(c, model.CommandFailed, "%s", job.Error)
	case job.Running():
		return waitStep(model.RuleCommand, "taking a backup")
	case len(older) > 0:
		return finish(c, model.CommandFailed, "the manager of %s is kOps' own or too old for --keep, and would prune the backup: upgrade it", model.JoinNames(older))
	}
	return step(Backup{Job: id, Keep: c.Keep}, model.RuleCommand, "taking a backup")
}

func (p *planner) replaceMember(c *model.Command) *Step {
	if c.Result.Target == 0 {
		return finish(c, model.CommandFailed, "%s is not a member; the members are %s", model.JoinNames(c.Members), model.JoinNames(p.cluster.Witness.Etcd.VoterNames()))
	}
	name := c.Members[0]
	if m, found := p.cluster.WithID(c.Result.Target); found {
		return p.removeOnRequest(c, m)
	}
	switch {
	case len(p.cluster.Voters) >= p.spec.MemberCount:
		return finish(c, model.CommandSucceeded, "%s was replaced", name)
	case p.Store.Paused:
		return finish(c, model.CommandSucceeded, "%s was removed; its place is filled after `etcd-manager resume`", name)
	case len(p.cluster.Learners) == 0 && len(p.spares()) == 0 && p.Report(name) == nil:
		return finish(c, model.CommandSucceeded, "%s was removed; the next blank member takes its place", name)
	}
	return nil
}

func (p *planner) removeMembers(c *model.Command) *Step {
	spec := model.Spec{MemberCount: c.MemberCount, EtcdVersion: p.spec.EtcdVersion}
	if err := spec.Validate(); err != nil {
		return finish(c, model.CommandFailed, "%v", err)
	}
	if !p.SpecFresh() {
		return p.lacksSpec(model.RuleCommand)
	}
	victims := slices.DeleteFunc(p.cluster.Members(), func(m Member) bool { return !slices.Contains(c.Members, m.Called()) })
	if len(victims) > 0 {
		return p.removeOnRequest(c, slices.MinFunc(victims, p.ailingFirstLeaderLast))
	}
	if p.spec != spec && !p.Policy.Static {
		return step(WriteSpec{Spec: spec, Replace: true}, model.RuleCommand, "setting the spec to %s", text.Count(spec.MemberCount, "member"))
	}
	return finish(c, model.CommandSucceeded, "removed %s", model.JoinNames(c.Members))
}

// removeOnRequest takes out a member that a command names, unless too few of the
// voters that stay are healthy. One that looks ill may only be restarting, so the
// command fails only once that has lasted.
func (p *planner) removeOnRequest(c *model.Command, m Member) *Step {
	var healthy []Member
	var ailing []model.Name
	passing := 0
	for _, v := range p.cluster.Voters {
		switch {
		case slices.Contains(c.Members, v.Called()):
		case v.Healthy:
			healthy = append(healthy, v)
		default:
			ailing = append(ailing, v.Called())
			if p.Ailing[v.ID] < commandPatience {
				passing++
			}
		}
	}
	switch quorum := model.Quorum(len(healthy) + len(ailing)); {
	case len(healthy)+len(ailing) == 0:
		return finish(c, model.CommandFailed, "removing %s would cost quorum, since no voter would remain", model.JoinNames(c.Members))
	case len(healthy)+passing < quorum:
		return finish(c, model.CommandFailed, "removing %s would cost quorum: mend %s first", model.JoinNames(c.Members), model.JoinNames(ailing))
	case len(healthy) < quorum:
		return waitStep(model.RuleCommand, "%s waits up to %s for %s to be healthy", c.Kind, commandPatience, model.JoinNames(ailing))
	}
	if p.leads(m) {
		return step(MoveLeader{Member: healthy[0].ID}, model.RuleCommand, "handing leadership to %s before %s is removed", healthy[0].Called(), m.Called())
	}
	return step(Remove{Member: m.ID, Repair: true}, model.RuleCommand, "removing %s, as %s asks", m.Called(), c.Kind)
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
