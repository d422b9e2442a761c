package operator

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/backup"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
	"etcd-manager/test/storetest"
)

func upgraded(c *Cluster) {
	c.status.Protocol = model.CurrentProtocol
	for i := range c.status.Members {
		c.status.Members[i].Protocol = model.CurrentProtocol
	}
}

func TestAQuorumThatStillReportsIsNotOverruled(t *testing.T) {
	recovery, withoutC := model.Command{Kind: model.CommandRecover}, model.Command{Kind: model.CommandRestore, Lost: []model.Name{"c"}}
	renewed := func(*Cluster) {}
	for name, c := range map[string]struct {
		situation
		command model.Command
		// Next is how the report changes after some seconds. The command ends within a second of ends.
		next        func(*Cluster)
		after, ends time.Duration
		outage      bool
		want        string
	}{
		"down already":               {situation: situation{down}, command: recovery},
		"down soon":                  {command: recovery, next: down, after: 7, ends: 7},
		"renewed, as rarely as ever": {situation: situation{upgraded}, command: recovery, next: renewed, after: 25, ends: 25, want: "refused: still has a quorum"},
		"silent, beside a dead one":  {situation: situation{cIsDead, upgraded}, command: recovery, ends: 15},
		"silent, of the release":     {situation: situation{cIsDead}, command: recovery, ends: 35},
		"last words":                 {situation: situation{cIsDead, upgraded}, command: recovery, next: renewed, after: 2, ends: 17},
		"old by our clock":           {situation: situation{stale}, command: recovery, next: renewed, after: 20, ends: 20, want: "refused: still has a quorum"},
		"lost, but serving":          {command: withoutC, next: renewed, after: 5, ends: 5, want: "refused: c of --lost"},
		"all lost, but serving":      {command: model.Command{Kind: model.CommandRestore, LostAll: true}, next: renewed, after: 5, ends: 5, want: "refused: are not lost"},
		"lost, and dead":             {situation: situation{cIsDead}, command: withoutC},
		"lost, and just dead":        {command: withoutC, next: cIsDead, after: 5, ends: 5},
		"an outage is no silence":    {command: recovery, outage: true, ends: 68, want: "refused: outage"},
	} {
		synctest.Test(t, func(t *testing.T) {
			dir, err := stores.Open(t.TempDir(), nil)
			need.NoError(t, err)
			cluster, later, start := c.cluster(), c.cluster(), time.Now()
			cluster.Files = controlfile.New(&flaky{Store: dir, down: c.outage})
			need.NoError(t, cluster.Files.SetStatus(t.Context(), *cluster.status))
			if c.next != nil {
				time.AfterFunc(c.after*time.Second, func() {
					c.next(later)
					later.status.Time = time.Now()
					need.NoError(t, controlfile.New(dir).SetStatus(t.Context(), *later.status))
				})
			}
			wantOutcome(t, name, nil, cluster.AwaitSilence(t.Context(), c.command, func(time.Duration) {}), c.want)
			if took := time.Since(start); took/time.Second != c.ends {
				t.Errorf("%s: took %s", name, took)
			}
		})
	}
}

// storeIsAhead has survivor a at revision 100, and the store at 400.
func storeIsAhead(c *Cluster) {
	c.status.Members[0].Revision, c.stored = 100, model.Span{To: 400, Time: c.now.Add(-time.Minute)}
}

