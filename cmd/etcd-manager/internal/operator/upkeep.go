package operator

import (
	"fmt"
	"slices"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// advisedQuota is the most that etcd's makers advise.
const advisedQuota = 8 << 30

// QuotaPlan is what would follow from a quota.
type QuotaPlan struct {
	// Restarts names the voters that run with another, the leader last.
	Restarts []model.Name
	Warnings []string
}

// PlanQuota checks a quota against the last report, and writes nothing.
func (c *Cluster) PlanQuota(bytes int64) (p QuotaPlan, err error) {
	warn := func(format string, args ...any) { p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...)) }
	if bytes > advisedQuota {
		warn("etcd advises at most 8 GiB: a larger database takes longer to start, defragment and restore")
	}
	if c.Paused {
		warn("the cluster is paused, so it takes the quota only after `etcd-manager resume`")
	}
	if c.status == nil {
		warn("%s, so the quota was not checked against the cluster", c.noStatus)
		return p, nil
	}
	if err := plan.CheckQuota(*c.status, bytes); err != nil {
		return QuotaPlan{}, fmt.Errorf("%w; that goes by %s, and nothing was changed", err, c.lastReport())
	}
	if !c.current() {
		warn("%s is out of date, and the check rests on it", c.lastReport())
	}
	if live := c.status.Space.Live; live >= bytes/100*plan.CrowdedAbove {
		warn("the %s of live data take over %d%% of that quota, so the cluster will be degraded", text.Size(live), plan.CrowdedAbove)
	}
	for _, role := range []model.Role{model.RoleVoter, model.RoleLeader} {
		for _, m := range c.status.Members {
			if m.Role == role && m.Quota != bytes {
				p.Restarts = append(p.Restarts, m.Name)
			}
		}
	}
	if voters := c.voters(); len(p.Restarts) > 0 && len(voters) < 3 {
		warn("with %s, each restart is a short outage", text.Count(len(voters), "voter"))
	}
	return p, nil
}

func (c *Cluster) voters() []model.MemberStatus {
	return slices.DeleteFunc(slices.Clone(c.status.Members), func(m model.MemberStatus) bool { return !m.Role.Votes() })
}

// checkUpkeep refuses a compact or a move-leader that the last report, which must exist, rules out.
func (c *Cluster) checkUpkeep(command model.Command) error {
	for _, name := range command.Members {
		if _, known := c.member(name); !known {
			return c.unknownMember(name)
		}
	}
	switch older := c.status.OlderVoters(); {
	case !c.current():
		return nil
	case c.status.Verdict == model.Down:
		return fmt.Errorf("the cluster had no quorum in %s, so %s cannot run: `etcd-manager status` names the command that mends it", c.lastReport(), command.Kind)
	case len(older) > 0 && slices.ContainsFunc(c.voters(), func(m model.MemberStatus) bool { return m.Answers && slices.Contains(older, m.Name) }):
		return fmt.Errorf("the manager of %s is too old to know %s, or has not said: upgrade it first", model.JoinNames(older), command.Kind)
	case command.Kind == model.CommandMoveLeader && len(c.voters()) == 1:
		return fmt.Errorf("%s is the only voter, so nobody else can lead", c.voters()[0].Name)
	}
	for _, name := range command.Members {
		if m, _ := c.member(name); !m.Role.Votes() {
			return fmt.Errorf("%s is a %s, and only a voter can lead", name, m.Role)
		}
	}
	return nil
}
