package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// Leave says whether one cluster can do without a machine.
type Leave struct {
	Cluster string `json:"cluster"`
	CanStop bool   `json:"canStop"`
	// Members are those of the cluster that would stop.
	Members []model.Name `json:"members"`
	Reason  string       `json:"reason"`
}

// CanStop judges each cluster without the machine that a name stands for: a member's
// name, or its machine's name, ID or address. No name means the node that answered.
// It fails if a name is known to match nothing.
func CanStop(answers []Answer, name string) ([]Leave, error) {
	var named []model.MemberStatus
	var known []string
	for _, a := range answers {
		for _, m := range a.Members {
			if isNamed(a, m, name) {
				named = append(named, m)
			}
			known = append(known, string(m.Name))
		}
	}
	blind := slices.ContainsFunc(answers, func(a Answer) bool { return len(a.Members) == 0 })
	if len(named) == 0 && !blind {
		return nil, fmt.Errorf("%.140q is neither a member nor a member's machine: the members are %s", name, strings.Join(slices.Compact(slices.Sorted(slices.Values(known))), ", "))
	}
	leaves := make([]Leave, len(answers))
	for i, a := range answers {
		leaves[i] = judgeLeave(a, name, named)
	}
	return leaves, nil
}

func isNamed(a Answer, m model.MemberStatus, name string) bool {
	if name == "" {
		return m.Name == a.ReportedBy
	}
	return name == string(m.Name) || strings.EqualFold(name, m.Machine) || name == m.MachineID || m.Address.IsValid() && name == m.Address.String()
}

func located(m model.MemberStatus) bool { return m.MachineID != "" || m.Address.IsValid() }

func sameMachine(a, b model.MemberStatus) bool {
	return a.MachineID != "" && a.MachineID == b.MachineID || a.Address.IsValid() && a.Address == b.Address
}

// rollPause is longer than the managers take between one member's restart and the next.
const rollPause = 30 * time.Second

// rolling reports whether the managers may be about to take another member out of service.
func rolling(a Answer) bool {
	rules := []model.Rule{model.RuleVersion, model.RuleTrust, model.RuleQuota, model.RuleDefrag, model.RuleNoSpace, model.RuleCommand}
	return slices.Contains(rules, a.Current.Rule) && a.Time.Sub(a.Current.Time) < rollPause || a.Current.Step == model.StepDefrag ||
		slices.ContainsFunc(a.Members, func(m model.MemberStatus) bool { return m.Busy != "" })
}

func judgeLeave(a Answer, name string, named []model.MemberStatus) Leave {
	l := Leave{Cluster: a.Cluster, Members: []model.Name{}}
	var voters, ready int
	var unready []model.Name
	for _, m := range a.Members {
		stops := isNamed(a, m, name) || slices.ContainsFunc(named, func(n model.MemberStatus) bool { return sameMachine(m, n) })
		if stops {
			l.Members = append(l.Members, m.Name)
		}
		// A learner may be promoted just before it stops.
		if m.Role.Votes() || stops && m.Role == model.RoleLearner {
			voters++
		}
		switch {
		case stops || !m.Role.Votes():
		case m.Healthy && m.Busy == "":
			ready++
		default:
			unready = append(unready, m.Name)
		}
	}
	without := model.JoinNames(l.Members)
	switch {
	case len(l.Members) > 0:
	case slices.ContainsFunc(named, located):
		without = "that machine, which has none of its members"
	default: // Any of the voters may be on that machine.
		ready, without = max(ready-1, 0), "a machine that is not known"
	}
	need := model.Quorum(voters)
	count := fmt.Sprintf("without %s, %d of %s would serve, and %d must", without, ready, text.Count(voters, "voter"), need)
	switch {
	case a.Stale || a.Verdict == model.Down:
		l.Reason = "no quorum is known: " + a.Summary
	case ready == need && len(unready) == 0 && rolling(a):
		l.Reason = count + ", but the managers are taking members out in turn: " + a.Current.Reason
	case ready >= need:
		l.CanStop, l.Reason = true, count
	case len(unready) > 0:
		l.Reason = fmt.Sprintf("%s: wait for %s, of which `etcd-manager status` says more", count, model.JoinNames(unready))
	default:
		l.Reason = count
	}
	l.Reason = a.locator.Complete(l.Reason)
	return l
}
