package controller

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

const (
	storeInterval = 5 * time.Second
	storeLimit    = 10 * time.Second
	// surveyLimit allows for listing every backup of a locked store. What was read before a survey lasts only for surveyGrace.
	surveyLimit    = 10 * time.Minute
	surveyGrace    = time.Minute
	surveyInterval = 15 * time.Second
	// recentResults is how many ended commands a survey looks at.
	recentResults = 3
	// rereadPatience is how long the loop waits to see its own write.
	rereadPatience = time.Second
	// A view that is vouched for is still read now and then. That shows a follower that its own key
	// has ceased to work, and the coordinator of a crowded store what kOps has written.
	followerInterval = 15 * time.Minute
	crowdedInterval  = 5 * time.Minute
	// relianceLimit is how long the coordinator's word holds, should the loop stand still.
	relianceLimit = 3 * storeInterval
)

// storeWatch reads the control files beside the loop, so that a slow store never
// delays a repair.
type storeWatch struct {
	opts *Options
	now  wait.Signal
	// onAsk hears that a reader wants reports.
	onAsk func()

	// Only run's goroutine touches these. Surveyed is when the backups were last listed, copiesRead when the copies
	// were, and lastAsk the last that was seen. We ourselves asked at askedAt, about the report of the time askedAbout.
	surveyed, copiesRead, lastAsk, askedAt, askedAbout time.Time

	mu   sync.Mutex
	view plan.StoreView
	read time.Time // When the last complete read began.
	// confirmed is when something cheaper than a read last showed the view to be current.
	confirmed time.Time
	relying   bool
	// void is when the view was last declared out of date.
	void      time.Time
	surveying bool
	done      chan struct{} // Closed when a read ends.
}

func newStoreWatch(opts *Options) *storeWatch {
	return &storeWatch{opts: opts, now: wait.NewSignal(), done: make(chan struct{})}
}

func (w *storeWatch) run(ctx context.Context) {
	for urged := true; ; {
		began := time.Now()
		if urged || !w.upToDate(ctx) {
			w.refresh(ctx)
		}
		select {
		case <-ctx.Done():
			return
		case <-w.now:
			urged = true
		case <-time.After(max(storeInterval-time.Since(began), storeInterval/2)):
			urged = false
		}
	}
}

// upToDate reports whether a read can be spared.
func (w *storeWatch) upToDate(ctx context.Context) bool {
	began := time.Now()
	w.mu.Lock()
	idle, age := w.known() && !w.surveying && w.view.Owner != "" && len(w.view.Commands) == 0, began.Sub(w.read)
	relying := w.relying && began.Sub(w.confirmed) < relianceLimit
	w.mu.Unlock()
	if !idle || relying {
		return idle && age < followerInterval
	}
	ctx, cancel := context.WithTimeout(ctx, storeLimit)
	defer cancel()
	if age >= crowdedInterval || !w.opts.Files.Quiet(ctx) {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.confirmed = began
	return true
}

// rely says whether the coordinator finds in the store what this manager knows already.
func (w *storeWatch) rely(may bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.relying && !may {
		w.now.Send()
	}
	if w.relying = may && w.opts.Files.Paid(); w.relying {
		w.confirmed = time.Now()
	}
}

// watchCommands brings the next read forward when a command arrives. That matters
// most without a quorum, when the wait for a command is an outage.
func (w *storeWatch) watchCommands(ctx context.Context) {
	w.opts.Files.Watch(ctx, w.isSurveying, w.now.Send)
}

func (w *storeWatch) isSurveying() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.surveying
}

func (w *storeWatch) refresh(ctx context.Context) {
	began := time.Now()
	view, err := w.fetch(ctx)
	if ctx.Err() != nil {
		return
	}
	w.opts.Metrics.StoreUp(err == nil)

	w.mu.Lock()
	defer w.mu.Unlock()
	old, stale := w.view, !w.known()
	if err != nil {
		view, view.Error = old, err.Error()
	} else {
		view.Read, view.FirstLatest = true, old.FirstLatest
		if !old.Read {
			view.FirstLatest = len(view.Latest.Lineage())
		}
		// A quorum cannot renew its report while the store is down.
		if old.Error == "" && view.Surveyed == old.Surveyed {
			view.Report = view.Report.Following(old.Report, max(0, min(began.Sub(w.read), began.Sub(w.askedAt))))
		}
		w.read = began
	}
	if log := klog.FromContext(ctx); err != nil && old.Error == "" {
		log.Error(err, "Cannot read the store; etcd is not affected")
	} else if err == nil && old.Error != "" {
		log.Info("The store answers again")
	}
	w.view = view
	if stale || !reflect.DeepEqual(old, view) {
		w.opts.Wake.Send()
	}
	close(w.done)
	w.done = make(chan struct{})
}

