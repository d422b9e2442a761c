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
	// surveyLimit allows for listing every backup.
	surveyLimit    = time.Minute
	surveyInterval = 15 * time.Second
	// recentResults is how many ended commands a survey looks at.
	recentResults = 3
	// rereadPatience is how long the loop waits to see its own write.
	rereadPatience = time.Second
)

// storeWatch reads the control files beside the loop, so that a slow store never
// delays a repair.
type storeWatch struct {
	opts *Options
	now  wait.Signal
	// surveyed is when the backups were last listed. Only run's goroutine touches it.
	surveyed time.Time

	mu   sync.Mutex
	view plan.StoreView
	read time.Time // When the last complete read began.
	// void is when the view was last declared out of date.
	void      time.Time
	surveying bool
	done      chan struct{} // Closed when a read ends.
}

func newStoreWatch(opts *Options) *storeWatch {
	return &storeWatch{opts: opts, now: wait.NewSignal(), done: make(chan struct{})}
}

func (w *storeWatch) run(ctx context.Context) {
	for {
		w.refresh(ctx)
		if w.now.For(ctx, storeInterval) != nil {
			return
		}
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
			view.Report = view.Report.Following(old.Report, began.Sub(w.read))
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
	ended, _, err := w.opts.Files.Finished(ctx, recentResults)
	for i := range ended {
		if ended[i].Kind == model.CommandRecover && ended[i].Result.Cause != "" {
			view.Recovery = &ended[i]
		}
	}
	return view, err
}

func (w *storeWatch) known() bool {
	return w.view.Error == "" && w.read.After(w.void) && time.Since(w.read) < storeInterval+storeLimit+surveyLimit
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
