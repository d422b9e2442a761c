package operator

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
)

var v36 = model.Version{Major: 3, Minor: 6, Patch: 18}

// threeVoters is a healthy cluster of a, b and c that has just reported.
func threeVoters() *Cluster {
	c := &Cluster{now: time.Now(), status: &model.Status{Verdict: model.Healthy, Generation: "g"}}
	c.Spec, c.Latest = model.Spec{MemberCount: 3, EtcdVersion: v36}, &model.Generation{Token: "g"}
	c.status.Time = c.now
	for _, name := range []model.Name{"a", "b", "c"} {
		c.status.Members = append(c.status.Members, model.MemberStatus{Name: name, Role: model.RoleVoter, Answers: true, Healthy: true, HasData: true})
	}
	return c
}

func cIsDead(c *Cluster)  { c.status.Members[2] = model.MemberStatus{Name: "c", Role: model.RoleVoter} }
func stale(c *Cluster)    { c.now = c.now.Add(time.Hour) }
func down(c *Cluster)     { c.status.Verdict = model.Down }
func noStatus(c *Cluster) { c.status, c.noStatus = nil, "no report" }
func noSpec(c *Cluster)   { c.Spec, c.SpecMissing = model.Spec{}, true }
func emptied(c *Cluster)  { noStatus(c); noSpec(c); c.Latest = nil }

type situation []func(*Cluster)

func (s situation) cluster() *Cluster {
	c := threeVoters()
	for _, change := range s {
		change(c)
	}
	return c
}

