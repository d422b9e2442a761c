package catalog

import (
	"slices"
	"testing"
	"time"

	"etcd-manager/internal/model"
)

func noon() time.Time { return time.Date(2026, 6, 10, 12, 0, 0, 0, time.UTC) }

func dated(hours int, token model.Token, revision int64) Snapshot {
	at := noon().Add(time.Duration(hours) * time.Hour)
	return Snapshot{Name: NewName(at), Time: at, Order: at, Token: token, Revision: revision}
}

func catalogOf(last *model.Generation, snapshots []Snapshot, segments ...Segment) *Catalog {
	var keys, log []string
	for _, s := range snapshots {
		keys = append(keys, s.DataKey(), s.MetaKey(), s.FactsKey(), s.OrderKey())
	}
	for _, s := range segments {
		log = append(log, s.Key())
	}
	c := New(listing(keys), listing(log))
	c.Arrange(last)
	return c
}

func TestNoClockChangesLatestOrPrunesIt(t *testing.T) {
	const years = 3 * 365 * 24
	lineage := &model.Generation{Token: "b", Ancestors: []model.Token{"a"}}
	written := func(s Snapshot, after ...Snapshot) []Snapshot {
		s.Order = catalogOf(nil, after).OrderAfter(s.Time)
		return append(after, s)
	}
	for name, c := range map[string]struct {
		last      *model.Generation
		snapshots []Snapshot // The last is the latest.
	}{
		"an ancestor's is ahead":            {lineage, []Snapshot{dated(24, "a", 9), dated(0, "b", 1e9)}},
		"a reset's is behind":               {lineage, []Snapshot{dated(0, "a", 9), dated(-years, "b", 1)}},
		"the newest is behind kOps' last":   {lineage, []Snapshot{dated(-2, "", 0), dated(-1, "b", 5), dated(-years, "b", 6)}},
		"a history that was left is ahead":  {nil, []Snapshot{dated(24, "a", 9), dated(0, "a.1", 5)}},
		"the records are lost":              {nil, written(dated(0, "b", 1), dated(24, "a", 9))},
		"an import's is behind":             {lineage, written(dated(-years, "", 3), dated(0, "b", 9))},
		"an import's was ahead":             {lineage, written(dated(0, "b", 9), dated(24, "", 3))},
		"kOps' was ahead, and was restored": {&model.Generation{Token: "b", Origin: model.FromBackup, Source: dated(24, "", 0).Name}, []Snapshot{dated(24, "", 0), dated(0, "b", 9)}},
		"kOps has taken over again":         {lineage, []Snapshot{dated(0, "b", 9), dated(1, "", 0)}},
		"another manager had the proof":     {nil, []Snapshot{dated(1, "a.01", 7), dated(0, "a", 9)}},
	} {
		catalog, want := catalogOf(c.last, c.snapshots), c.snapshots[len(c.snapshots)-1].Name
		if latest, _ := catalog.Latest(); latest.Name != want {
			t.Errorf("%s: the latest is %s, want %s", name, latest.Name, want)
		}
		if plan := catalog.Retain(Policy{}, noon().AddDate(9, 0, 0)); plan.Keep[want] != Newest {
			t.Errorf("%s: retention keeps %v", name, plan.Keep)
		}
	}
}

func TestABackupDatedByASlowClockIsNotPrunedEarly(t *testing.T) {
	slow := dated(-30*24, "a", 6)
	c, policy := catalogOf(nil, []Snapshot{dated(-1, "a", 5), slow, dated(0, "a", 7)}), Policy{Hourly: 24 * time.Hour}
	if plan := c.Retain(policy, noon()); len(plan.Snapshots) > 0 {
		t.Errorf("it removes %+v", plan.Snapshots)
	}
	if plan := c.Retain(policy, noon().Add(25*time.Hour)); plan.Keep[slow.Name] != "" {
		t.Errorf("it stays for ever, as %s", plan.Keep[slow.Name])
	}
}

func TestTheEndOfAHistoryThatWasLeftOutlivesTheLog(t *testing.T) {
	policy := Policy{Log: 24 * time.Hour, Hourly: 7 * 24 * time.Hour, Daily: 100 * 24 * time.Hour}
	for next, days := range map[model.Token]int{"a.1": 100, "a.01": 7} {
		end := dated(-1, "a", 7)
		c := catalogOf(nil, []Snapshot{dated(-2, "a", 5), end, dated(0, next, 9)}, Segment{Token: "a", First: 8, Last: 9, FirstTime: end.Time, LastTime: end.Time})
		for day, stays := range map[int]bool{days - 1: true, days + 1: false} {
			plan := c.Retain(policy, noon().AddDate(0, 0, day))
			if gone := slices.ContainsFunc(plan.Snapshots, func(s Snapshot) bool { return s.Name == end.Name }); gone == stays || (len(plan.Segments) == 0) != stays {
				t.Errorf("%d days after %s began, the plan is %+v", day, next, plan)
			}
		}
	}
}
