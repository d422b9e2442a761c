package operator

import (
	"fmt"
	"slices"
	"strings"

	"etcd-manager/cmd/etcd-manager/internal/status"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// Check refuses a command that the store already shows to be wrong, and warns of
// what it only suggests. One report of good health refuses nothing that founds a
// generation, since a cluster that has just died leaves exactly that: see AwaitSilence.
func (c *Cluster) Check(command model.Command) (warnings []string, err error) {
	for _, name := range slices.Concat(command.Lost, command.Members) {
		if err := name.Validate(); err != nil {
			return nil, err
		}
	}
	if command.Kind != model.CommandRestore { // Its backup shows that the store is a real one.
		if err := c.RequireCluster(); err != nil {
			return nil, err
		}
	}
	if err := c.checkKnown(command.Kind); err != nil {
		return nil, err
	}
	warnings = c.queueWarnings(command)
	if c.status == nil {
		return append(warnings, c.noStatus+", so the request was not checked against the cluster"), nil
	}
	if older := c.status.OlderVoters(); command.Kind == model.CommandKeep && len(older) > 0 {
		return nil, fmt.Errorf("the manager of %s is too old for --keep, or has not said, and would prune the backup: upgrade it, or save one with `etcd-manager export-backup latest snapshot.db`", model.JoinNames(older))
	}
	if !c.current() {
		warnings = append(warnings, c.lastReport()+" is out of date: the request waits up to a day for a manager")
	}
	if command.Kind.Founds() {
		more, err := c.checkFounding(command)
		return append(warnings, more...), err
	}
	if command.Kind == model.CommandCompact || command.Kind == model.CommandMoveLeader {
		return warnings, c.checkUpkeep(command)
	}
	for _, name := range command.Members {
		if err := c.checkRemoval(name); err != nil {
			return nil, err
		}
	}
	if c.current() && c.status.Verdict == model.Down {
		warnings = append(warnings, "the cluster is down, so the request waits until it serves")
	}
	return warnings, nil
}

// CheckBackup refuses a backup that the spec's etcd could not open.
func (c *Cluster) CheckBackup(name string, from model.Version) error {
	if want := c.Spec.EtcdVersion; !want.IsZero() && from.CompareMinor(want) > 0 {
		return fmt.Errorf("backup %s is from etcd %s, which is too new for the spec's %s: choose an older backup, or first run `etcd-manager configure-cluster --etcd-version %s`",
			name, from.Series(), want, c.installed(from))
	}
	return nil
}

// installed prefers a patch release that the members have, since a backup may name none.
func (c *Cluster) installed(v model.Version) model.Version {
	if c.status != nil {
		for _, m := range c.status.Members {
			if i := slices.IndexFunc(m.Binaries, func(b model.Binary) bool { return b.Actual.CompareMinor(v) == 0 }); i >= 0 {
				return m.Binaries[i].Actual
			}
		}
	}
	return v
}

func (c *Cluster) queueWarnings(command model.Command) (warnings []string) {
	if !command.Kind.Founds() {
		return nil
	}
	for _, q := range c.Commands {
		if q.Kind.Founds() && c.live(q) && !sameRequest(q, command) {
			warnings = append(warnings, fmt.Sprintf("%s is queued ahead, and runs instead of this one unless too few members take part: `etcd-manager delete-command %s` withdraws it", q.Kind, q.ID))
		}
	}
	if c.SpecMissing && (c.status == nil || c.status.Spec.MemberCount == 0) {
		warnings = append(warnings, "the store has no spec: unless the daemons have one, the request waits for one, such as `etcd-manager configure-cluster --member-count 3` writes")
	}
	return warnings
}

func (c *Cluster) checkFounding(command model.Command) (warnings []string, err error) {
	for _, name := range command.Lost {
		switch m, _ := c.member(name); {
		case !c.heardOf(name) && c.current() && c.status.Generation != "" && (c.status.Verdict != model.Down || c.status.Expected != nil):
			return nil, c.unknownMember(name)
		case !c.heardOf(name):
			warnings = append(warnings, fmt.Sprintf("%s does not name %s: check the spelling", c.lastReport(), name))
		case m.Answers && m.HasData:
			warnings = append(warnings, fmt.Sprintf("%s answered and held data in %s: the request fails if it still does", name, c.lastReport()))
		}
	}
	return warnings, c.checkProtocol(command)
}

func (c *Cluster) checkRemoval(name model.Name) error {
	m, known := c.member(name)
	switch {
	case !known:
		return c.unknownMember(name)
	case !c.current():
		return nil
	case m.Role == model.RoleSpare:
		return fmt.Errorf("%s is a spare and not in the cluster, so there is nothing to replace", name)
	case c.status.Verdict == model.Down:
		return fmt.Errorf("the cluster had no quorum in %s, so it cannot replace %s: `etcd-manager status` names the command that mends it", c.lastReport(), name)
	}
	staying, healthy := 0, 0
	for _, other := range c.status.Members {
		if other.Role.Votes() && other.Name != name {
			staying++
			if other.Healthy {
				healthy++
			}
		}
	}
	switch {
	case staying == 0:
		return fmt.Errorf("replacing %s would cost quorum, since it is the only voter: first grow the cluster with `etcd-manager configure-cluster --member-count 3`", name)
	case healthy < model.Quorum(staying):
		return fmt.Errorf("replacing %s would cost quorum: %d of the %s showed as healthy in %s, and %d must be; mend those first",
			name, healthy, text.Count(staying, "other voter"), c.lastReport(), model.Quorum(staying))
	}
	return nil
}

func (c *Cluster) member(name model.Name) (model.MemberStatus, bool) {
	i := slices.IndexFunc(c.status.Members, func(m model.MemberStatus) bool { return m.Name == name })
	if i < 0 {
		return model.MemberStatus{}, false
	}
	return c.status.Members[i], true
}

// heardOf also looks at whom the coordinator expects, which may be a member that only
// the cloud knows.
func (c *Cluster) heardOf(name model.Name) bool {
	_, listed := c.member(name)
	return listed || slices.Contains(c.status.Roster.Voters, name) || slices.Contains(c.status.Expected, name)
}

func (c *Cluster) unknownMember(name model.Name) error {
	var names []string
	for _, m := range c.status.Members {
		names = append(names, string(m.Name))
	}
	return fmt.Errorf("%s is not a member: those in %s are %s", name, c.lastReport(), strings.Join(names, ", "))
}

// checkProtocol refuses what an older manager would misread, while one may carry it out.
func (c *Cluster) checkProtocol(command model.Command) error {
	var voters, answering []model.Name
	for _, m := range c.status.Members {
		if m.Protocol >= model.ProtocolSecondRelease || slices.Contains(command.Lost, m.Name) {
			continue
		}
		if m.Role.Votes() {
			voters = append(voters, m.Name)
		}
		if m.Answers {
			answering = append(answering, m.Name)
		}
	}
	switch survivor := c.held(command.Lost); {
	case command.LostAll && len(answering) > 0 && c.current() && c.status.Verdict == model.Down:
		return fmt.Errorf("the manager of %s is too old for --lost-all: upgrade it, or name each member with --lost", model.JoinNames(answering))
	case !command.Restore.Until.IsZero() && !command.LostAll && len(voters) > 0:
		return fmt.Errorf("the change log is encrypted, and the manager of %s is too old to resolve --to-time itself, or has not said: give --backup-identity-file, or use --to-revision", model.JoinNames(voters))
	case command.Kind == model.CommandRecover && !command.SurvivorOnly && len(answering) > 0 && c.status.Verdict == model.Down && survivor > 0 && c.stored.To > survivor:
		return fmt.Errorf("only the store holds %s, and the manager of %s is too old to replay them: upgrade it, or run `etcd-manager restore-backup latest%s`; --survivor-only gives them up",
			revisions(survivor, c.stored.To), model.JoinNames(answering), lostFlags(command.Lost))
	}
	return nil
}

func lostFlags(lost []model.Name) (flags string) {
	for _, name := range lost {
		flags += " --lost " + string(name)
	}
	return flags
}

// CheckOwner refuses a change to the store of another cluster than Name. A store that
// names no owner goes by its last report; if that cluster is gone, a restore may take it over.
func (c *Cluster) CheckOwner(restoring bool) error {
	owner := c.Owner
	if owner == "" && c.status != nil && c.status.Generation != "" {
		gone := c.status.Verdict == model.Down || status.NewAnswer(*c.status, status.FromStore, c.now).Stale
		if !restoring || !gone {
			owner = c.status.Cluster
		}
	}
	if c.Name == "" || owner == "" || owner == c.Name {
		return nil
	}
	return fmt.Errorf("%s is the store of cluster %s, not of %s, so nothing was changed: give %[3]s a --backup-store of its own", c.location, owner, c.Name)
}