func (w *storeWatch) fetch(ctx context.Context) (plan.StoreView, error) {
	surveying := w.isSurveying()
	view, err := w.fetchControl(ctx, surveying)
	if err != nil || !surveying {
		w.surveyed = time.Time{}
		return view, err
	}
	return w.addSurvey(ctx, view)
}

func (w *storeWatch) fetchControl(ctx context.Context, surveying bool) (plan.StoreView, error) {
	ctx, cancel := context.WithTimeout(ctx, storeLimit)
	defer cancel()
	v, err := w.opts.Files.Read(ctx)
	view := plan.StoreView{
		Owner: v.Owner, Spec: v.Spec, SpecMissing: v.SpecMissing, Created: v.Created, MarkerEmpty: v.MarkerEmpty,
		Paused: v.Paused, Latest: v.Latest, Commands: v.Commands, Warnings: v.Warnings, Quota: v.Quota, QuotaMissing: v.QuotaMissing,
	}
	if err == nil && !v.Asked.Equal(w.lastAsk) {
		if w.lastAsk = v.Asked; !v.Asked.IsZero() {
			w.onAsk()
		}
	}
	if v.SpecError != nil && !w.opts.Policy.Static {
		view.SpecError = v.SpecError.Error()
	}
	if err != nil || !surveying && v.Owner != "" {
		return view, err
	}
	status, err := w.opts.Files.Status(ctx)
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, controlfile.ErrInvalid) {
		return view, nil
	}
	view.Report = plan.ReportOf(status)
	// A resting quorum is silent for longer than anyone watches. No read counts until it has been asked.
	if err == nil && surveying && status.Resting && status.Cluster == w.opts.Policy.Cluster && !status.Time.Equal(w.askedAbout) {
		if err = w.opts.Files.AskForReports(ctx, status); err == nil {
			w.askedAt, w.askedAbout = time.Now(), status.Time
		}
	}
	return view, err
}

// addSurvey reads what only a cluster without quorum needs to know. A store's listing
// can be long, so one that has backups is not repeated each time, nor during a restore.
func (w *storeWatch) addSurvey(ctx context.Context, view plan.StoreView) (_ plan.StoreView, err error) {
	ctx, cancel := context.WithTimeout(ctx, surveyLimit)
	defer cancel()
	old, founding := w.current(), slices.ContainsFunc(view.Commands, func(c model.Command) bool { return c.Kind.Founds() })
	view.Surveyed, view.Backups = true, old.Backups
	if w.surveyed.IsZero() || old.Backups.Newest == "" || !founding && time.Since(w.surveyed) >= surveyInterval {
		if view.Backups, err = w.opts.Repository.Holdings(ctx); err != nil {
			return view, err
		}
		w.surveyed = time.Now()
	}
	if founding {
		return view, nil
	}
	if view.Latest == nil && !view.Created && view.Backups.Newest == "" {
		view.CopyInUse = old.CopyInUse
		if time.Since(w.copiesRead) >= surveyInterval {
			view.CopyInUse, w.copiesRead = w.opts.Mirror.InUse(ctx, w.opts.Policy.Cluster), time.Now()
		}
	}
	ended, _, err := w.opts.Files.Finished(ctx, recentResults)
	for i := range ended {
		if ended[i].Kind == model.CommandRecover && ended[i].Result.Cause != "" {
			view.Recovery = &ended[i]
		}
	}
	return view, err
}

func (w *storeWatch) known() bool {
	return w.view.Error == "" && w.read.After(w.void) && min(time.Since(w.read), time.Since(w.confirmed)) < storeInterval+storeLimit+surveyGrace
}

func (w *storeWatch) current() plan.StoreView {
	w.mu.Lock()
	defer w.mu.Unlock()
	view := w.view
	view.Known = w.known()
	if w.opts.Policy.Static {
		view.Spec = w.opts.StaticSpec
	}
	return view
}

// invalidate makes the view unknown until it has been read again.
func (w *storeWatch) invalidate() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.void = time.Now()
	w.now.Send()
}

// reread is invalidate, and then waits briefly for the new view.
func (w *storeWatch) reread(ctx context.Context) {
	w.invalidate()
	ctx, cancel := context.WithTimeout(ctx, rereadPatience)
	defer cancel()
	for {
		w.mu.Lock()
		settled, done := w.known() || w.view.Error != "", w.done
		w.mu.Unlock()
		if settled {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-done:
		}
	}
}

// survey says whether the backups and the member list are to be read too.
func (w *storeWatch) survey(wanted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if wanted && !w.surveying {
		w.now.Send()
	}
	w.surveying = wanted
}
