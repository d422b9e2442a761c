package controlfile

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/test/need"
	"etcd-manager/test/storetest"
)

func reportOf(protocol model.Protocol) model.Status {
	return model.Status{Time: time.Now().UTC(), Verdict: model.Healthy, Members: []model.MemberStatus{{Name: "a", Role: model.RoleLeader, Answers: true, Protocol: protocol}}}
}

func TestReportsNeverPileUpOnAKey(t *testing.T) {
	const reports = 2500
	for name, c := range map[string]struct {
		rules   storetest.Rules
		inPlace bool
		most    int
	}{
		"plain":                      {storetest.Rules{}, true, 1},
		"plain, with few rights":     {storetest.Rules{NoVersionListing: true, NoDeletes: true}, true, 1},
		"versioned":                  {storetest.Rules{Versioned: true}, true, tidyEvery + 1},
		"locked":                     {storetest.Rules{Versioned: true, Lock: 12 * time.Hour}, false, 700},
		"no deletes":                 {storetest.Rules{Versioned: true, NoDeletes: true}, false, 2 * reports},
		"no deletes of versions":     {storetest.Rules{Versioned: true, NoVersionDeletes: true}, false, 2 * reports},
		"no listing of the versions": {storetest.Rules{Versioned: true, NoVersionListing: true}, false, 2 * reports},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				bucket := storetest.NewBucket(c.rules)
				f := New(bucket)
				r := f.Reporter()
				for i := range reports {
					if i == 1200 {
						r = f.Reporter() // Another coordinator.
					}
					time.Sleep(model.RestingReportInterval)
					status := reportOf(model.CurrentProtocol)
					need.NoError(t, errors.Join(r.Store(t.Context(), status), r.Tidy(t.Context())))
					if i%50 == 0 {
						got, err := f.Status(t.Context())
						need.NoError(t, err)
						same(t, got.Time, status.Time)
					}
				}
				same(t, len(bucket.All(reportsDir)) == 0, c.inPlace)
				if all, usual := len(bucket.All("")), len(bucket.All(statusKey)); all > c.most || usual > 3*tidyEvery {
					t.Errorf("%d versions, %d of them of status.json", all, usual)
				}
			})
		})
	}
}

func TestAFullStatusKeyAndTheFirstRelease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, bucket := t.Context(), storetest.NewBucket(storetest.Rules{Versioned: true, NoDeletes: true})
		f := New(bucket)
		r := f.Reporter()
		wantRead := func(want model.Status, inUsualKey bool) {
			t.Helper()
			got, err := f.Status(ctx)
			usual, usualErr := load[model.Status](ctx, f, statusKey)
			need.NoError(t, errors.Join(err, usualErr))
			same(t, got.Time, want.Time)
			same(t, usual.Time.Equal(want.Time), inUsualKey)
			time.Sleep(time.Second)
		}
		for range 50 {
			need.NoError(t, errors.Join(r.Store(ctx, reportOf(0)), r.Tidy(ctx)))
			wantRead(reportOf(0), true)
		}
		need.NoError(t, r.Store(ctx, reportOf(model.CurrentProtocol)))
		wantRead(reportOf(0), false)

		// A new coordinator has never heard the silent member, but the last report has.
		silent := reportOf(0)
		silent.Members[0].Answers = false
		r = f.Reporter()
		need.NoError(t, r.Store(ctx, silent))
		silent.Time = silent.Time.Add(1)
		need.NoError(t, r.Store(ctx, silent))
		wantRead(silent, false)

		// The first release coordinates again, until the key is full.
		need.NoError(t, f.SetStatus(ctx, reportOf(0)))
		wantRead(reportOf(0), true)
		for f.SetStatus(ctx, model.Status{}) == nil {
		}
		time.Sleep(time.Second)
		need.NoError(t, f.Reporter().Store(ctx, reportOf(model.CurrentProtocol)))
		wantRead(reportOf(0), false)
	})
}

