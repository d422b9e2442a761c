package controller

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/backup"
	"etcd-manager/controller/plan"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/metrics"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/storetest"
)

// resting is the parts of three managers that use the store, with a stand-in for their loops.
type resting struct {
	t        *testing.T
	bucket   *storetest.Bucket
	operator *controlfile.Files
	watches  []*storeWatch
	journal  *journal
	work     sync.WaitGroup
}

func (r *resting) watch(ctx context.Context) *storeWatch {
	repository, err := backup.Open(r.bucket, backup.Encryption{})
	need.NoError(r.t, err)
	w := newStoreWatch(&Options{
		Policy: plan.Policy{Cluster: "main"}, Files: controlfile.New(r.bucket), Repository: repository, Wake: wait.NewSignal(), Metrics: metrics.New("").Cluster("main", nil),
	})
	w.onAsk = func() {}
	r.work.Go(func() { w.watchCommands(ctx) })
	return w
}

func atRest(t *testing.T, rules storetest.Rules, test func(*resting)) {
	synctest.Test(t, func(t *testing.T) {
		r := &resting{t: t, bucket: storetest.NewBucket(rules)}
		ctx, stop := context.WithCancel(t.Context())
		defer r.work.Wait()
		defer stop()
		r.operator = controlfile.New(r.bucket)
		_, err := r.operator.Record(ctx, model.Generation{Token: "g"})
		need.NoError(t, errors.Join(err, r.operator.Claim(ctx, "main"), r.operator.SetSpec(ctx, model.Spec{MemberCount: 3}), r.operator.SetQuota(ctx, 4<<30)))
		r.watches = []*storeWatch{r.watch(ctx), r.watch(ctx), r.watch(ctx)}
		r.journal = newJournal(r.watches[0].opts)
		r.watches[0].onAsk = r.journal.noteAsk
		for _, part := range []func(context.Context){r.watches[0].run, r.watches[1].run, r.watches[2].run, r.journal.publish, r.journal.tidy, r.loop} {
			r.work.Go(func() { part(ctx) })
		}
		time.Sleep(2*followerInterval + time.Second)
		test(r)
	})
}

func (r *resting) loop(ctx context.Context) {
	for wait.For(ctx, paceLeading) == nil {
		r.journal.mu.Lock()
		r.journal.publishing, r.journal.latest = true, model.Status{Cluster: "main", Time: time.Now(), Verdict: model.Healthy}
		r.journal.mu.Unlock()
		digest := r.watches[0].current().Digest()
		for _, w := range r.watches[1:] {
			w.rely(digest != "" && digest == w.current().Digest())
		}
	}
}

func TestThreeIdleManagersMakeFewRequests(t *testing.T) {
	// Of the 15 a minute, the keeper needs 1.3 for a snapshot each quarter of an hour and its pruning.
	const minutes, most = 150, 13.7
	for _, rules := range []storetest.Rules{{}, {Versioned: true}, {Versioned: true, NoDeletes: true}} {
		atRest(t, rules, func(r *resting) {
			r.bucket.Requests()
			time.Sleep(minutes * time.Minute)
			kinds, all := r.bucket.Requests()
			r.t.Logf("%+v: %.2f a minute: %v", rules, float64(all)/minutes, kinds)
			if float64(all)/minutes > most {
				r.t.Errorf("more than %v", most)
			}
			if !r.watches[1].current().Known {
				r.t.Error("a follower that relies on the coordinator does not know the store")
			}

			ctx := r.t.Context()
			_, err := r.operator.Queue(ctx, model.Command{Kind: model.CommandBackup})
			need.NoError(r.t, errors.Join(err, r.operator.SetSpec(ctx, model.Spec{MemberCount: 5}),
				r.bucket.Put(ctx, "control/2020/_command.json", strings.NewReader(`{"timestamp": 1, "restoreBackup": {"backup": "b"}}`))))
			for _, w := range r.watches[:2] { // The coordinator, and then a follower.
				time.Sleep(storeInterval)
				if v := w.current(); len(v.Commands) != 2 || v.Spec.MemberCount != 5 {
					r.t.Errorf("after 5 s the view is %+v", v)
				}
			}
		})
	}
}

func TestARestingQuorumIsNeverTakenForGone(t *testing.T) {
	for _, rules := range []storetest.Rules{{}, {Versioned: true, NoDeletes: true}} {
		atRest(t, rules, func(r *resting) {
			ctx, stop := context.WithCancel(r.t.Context())
			defer stop()
			if last, err := r.operator.Status(ctx); err != nil || !last.Resting {
				r.t.Fatalf("%+v, %v", last, err)
			}
			cutOff := r.watch(ctx)
			cutOff.survey(true)
			r.work.Go(func() { cutOff.run(ctx) })
			for range 3 * askedFor / time.Second {
				time.Sleep(time.Second)
				report, patience := cutOff.current().Report, model.CurrentProtocol.QuorumSilence()
				if report.Renewed {
					patience = model.RenewalLimit
				}
				if !report.Serving || report.Unchanged >= patience {
					r.t.Fatalf("the watcher has given up: %+v", report)
				}
			}
		})
	}
}

func TestAFailureToReportIsShown(t *testing.T) {
	atRest(t, storetest.Rules{}, func(r *resting) {
		for _, refused := range []bool{true, false} {
			r.bucket.SetRules(storetest.Rules{NoWrites: refused})
			time.Sleep(model.RestingReportInterval + time.Second)
			if shown := strings.Join(r.journal.warnings(), ""); strings.Contains(shown, "access denied") != refused {
				r.t.Errorf("the warning is %q", shown)
			}
		}
	})
}

func TestADayOfProgressFitsAKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket := storetest.NewBucket(storetest.Rules{Versioned: true})
		files, c := controlfile.New(bucket), &model.Command{ID: "c", Result: &model.CommandResult{State: model.CommandRunning}}
		var p progress
		for i := range 24 * 3600 {
			time.Sleep(time.Second)
			need.NoError(t, p.store(t.Context(), files, plan.Step{Action: plan.Wait{}, Command: c, Reason: "busy", Percent: i}, time.Now()))
		}
		if n := len(bucket.All("")); n < briskProgress || n > 600 {
			t.Errorf("%d versions", n)
		}
	})
}
