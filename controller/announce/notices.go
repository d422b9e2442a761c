package announce

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

// Bad news is told soon. Good news waits the longer, the more often it has been wrong of
// late, so a cluster that flaps is called unwell and stays so.
const (
	downAfter     = 10 * time.Second
	degradedAfter = 15 * time.Second
	// uncreatedAfter allows for the machines of a new cluster to start one by one.
	uncreatedAfter = 10 * time.Minute
	firstCalm      = 10 * time.Second
	longestCalm    = 30 * time.Minute
	// forgiveAfter ends a spell of flapping, and forgetAfter a trouble that was too short to tell.
	forgiveAfter = time.Hour
	forgetAfter  = time.Minute
	// longestRound keeps a step that took long from counting as time in a verdict.
	longestRound = 5 * time.Second

	// A repair is told again only after it has rested for repairQuiet. At most maxRepairs
	// are told in that time, besides those that a request began.
	repairQuiet = time.Hour
	maxRepairs  = 6
)

// NoticeKind says what a notice is about.
type NoticeKind string

// The kinds of notice.
const (
	NoticeVerdict NoticeKind = "verdict"
	NoticeRepair  NoticeKind = "repair"
)

// Notice is the typed part of what --notify-url gets.
type Notice struct {
	// ID is the same when a notice is sent again.
	ID       string        `json:"id"`
	Kind     NoticeKind    `json:"kind"`
	Time     time.Time     `json:"time"`
	Cluster  string        `json:"cluster"`
	Member   model.Name    `json:"member"`
	Host     string        `json:"host,omitempty"`
	Verdict  model.Verdict `json:"verdict"`
	Previous model.Verdict `json:"previousVerdict,omitempty"`
	Summary  string        `json:"summary"`
	Causes   []model.Flaw  `json:"causes,omitempty"`
	// Reason is what the managers are doing or waiting for, and may name a command.
	Reason  string          `json:"reason,omitempty"`
	Step    model.StepKind  `json:"step,omitempty"`
	Rule    model.Rule      `json:"rule,omitempty"`
	Request model.CommandID `json:"request,omitempty"`
	By      model.Asker     `json:"by,omitzero"`

	serial uint64
}

// Sentence says it all in one line, which holds outside text as it came.
func (n Notice) Sentence() string {
	from := fmt.Sprintf(" (seen from %s)", cmp.Or(n.Host, string(n.Member)))
	if n.Kind == NoticeRepair {
		asked := ""
		if who := n.By.String(); who != "" {
			asked = ", as asked by " + who
		}
		return fmt.Sprintf("etcd cluster %s is being repaired%s: %s%s", n.Cluster, asked, n.Reason, from)
	}
	sentence := fmt.Sprintf("etcd cluster %s is %s", n.Cluster, n.Verdict)
	if n.Previous != "" {
		sentence += fmt.Sprintf(", and was %s", n.Previous)
	}
	sentence += ": " + n.Summary + from
	if n.Verdict != model.Healthy {
		sentence += ". Run `etcd-manager status` on a node."
	}
	return sentence
}

// rank counts no verdict as healthy.
func rank(v model.Verdict) int {
	switch v {
	case model.Down:
		return 2
	case model.Degraded:
		return 1
	}
	return 0
}

// trouble times the bad verdicts. Its arrays go by rank, and a rank includes those above it.
type trouble struct {
	at   time.Time
	rank int
	// untold is the time spent at a rank of which nobody was told, and last when it was last seen.
	untold [3]time.Duration
	last   [3]time.Time
}

func (t *trouble) note(now time.Time, verdict, told model.Verdict) {
	for r := 1; r < len(t.last); r++ {
		if t.rank >= r {
			t.untold[r] += min(now.Sub(t.at), longestRound)
		}
		if rank(told) >= r || t.rank < r && now.Sub(t.last[r]) >= forgetAfter {
			t.untold[r] = 0
		}
		if rank(verdict) >= r || t.at.IsZero() {
			t.last[r] = now
		}
	}
	t.at, t.rank = now, rank(verdict)
}

