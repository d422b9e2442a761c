package controlfile

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

const (
	// askSuffix ends the name of the empty file by which a reader asks for reports. It lies
	// among the requests, and is named by its day, so that no key gains many versions.
	askSuffix = ".ask"
	dayFormat = "20060102"
	// listingPage is how many files a store lists in one request.
	listingPage = 1000
	// recentSpan is by how much a request's clock may differ from ours, for Quiet to see it.
	recentSpan     = 10 * time.Minute
	answerPatience = 15 * time.Second
)

func isAsk(key string) bool {
	return strings.HasPrefix(key, commandsDir) && strings.HasSuffix(key, askSuffix)
}

// Paid reports whether each look at the store is a request that costs money.
func (f *Files) Paid() bool {
	_, local := store.Directory(f.store)
	return !local
}

// AskForReports makes the quorum that stored a resting report renew it at once, and then
// at the usual pace. Silence says nothing of that quorum until this has succeeded.
func (f *Files) AskForReports(ctx context.Context, last model.Status) error {
	if !last.Resting {
		return nil
	}
	return f.ask(ctx, last.Time) // By the coordinator's own clock, so that Quiet cannot miss it.
}

func (f *Files) ask(ctx context.Context, day time.Time) error {
	if err := f.put(ctx, commandsDir+day.UTC().Format(dayFormat)+askSuffix, nil); err != nil {
		return fmt.Errorf("asking the coordinator to report: %w", err)
	}
	return nil
}

// RecentStatus is Status, but first has a resting report renewed if that is old and a quorum answers.
func (f *Files) RecentStatus(ctx context.Context) (model.Status, error) {
	last, err := f.Status(ctx)
	if err != nil || !last.Resting || f.now().Sub(last.Time) < model.ReportInterval {
		return last, err
	}
	if err := f.AskForReports(ctx, last); err != nil {
		return last, err
	}
	for asked := f.now(); f.now().Sub(asked) < answerPatience; {
		if err := wait.For(ctx, urgentInterval); err != nil {
			return last, err
		}
		if next, err := f.Status(ctx); err != nil || !next.Time.Equal(last.Time) {
			return next, err
		}
	}
	return last, nil
}

// announce follows a write that Quiet would not see, unless that failed.
func (f *Files) announce(ctx context.Context, written error) error {
	if _, crowded := f.lastRequests(); written != nil || !crowded {
		return written
	}
	return f.ask(ctx, f.now())
}

// Quiet stands in for Read where old requests cannot be deleted, and have come to fill
// more than one page. It lists only today's, and reports whether those are as Read last
// found them. In any other store it does nothing, and reports false.
func (f *Files) Quiet(ctx context.Context) bool {
	known, crowded := f.lastRequests()
	if !crowded {
		return false
	}
	now := f.now().UTC()
	prefix := commandsDir + store.CommonPrefix(now.Add(-recentSpan).Format(dayFormat), now.Add(recentSpan).Format(dayFormat))
	listed, err := f.store.List(ctx, prefix)
	known = slices.DeleteFunc(slices.Clone(known), func(o store.Object) bool { return !strings.HasPrefix(o.Key, prefix) })
	return err == nil && slices.EqualFunc(listed, known, looksSame) // Read reports a store that fails.
}

func looksSame(a, b store.Object) bool {
	return a.Key == b.Key && a.Size == b.Size && a.Modified.Equal(b.Modified)
}

func (f *Files) lastRequests() (listed []store.Object, crowded bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.requests, f.crowded
}

// noteRequests keeps what Quiet compares with.
func (f *Files) noteRequests(objects []store.Object) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests, f.crowded = nil, len(objects) > listingPage && f.Paid()
	for _, o := range objects {
		if f.crowded && strings.HasPrefix(o.Key, commandsDir) {
			f.requests = append(f.requests, o)
		}
	}
}