// wantOutcome compares with "refused: TEXT", "warned: TEXT" or "" for neither.
func wantOutcome(t *testing.T, name string, warnings []string, err error, want string) {
	t.Helper()
	got := ""
	if err != nil {
		got = "refused: " + err.Error()
	} else if len(warnings) > 0 {
		got = "warned: " + strings.Join(warnings, "\n")
	}
	kind, text, _ := strings.Cut(want, ": ")
	if !strings.HasPrefix(got, kind) || !strings.Contains(got, text) || want == "" && got != "" {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

func TestCheck(t *testing.T) {
	replace := func(name model.Name) model.Command {
		return model.Command{Kind: model.CommandReplaceMember, Members: []model.Name{name}}
	}
	recoverWithout := func(lost ...model.Name) model.Command { return model.Command{Kind: model.CommandRecover, Lost: lost} }
	alone := func(c *Cluster) { c.status.Members = c.status.Members[:1] }
	cIsSpare := func(c *Cluster) { c.status.Members[2].Role = model.RoleSpare }
	waitsForD := func(c *Cluster) { c.status.Expected = []model.Name{"d"} }
	refounded := func(c *Cluster) { c.Latest.Token = "later" }
	resetQueued := func(c *Cluster) {
		c.Commands = []model.Command{{ID: "x", Kind: model.CommandReset, Generation: "g", Created: c.now}}
	}
	for name, c := range map[string]struct {
		situation
		command model.Command
		want    string
	}{
		"replace a voter":             {nil, replace("a"), ""},
		"replace the dead one":        {situation{cIsDead}, replace("c"), ""},
		"replace beside a dead one":   {situation{cIsDead}, replace("a"), "refused: would cost quorum: 1 of the 2"},
		"the same on old news":        {situation{cIsDead, stale}, replace("a"), "warned: out of date"},
		"the same after a founding":   {situation{cIsDead, refounded}, replace("a"), "warned: out of date"},
		"replace the only voter":      {situation{alone}, replace("a"), "refused: only voter"},
		"replace a spare":             {situation{cIsSpare}, replace("c"), "refused: spare"},
		"replace an unknown name":     {nil, replace("d"), "refused: are a, b, c"},
		"replace with no quorum":      {situation{down}, replace("a"), "refused: no quorum in the last report"},
		"replace with no report":      {situation{noStatus}, replace("d"), "warned: not checked"},
		"a bad name":                  {situation{noStatus}, replace("../a"), "refused: member name"},
		"recover":                     {situation{down, cIsDead}, recoverWithout("c"), ""},
		"recover, just after a crash": {nil, recoverWithout(), ""},
		"lose one that answered":      {situation{down}, recoverWithout("c"), "warned: c answered"},
		"lose an unknown name":        {situation{down, waitsForD}, recoverWithout("e"), "refused: e is not a member"},
		"the same, none expected":     {situation{down}, recoverWithout("e"), "warned: check the spelling"},
		"lose one, on old news":       {situation{down, stale}, recoverWithout("d"), "warned: check the spelling"},
		"lose one that is awaited":    {situation{down, waitsForD}, recoverWithout("d"), ""},
		"behind another founding":     {situation{down, resetQueued}, recoverWithout(), "warned: delete-command x"},
		"back up while down":          {situation{down}, model.Command{Kind: model.CommandBackup}, "warned: waits"},
		"the wrong store":             {situation{emptied}, model.Command{Kind: model.CommandReset}, "refused: check --backup-store"},
		"restore from backups alone":  {situation{emptied}, model.Command{Kind: model.CommandRestore}, "warned: no spec"},
	} {
		warnings, err := c.cluster().Check(c.command)
		wantOutcome(t, name, warnings, err, c.want)
	}
}

func TestPlanSpec(t *testing.T) {
	v37 := model.Version{Major: 3, Minor: 7, Patch: 5}
	preview := func(_ model.Status, spec model.Spec) ([]model.Activity, error) {
		if spec.EtcdVersion == v37 {
			return nil, errors.New("unreachable")
		}
		return nil, nil
	}
	five, upgrade, both := SpecChange{MemberCount: new(5)}, SpecChange{EtcdVersion: &v37}, SpecChange{new(5), &v36}
	broken := func(c *Cluster) { c.Spec, c.SpecError = model.Spec{}, errors.New("broken") }
	reported := func(c *Cluster) { c.status.Spec = model.Spec{MemberCount: 3, EtcdVersion: v36} }
	stuck := func(c *Cluster) { c.Spec.EtcdVersion = v37 }
	for name, c := range map[string]struct {
		situation
		change  SpecChange
		count   int
		version model.Version
		want    string
	}{
		"the count alone":            {nil, five, 5, v36, ""},
		"an even count":              {nil, SpecChange{MemberCount: new(4)}, 4, v36, "warned: odd"},
		"an unreachable version":     {nil, upgrade, 0, model.Version{}, "refused: unreachable"},
		"the same on old news":       {situation{stale}, upgrade, 3, v37, "warned: unreachable"},
		"the same with no report":    {situation{noStatus}, upgrade, 3, v37, "warned: not checked"},
		"the count of a stuck one":   {situation{stuck}, five, 5, v37, "warned: unreachable"},
		"half of a broken spec":      {situation{broken}, five, 0, model.Version{}, "refused: broken"},
		"all of a broken spec":       {situation{broken}, both, 5, v36, ""},
		"a lost spec, as reported":   {situation{noSpec, reported}, five, 5, v36, ""},
		"a lost spec, never guessed": {situation{noSpec}, five, 0, model.Version{}, "refused: give both"},
		"a first spec":               {situation{emptied}, five, 5, model.Version{}, "warned: not checked"},
		"a first spec with no count": {situation{emptied}, upgrade, 0, model.Version{}, "refused: --member-count"},
	} {
		plan, err := c.cluster().PlanSpec(c.change, preview)
		wantOutcome(t, name, plan.Warnings, err, c.want)
		if plan.Spec != (model.Spec{MemberCount: c.count, EtcdVersion: c.version}) {
			t.Errorf("%s: planned %+v", name, plan.Spec)
		}
	}
}

type flaky struct {
	store.Store
	down bool
}

func (f *flaky) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if f.down {
		return nil, errors.New("outage")
	}
	return f.Store.Get(ctx, key)
}

func TestFollow(t *testing.T) {
	dir, err := stores.Open(t.TempDir(), nil)
	need.NoError(t, err)
	s := &flaky{Store: dir}
	files := controlfile.New(s)
	var c model.Command
	queue := func(created time.Time) {
		c, err = files.Queue(t.Context(), model.Command{Kind: model.CommandDefrag, Created: created})
		need.NoError(t, err)
	}
	set := func(state model.CommandState, message string) {
		need.NoError(t, files.SetResult(t.Context(), c, model.CommandResult{State: state, Message: message, Percent: 50}))
	}

	queue(time.Now().Add(-time.Minute))
	steps := []func(){
		func() { set(model.CommandRunning, "half way") },
		func() { s.down = true },
		func() { s.down = false; set(model.CommandSucceeded, "all done") },
	}
	var seen []string
	message, err := Follow(t.Context(), files, c, time.Hour, func(p Progress) {
		seen = append(seen, p.Message)
		steps[len(seen)-1]()
	})
	if got := strings.Join(seen, "|"); err != nil || message != "all done" || !strings.HasPrefix(got, "no manager") || !strings.HasSuffix(got, "|half way|still trying: outage") {
		t.Fatalf("saw %q, then %q, %v", got, message, err)
	}

	for want, end := range map[string]func(context.CancelFunc){
		"defrag failed: no room": func(context.CancelFunc) { set(model.CommandFailed, "no room") },
		"was withdrawn":          func(context.CancelFunc) { need.NoError(t, files.Withdraw(t.Context(), c)) },
		"defrag goes on":         func(cancel context.CancelFunc) { cancel() },
	} {
		queue(time.Now())
		ctx, cancel := context.WithCancel(t.Context())
		_, err := Follow(ctx, files, c, time.Hour, func(Progress) { end(cancel) })
		cancel()
		wantOutcome(t, want, nil, err, "refused: "+want)
	}
	queue(time.Now().Add(-2 * model.CommandLifetime))
	_, err = Follow(t.Context(), files, c, time.Hour, func(Progress) {})
	wantOutcome(t, "too old", nil, err, "refused: expired")

	queue(time.Now())
	s.down = true
	_, err = Follow(t.Context(), files, c, time.Millisecond, func(Progress) {})
	wantOutcome(t, "a lasting outage", nil, err, "refused: --timeout of 1ms (still trying: outage), but defrag goes on")
}