func (a *Announcer) verdictNotice() []Notice {
	s, told := a.last.Status, a.told.Notified
	next := model.Notified{Time: s.Time, Verdict: s.Verdict, Previous: told.Verdict, Recoveries: told.Recoveries}
	switch now := rank(s.Verdict); {
	case s.Verdict == told.Verdict:
		if !a.orphaned() {
			return nil
		}
		next = told
	case now > rank(told.Verdict):
		patience := [...]time.Duration{0, degradedAfter, downAfter}[now]
		if s.Generation == "" && told.Verdict == "" {
			patience = uncreatedAfter
		}
		if a.trouble.untold[now] < patience {
			return nil
		}
		if s.Time.Sub(told.Time) >= forgiveAfter {
			next.Recoveries = 0
		}
	default:
		if s.Time.Sub(a.trouble.last[now+1]) < min(firstCalm<<(2*min(max(told.Recoveries, 0), 4)), longestCalm) {
			return nil
		}
		if told.Verdict != "" {
			next.Recoveries++
		}
	}
	next.Serial, next.By, next.Pending = told.Serial+1, s.ReportedBy, true
	a.told.Notified, a.sent = next, next.Serial
	n := a.notice(NoticeVerdict, next.Time)
	n.Previous, n.serial = next.Previous, next.Serial
	if s.Verdict != model.Healthy {
		n.Reason, n.Rule = s.Current.Reason, s.Current.Rule
	}
	return []Notice{n}
}

// orphaned reports whether the last notice has not arrived, and its sender is gone.
func (a *Announcer) orphaned() bool {
	told := a.told.Notified
	_, answers := a.last.Peers[told.By]
	return told.Pending && told.Serial != a.sent && !answers
}

// Current reports whether a notice that waits may still be sent. Once another manager
// has told a verdict, an older one would arrive out of order.
func (a *Announcer) Current(n Notice) bool {
	return n.Kind != NoticeVerdict || a.told.Notified.By == n.Member
}

// Ended hears that a notice has arrived, or was given up.
func (a *Announcer) Ended(n Notice) {
	if told := &a.told.Notified; n.Kind == NoticeVerdict && told.Serial == n.serial && told.By == n.Member {
		told.Pending = false
	}
}

func (a *Announcer) notice(kind NoticeKind, at time.Time) Notice {
	s := a.last.Status
	n := Notice{
		ID: fmt.Sprintf("%s-%s-%d", s.Cluster, kind, at.UnixMicro()), Kind: kind, Time: at.UTC(), Cluster: s.Cluster, Member: s.ReportedBy,
		Verdict: s.Verdict, Summary: explain(s), Causes: slices.Clone(s.Flaws),
	}
	for _, m := range s.Members {
		if m.Name == s.ReportedBy {
			n.Host = m.Machine
		}
	}
	return n
}

// repairOf names the repair that a step belongs to, and is empty for upkeep. A replacement
// is told by its removal, whichever of its steps came first.
func repairOf(step plan.Step, self model.Name) string {
	removal, removes := step.Action.(plan.Remove)
	switch c := step.Command; {
	case step.Kind() == model.StepReport:
		return ""
	case c != nil && (c.Kind.Founds() || c.Kind == model.CommandReplaceMember):
		return string(c.ID)
	}
	switch step.Rule {
	case model.RuleReplace, model.RuleLearner:
		if removes {
			return "remove " + removal.Member.String()
		}
	case model.RuleHung:
		return fmt.Sprint(step.Rule, " ", self)
	case model.RuleCorrupt, model.RuleNoSpace, model.RuleAddress, model.RuleSlowDisk:
		return string(step.Rule)
	}
	return ""
}

func (a *Announcer) repairNotice(now time.Time, step plan.Step) []Notice {
	repair := repairOf(step, a.last.Status.ReportedBy)
	_, told := a.told.Repairs[repair]
	if repair == "" || !told && step.Command == nil && len(a.told.Repairs) >= maxRepairs {
		return nil
	}
	a.noteRepair(repair, now)
	if told {
		return nil
	}
	n := a.notice(NoticeRepair, now)
	n.Reason, n.Step, n.Rule = step.Reason, step.Kind(), step.Rule
	if c := step.Command; c != nil {
		n.Request, n.By = c.ID, c.By
	}
	return []Notice{n}
}

func (a *Announcer) noteRepair(repair string, at time.Time) {
	repairs := map[string]time.Time{}
	maps.Copy(repairs, a.told.Repairs)
	repairs[repair] = at
	a.told.Repairs = repairs
}