func TestAnOlderManagerIsNotSentWhatItWouldMisread(t *testing.T) {
	timed := model.Command{Kind: model.CommandRestore, Restore: model.RestorePoint{Until: time.Now()}}
	bIsOld := func(c *Cluster) { c.status.Members[1].Protocol = 0 }
	for name, c := range map[string]struct {
		situation
		command model.Command
		want    string
	}{
		"a time":                 {situation{upgraded}, timed, ""},
		"a time, during a roll":  {situation{upgraded, bIsOld}, timed, "refused: manager of b is too old"},
		"the store's writes":     {situation{down, storeIsAhead, upgraded}, model.Command{Kind: model.CommandRecover}, ""},
		"the same during a roll": {situation{down, storeIsAhead, upgraded, bIsOld}, model.Command{Kind: model.CommandRecover}, "refused: 300 revisions"},
		"giving them up":         {situation{down, storeIsAhead}, model.Command{Kind: model.CommandRecover, SurvivorOnly: true}, ""},
	} {
		warnings, err := c.cluster().Check(c.command)
		wantOutcome(t, name, warnings, err, c.want)
	}
}

func TestAnotherClustersStoreIsRefused(t *testing.T) {
	owned := func(c *Cluster) { c.Owner = "main" }
	blank := func(c *Cluster) { c.status.Generation = "" }
	for i, c := range []struct {
		situation
		name            string
		change, restore bool
	}{
		{situation{owned}, "main", true, true},
		{situation{owned}, "", true, true},
		{situation{owned, down}, "events", false, false},
		{nil, "events", false, false},
		{situation{down}, "events", false, true},
		{situation{stale}, "events", false, true},
		{situation{blank}, "events", true, true},
	} {
		cluster := c.cluster()
		cluster.Name, cluster.status.Cluster = c.name, "main"
		if change, restore := cluster.CheckOwner(false), cluster.CheckOwner(true); (change == nil) != c.change || (restore == nil) != c.restore {
			t.Errorf("case %d: a change gives %v, and a restore %v", i, change, restore)
		}
	}
}

func TestLossesAreInRevisionsAndTime(t *testing.T) {
	c := situation{down, storeIsAhead}.cluster()
	c.Latest.StartAbove = 50
	restore, hourAgo := model.Command{Kind: model.CommandRestore}, c.now.Add(-time.Hour)
	for want, lines := range map[string][]string{
		"it adds 300 revisions (101 to 400)":                 c.Losses(model.Command{Kind: model.CommandRecover}, backup.Resolved{}),
		"only the store holds: 300 revisions (101 to 400)":   c.Losses(model.Command{Kind: model.CommandRecover, SurvivorOnly: true}, backup.Resolved{}),
		"(60m ago) is lost: 10 revisions (391 to 400)":       c.Losses(restore, backup.Resolved{Revision: 390, Time: hourAgo}),
		"(60m ago) is lost, up to revision 400 and any late": c.Losses(restore, backup.Resolved{Revision: 7, Time: hourAgo}),
	} {
		if !slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, want) }) {
			t.Errorf("%q is not in %s", want, lines)
		}
	}
}

func TestARestingQuorumIsAskedBeforeItsSilenceCounts(t *testing.T) {
	for _, c := range []struct {
		name          string
		alive, writes bool
		want          string
	}{
		{"alive", true, true, "refused: still has a quorum"},
		{"dead", false, true, ""},
		{"it cannot be asked", true, false, "refused: is not known"},
	} {
		synctest.Test(t, func(t *testing.T) {
			bucket, cluster := storetest.NewBucket(storetest.Rules{}), situation{upgraded}.cluster()
			cluster.Files, cluster.status.Resting = controlfile.New(bucket), true
			next, coordinator := *cluster.status, controlfile.New(bucket)
			need.NoError(t, coordinator.SetStatus(t.Context(), next))
			bucket.SetRules(storetest.Rules{NoWrites: !c.writes})
			defer time.AfterFunc(5*time.Second, func() {
				if view, err := coordinator.Read(t.Context()); err == nil && c.alive && !view.Asked.IsZero() {
					next.Time, next.Resting = time.Now(), false
					need.NoError(t, coordinator.SetStatus(t.Context(), next))
				}
			}).Stop()
			wantOutcome(t, c.name, nil, cluster.AwaitSilence(t.Context(), model.Command{Kind: model.CommandRecover}, func(time.Duration) {}), c.want)
		})
	}
}
