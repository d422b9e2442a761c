package plan

import (
	"cmp"
	"fmt"
	"slices"

	"etcd-manager/internal/model"
)

// Summarize gives the account of the cluster that an observation supports.
func Summarize(o *Observation) model.Status {
	p := newPlanner(o)
	s := model.Status{
		Time: o.Now, ReportedBy: o.Self.Name, Protocol: o.Self.Protocol, Generation: o.Token(), Spec: p.spec, Roster: o.Roster(),
		Paused: o.Store.Paused, Members: p.memberRows(), Current: o.Self.Current, Warnings: p.warnings(),
	}
	if r := p.Report(p.coordinator()); r != nil && (s.Current.Rule == model.RuleFollow || p.cluster == nil) && r.Current.Rule != "" {
		s.Current = r.Current
	}
	for _, r := range o.Reports() {
		if r.Backups != nil {
			s.Backup = *r.Backups
		}
	}
	if p.cluster == nil {
		s.Expected = model.Union(o.Electorate(nil).Terms.Members, o.NeverManaged(nil))
		switch {
		case s.Generation == "":
			return s.AsDown(model.FlawNotCreated, "not created yet")
		case etcdRefuses(p) != nil:
			return s.AsDegraded(model.FlawEtcdRefuses, "etcd refuses its manager, so nothing is backed up or mended")
		case quorumElsewhere(p) != nil && p.quorumReports():
			return s.AsDown(model.FlawCutOff, "this node is cut off from the quorum")
		}
		return s.AsDown(model.FlawNoQuorum, "no quorum")
	}
	s.ClusterID, s.Alarms, s.Space = p.cluster.Witness.Etcd.ClusterID, p.cluster.Witness.Etcd.Alarms, p.space()
	healthy := len(p.leaderLast())
	s.Verdict, s.Summary = model.Healthy, fmt.Sprintf("%d of %d voters are healthy", healthy, max(len(p.cluster.Voters), p.spec.MemberCount))
	p.findFlaws(&s)
	return s
}

func (p *planner) warnings() (all []string) {
	add := func(w string) {
		if w != "" && !slices.Contains(all, w) {
			all = append(all, w)
		}
	}
	if conflict := p.StoreConflict(); conflict != "" {
		add(conflict + ", so nothing is backed up and no command runs: give this cluster its own --backup-store")
	}
	add(after("the store cannot be read: ", p.Store.Error))
	add(after("the spec cannot be read, so the last good one holds: ", p.Store.SpecError))
	add(p.spec.Warning())
	add(p.crowdingWarning())
	for _, w := range p.Store.Warnings {
		add(w)
	}
	for _, r := range p.Reports() {
		if !r.State.Known.Generation.Related(p.Self.State.Known.Generation) {
			add(fmt.Sprintf("%s holds the data of another cluster, whose etcd token is %s and not %s: check its volume's tags", r.Name, r.State.Known.Token(), p.Token()))
		}
		add(after(string(r.Name)+": ", r.Process.Refusal))
		add(p.slowDiskWarning(r))
		for _, w := range r.Warnings {
			add(string(r.Name) + ": " + w)
		}
		if r.Backups != nil {
			for _, w := range r.Backups.Warnings() {
				add(string(r.Name) + ": " + w)
			}
		}
	}
	return all
}

func (p *planner) memberRows() []model.MemberStatus {
	rows := map[model.Name]model.MemberStatus{}
	for _, r := range p.Reports() {
		rows[r.Name] = p.reportedRow(r)
	}
	place := func(name model.Name, role model.Role, change func(*model.MemberStatus)) {
		row, answers := rows[name]
		row.Role = role
		if !answers {
			row.Name, row.Problem = name, "its manager does not answer"
		} else {
			row.Problem = problemOf(p.Report(name))
		}
		row.Healthy = false
		change(&row)
		rows[name] = row
	}
	if p.cluster == nil {
		for _, name := range p.Roster().Voters {
			place(name, model.RoleVoter, func(*model.MemberStatus) {})
		}
	} else {
		for _, m := range p.cluster.Members() {
			place(m.Called(), p.roleOf(m), func(row *model.MemberStatus) {
				row.ID, row.Healthy = m.ID, m.Healthy
				if m.Healthy {
					row.Problem = ""
				}
			})
		}
	}
	all := make([]model.MemberStatus, 0, len(rows))
	for _, row := range rows {
		all = append(all, row)
	}
	slices.SortFunc(all, func(a, b model.MemberStatus) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

func (p *planner) roleOf(m Member) model.Role {
	switch {
	case m.Learner:
		return model.RoleLearner
	case p.leads(m):
		return model.RoleLeader
	}
	return model.RoleVoter
}

// reportedRow describes a member that answers, as if it were a spare.
func (p *planner) reportedRow(r *model.Report) model.MemberStatus {
	row := model.MemberStatus{
		Name: r.Name, Location: r.Location, Role: model.RoleSpare, Answers: true, Healthy: r.Blank(), HasData: r.HasData,
		Binaries: r.Binaries, Revision: r.State.Revision, CertExpiry: r.CertExpiry, Protocol: r.Protocol,
		Busy: r.Busy, Quota: r.Quota, FreeBytes: r.FreeBytes, SyncSeconds: r.Latency.Sync.Seconds(), PeerSeconds: r.Latency.Peer.Seconds(), SlowDisk: p.slowDisk(r),
	}
	if !r.Blank() {
		row.Problem = problemOf(r)
	}
	if r.State.Membership != nil {
		row.Version = versionOf(r)
	}
	if e := r.Etcd; e != nil {
		row.ID, row.Revision, row.DBSize = e.ID, e.Revision, e.DBSize
		if p.cluster != nil {
			row.Lag = max(p.cluster.Witness.Etcd.Committed, e.Applied) - e.Applied
		}
	}
	return row
}

// problemOf says why a member that answers does not serve.
func problemOf(r *model.Report) string {
	switch state := r.State; {
	case state.Held():
		return "stopped until the members have agreed on the data to start from"
	case state.Founding():
		return "putting the new data in place"
	case state.Fault != "":
		return fmt.Sprintf("its data is unusable (%s)%s", state.Fault, after(": ", r.Process.Error))
	case r.Blank():
		return "its disk is blank" + after("; etcd last failed with: ", r.Process.Error)
	case !state.IsMember():
		return "its data is from before the last restore, recovery or reset"
	case r.Busy != "":
		return model.BusyWith("it", r.Busy)
	case r.Process.Refusal != "":
		return "its etcd refuses the manager: " + r.Process.Refusal
	case r.Etcd != nil:
		return "its etcd is not part of a quorum"
	case r.Process.Damaged:
		return "its data is damaged" + after(": ", r.Process.Error)
	case r.Process.Working != "":
		return "its etcd is busy: " + r.Process.Working
	case r.Process.Error != "":
		return "etcd failed: " + r.Process.Error
	case r.Process.Answered:
		return "its etcd does not answer" + after(": ", r.Process.ProbeError)
	}
	return "its etcd is starting, or waits for a quorum"
}