func TestTidyBringsNoRequestBackAndSparesTheRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, bucket := t.Context(), storetest.NewBucket(storetest.Rules{Versioned: true, Lock: 2 * requestTrail})
		f := New(bucket)
		reset, err := f.Queue(ctx, model.Command{Kind: model.CommandReset})
		need.NoError(t, errors.Join(err, f.Withdraw(ctx, reset), f.SetSpec(ctx, sampleSpec), bucket.Delete(ctx, specKey)))
		for _, left := range []int{2, 0} {
			time.Sleep(requestTrail + time.Hour)
			r := f.Reporter()
			need.NoError(t, errors.Join(r.Store(ctx, reportOf(1)), r.Tidy(ctx)))
			same(t, len(bucket.All(commandsDir)), left)
			same(t, len(bucket.All(specKey)), 2)
		}
	})
}

func TestRequestsWithAKeyThatMayNotDelete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, bucket := t.Context(), storetest.NewBucket(storetest.Rules{Versioned: true, NoDeletes: true})
		f, done := New(bucket), model.CommandResult{State: model.CommandSucceeded}
		r := rig{Files: f, t: t}
		need.NoError(t, bucket.Put(ctx, root+"2020/"+upstreamCommandFile, strings.NewReader(`{"timestamp": 1, "restoreBackup": {"backup": "b"}}`)))
		need.NoError(t, f.SetResult(ctx, r.view().Commands[0], done))
		for i := range 400 {
			c, err := f.QueueWithScript(ctx, model.Command{Kind: model.CommandBackup}, []byte("plan"))
			need.NoError(t, errors.Join(err, f.SetResult(ctx, c, model.CommandResult{State: model.CommandRunning})))
			switch i % 50 {
			case 0:
				need.NoError(t, errors.Join(f.SetResult(ctx, c, done), f.SetResult(ctx, c, done)))
			case 1:
				need.NoError(t, f.Discard(ctx, c))
			default:
				need.NoError(t, f.Withdraw(ctx, c))
			}
			if pending, err := f.Pending(ctx, c); pending || err != nil {
				t.Fatal(pending, err)
			}
			time.Sleep(time.Hour)
		}
		bucket.Requests()
		same(t, r.view(), View{SpecMissing: true, QuotaMissing: true})
		same(t, fmt.Sprint(bucket.Requests()), "map[list:2] 2")
		same(t, f.Quiet(ctx), true)
		same(t, fmt.Sprint(bucket.Requests()), "map[list:1] 1")

		// All that an operator does shows in that one request.
		for _, change := range []func() error{
			func() error { return f.SetPaused(ctx, true) },
			func() error { return f.SetSpec(ctx, sampleSpec) },
			func() error { return f.SetQuota(ctx, 4<<30) },
			func() error { return f.AskForReports(ctx, model.Status{Time: time.Now(), Resting: true}) },
			func() error { _, err := f.Queue(ctx, model.Command{Kind: model.CommandBackup}); return err },
		} {
			time.Sleep(time.Second)
			need.NoError(t, change())
			same(t, f.Quiet(ctx), false)
			same(t, r.view().Paused, true)
		}

		need.NoError(t, f.SetStatus(ctx, reportOf(0)))
		if err := f.SetPaused(ctx, false); !errors.Is(err, store.ErrDenied) || !strings.Contains(err.Error(), "manager of a is too old") {
			t.Fatal(err)
		}
		need.NoError(t, f.SetStatus(ctx, reportOf(model.CurrentProtocol)))
		for _, paused := range []bool{false, false, true, true, false} {
			need.NoError(t, f.SetPaused(ctx, paused))
			same(t, r.view().Paused, paused)
		}
		same(t, len(bucket.All(pausedKey)), 4)
	})
}

func TestANewCoordinatorKnowsASilentMembersRelease(t *testing.T) {
	ctx, f := t.Context(), New(storetest.NewBucket(storetest.Rules{}))
	status := reportOf(model.CurrentProtocol)
	need.NoError(t, f.Reporter().Store(ctx, status))
	status.Members[0].Answers, status.Members[0].Protocol = false, 0
	need.NoError(t, f.Reporter().Store(ctx, status))
	if stored, err := f.Status(ctx); err != nil || stored.HasOlderManager() {
		t.Errorf("stored %+v, %v", stored.Members, err)
	}
}
