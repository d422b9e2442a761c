package controlfile

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/test/need"
)

const (
	sampleCommandKey = root + "2026-12-25T09:37:34Z-000000/_command.json"
	sampleBackup     = "2026-12-25T09:37:32Z-000002"
)

var (
	running   = model.CommandResult{State: model.CommandRunning, Percent: 40, Target: 7, Updated: time.Unix(1, 0)}
	succeeded = model.CommandResult{State: model.CommandSucceeded, Percent: 100, Updated: time.Unix(2, 0)}
)

func (r rig) queue(c model.Command) model.Command {
	r.t.Helper()
	c, err := r.Queue(r.t.Context(), c)
	need.NoError(r.t, err)
	return c
}

func (r rig) wantState(c model.Command, pending bool, result *model.CommandResult) {
	r.t.Helper()
	gotPending, err := r.Pending(r.t.Context(), c)
	need.NoError(r.t, err)
	gotResult, err := r.Result(r.t.Context(), c.ID)
	need.NoError(r.t, err)
	same(r.t, gotPending, pending)
	same(r.t, gotResult, result)
}

func TestACommandEndsOnce(t *testing.T) {
	r := newRig(t)
	c := r.queue(model.Command{Kind: model.CommandRestore, Restore: model.RestorePoint{Backup: sampleBackup, Revision: 9}})
	same(t, r.view().Commands, []model.Command{c})
	r.wantState(c, true, nil)
	need.NoError(t, r.SetResult(t.Context(), c, running))
	same(t, r.view().Commands[0].Result, &running)
	r.wantState(c, true, &running)

	r.disk.refuseDeletes = true // As a crash between the result and the removal.
	if err := r.SetResult(t.Context(), c, succeeded); !errors.Is(err, errOutage) {
		t.Fatal(err)
	}
	same(t, r.view().Commands[0].Result, &succeeded)
	r.wantState(c, false, &succeeded)

	r.disk.refuseDeletes = false
	need.NoError(t, r.SetResult(t.Context(), c, model.CommandResult{State: model.CommandFailed}))
	need.NoError(t, r.SetResult(t.Context(), c, running))
	r.wantState(c, false, &succeeded)
	same(t, r.view().Commands, nil)
	if _, err := r.Queue(t.Context(), c); !errors.Is(err, store.ErrExists) {
		t.Fatalf("queued again: %v", err)
	}
}

func TestQueue(t *testing.T) {
	r := newRig(t)
	later := r.queue(model.Command{Kind: model.CommandDefrag, ID: "a-given-id"})
	earlier := r.queue(model.Command{Kind: model.CommandBackup, ID: "z", Created: time.Unix(5, 0)})
	for _, c := range []model.Command{
		later,
		{Kind: model.CommandBackup, ID: "../x"},
		{Kind: model.CommandBackup, ID: "_command"},
		{Kind: "explode"},
		{Kind: model.CommandRestore},
		{Kind: model.CommandReplaceMember},
		{Kind: model.CommandRecover, Lost: []model.Name{"a b"}},
	} {
		if _, err := r.Queue(t.Context(), c); err == nil {
			t.Errorf("queued %+v", c)
		}
	}
	same(t, r.view().Commands, []model.Command{earlier, later})
	need.NoError(t, r.Withdraw(t.Context(), later))
	r.wantState(later, false, nil)
}

func TestUpstreamRestore(t *testing.T) {
	r := kopsRig(t)
	want := model.Command{
		ID: kopsRig(t).view().Commands[0].ID, Kind: model.CommandRestore, Upstream: true,
		Created: time.Unix(0, 1798191454241584546), Restore: model.RestorePoint{Backup: sampleBackup},
	}
	same(t, r.view(), View{QuotaMissing: true, Spec: sampleSpec, Created: true, Commands: []model.Command{want}})
	r.wantState(want, true, nil)

	other := root + "2026-12-25T10:00:00Z-000000/_command.json"
	r.write(other, `{"timestamp":1798192800000000000,"restore_backup":{"backup":"`+sampleBackup+`"}}`)
	need.NoError(t, r.SetResult(t.Context(), want, succeeded))
	r.wantState(want, false, &succeeded)
	if _, err := r.get(t.Context(), sampleCommandKey); !errors.Is(err, store.ErrNotFound) {
		t.Fatalf("upstream's file stayed: %v", err)
	}
	left := r.view().Commands
	if len(left) != 1 || left[0].ID == want.ID || left[0].Result != nil {
		t.Fatalf("left %+v", left)
	}
}

func TestADamagedCommandIsAWarning(t *testing.T) {
	const valid = `{"format":1,"id":"x","kind":"reset"}`
	for _, c := range []struct{ key, text, want string }{
		{commandsDir + "x.json", valid[:20], "is damaged"},
		{commandsDir + "x.json", `{"format":99}`, "format version 99"},
		{commandsDir + "x.json", `{"format":1,"id":"x","kind":"explode"}`, `no command "explode"`},
		{commandsDir + "x.json", valid + strings.Repeat(" ", smallFileLimit), "limit"},
		{commandsDir + "copy.json", valid, "holds the command x"},
		{sampleCommandKey, `{"timestamp":"1"}`, "restoreBackup is missing"},
		{sampleCommandKey, `{"restoreBackup":{"backup":"a","force":true}}`, `unknown key "force"`},
	} {
		r := newRig(t)
		good := r.queue(model.Command{Kind: model.CommandBackup})
		r.write(c.key, c.text)
		v := r.view()
		same(t, v.Commands, []model.Command{good})
		if len(v.Warnings) != 1 || !strings.Contains(v.Warnings[0], c.want) || !strings.Contains(v.Warnings[0], c.key) {
			t.Errorf("%.60s gave the warnings %q", c.text, v.Warnings)
		}
	}
}

func TestACommandWithADamagedResultNeverRunsAgain(t *testing.T) {
	r := newRig(t)
	c := r.queue(model.Command{Kind: model.CommandReset})
	r.write(commandKey(resultsDir, c.ID), "")
	if v := r.view(); len(v.Commands) != 0 || len(v.Warnings) != 1 {
		t.Fatalf("%+v", v)
	}
	if pending, err := r.Pending(t.Context(), c); pending || err == nil {
		t.Fatal(pending, err)
	}
}

func TestResultsAreBounded(t *testing.T) {
	r := kopsRig(t)
	stuck := []model.Command{r.view().Commands[0], r.queue(model.Command{Kind: model.CommandReset, ID: "0"})}
	r.disk.refuseDeletes = true
	for _, c := range stuck {
		if r.SetResult(t.Context(), c, succeeded) == nil {
			t.Fatal("the removal should have failed")
		}
	}
	r.disk.refuseDeletes = false
	var last model.Command
	for i := range keptResults + 3 {
		last = r.queue(model.Command{Kind: model.CommandBackup, ID: model.CommandID(fmt.Sprintf("id-%03d", i))})
		need.NoError(t, r.SetResult(t.Context(), last, succeeded))
	}
	all, _, err := r.Finished(t.Context(), 1000)
	need.NoError(t, err)
	same(t, len(all), keptResults+len(stuck))
	same(t, all[len(all)-1].ID, last.ID)
	for _, c := range stuck {
		r.wantState(c, false, &succeeded)
	}
}

func FuzzCommand(f *testing.F) {
	f.Add(true, []byte(`{"timestamp":"1798191454241584546","restoreBackup":{"clusterSpec":{"memberCount":3},"backup":"a"}}`))
	f.Add(false, []byte(`{"format":1,"id":"x","kind":"replace-member","members":["a"]}`))
	f.Fuzz(func(t *testing.T, upstream bool, data []byte) {
		key := commandsDir + "x.json"
		if upstream {
			key = sampleCommandKey
		}
		c, err := decodeCommand(key, key, data)
		if err != nil {
			wantInvalid(t, err, key)
		} else if c.Upstream != upstream || c.Result != nil || checkCommand(c) != nil {
			t.Fatalf("accepted %+v", c)
		}
	})
}
