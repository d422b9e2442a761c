package controlfile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// reportsDir takes the status where the versions of status.json cannot be removed. It lies
// outside control/, which is listed all the time.
const reportsDir = "reports/"

// versionsPerKey is half of what Scaleway allows, since a write that is retried may count twice.
const versionsPerKey = 500

// Status is the coordinator's last account, or store.ErrNotFound.
func (f *Files) Status(ctx context.Context) (newest model.Status, err error) {
	files, err := f.reportFiles(ctx)
	if err != nil && !errors.Is(err, store.ErrDenied) {
		return newest, err
	}
	if len(files) == 0 { // Also for a key that may only read this one file.
		return load[model.Status](ctx, f, statusKey)
	}
	// The last write counts, as if all went to one key. The store's clock may tell only seconds.
	for _, o := range files {
		if !o.Modified.Equal(files[len(files)-1].Modified) {
			continue
		}
		status, err := load[model.Status](ctx, f, o.Key)
		if err != nil {
			return status, err
		}
		if !status.Time.Before(newest.Time) {
			newest = status
		}
	}
	return newest, nil
}

// reportFiles lists the files that hold a status, oldest first, unless status.json is the only one.
func (f *Files) reportFiles(ctx context.Context) ([]store.Object, error) {
	if _, versioned := f.store.(store.Versioner); !versioned {
		return nil, nil
	}
	apart, err := f.store.List(ctx, reportsDir)
	apart = slices.DeleteFunc(apart, func(o store.Object) bool { return commandID(reportsDir, o.Key) == "" })
	if err != nil || len(apart) == 0 {
		return nil, err
	}
	usual, err := f.store.List(ctx, statusKey)
	if err != nil {
		return nil, err
	}
	files := append(slices.DeleteFunc(usual, func(o store.Object) bool { return o.Key != statusKey }), apart...)
	slices.SortStableFunc(files, func(a, b store.Object) int { return a.Modified.Compare(b.Modified) })
	return files, nil
}

// SetStatus replaces status.json. A daemon, which does so again and again, uses a Reporter.
func (f *Files) SetStatus(ctx context.Context, status model.Status) error {
	return save(ctx, f, f.put, statusKey, status)
}

// Reporter stores one manager's reports so that no key ever has many versions. Where Tidy cannot
// remove them, the reports go to a series of keys. Store and Tidy may run beside each other.
type Reporter struct {
	f *Files

	mu sync.Mutex
	// apart is true while reports go to key, which has taken so many writes. It counts once placed is.
	placed, apart bool
	key           string
	keyWrites     int
	// untidied counts the writes since Tidy last ran, and unfreed those since it last succeeded.
	untidied, unfreed int
	tidied            time.Time
	// resting is true if trying again soon would be of no use.
	resting bool
	// roster is what status.json last said of the members.
	roster string
	// heard is the protocol that each member's manager had when it last answered anyone.
	heard map[model.Name]model.Protocol
}

// Reporter does no I/O.
func (f *Files) Reporter() *Reporter { return &Reporter{f: f, heard: map[model.Name]model.Protocol{}} }

// Store writes a report. Calls must not overlap.
func (r *Reporter) Store(ctx context.Context, status model.Status) error {
	key, err := r.nextKey(ctx)
	if err != nil {
		return err
	}
	status = r.recall(status)
	// The first release reads only status.json, and may come back: it needs the voters then.
	roster := fmt.Sprint(status.Generation, status.Roster.Voters)
	var usual error
	if key == statusKey || status.HasOlderManager() || roster != r.roster {
		if usual = r.f.SetStatus(ctx, status); usual == nil || key != statusKey {
			r.roster = roster
		}
	}
	if key == statusKey {
		return usual
	}
	if err := save(ctx, r.f, r.f.put, key, status); err != nil || !status.HasOlderManager() {
		return err
	}
	return usual
}

func (r *Reporter) nextKey(ctx context.Context) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.placed {
		files, err := r.f.reportFiles(ctx)
		if err != nil {
			return "", err
		}
		r.placed, r.apart = true, len(files) > 0
		last, _ := r.f.Status(ctx) // Without it, silent members count as older ones.
		r.recall(last)
	}
	r.untidied++
	r.unfreed++
	if !r.apart {
		return statusKey, nil
	}
	// Nobody else writes to a key of ours, so we know how many versions it has.
	if r.keyWrites >= versionsPerKey {
		r.key, r.keyWrites = "", 0
	}
	r.key = cmp.Or(r.key, commandKey(reportsDir, r.f.identify(model.Command{}).ID))
	r.keyWrites++
	return r.key, nil
}

// recall keeps a member that fell silent before this manager started from counting as an older one.
func (r *Reporter) recall(status model.Status) model.Status {
	status.Members = slices.Clone(status.Members)
	for i, m := range status.Members {
		if m.Answers || m.Protocol > 0 {
			r.heard[m.Name] = m.Protocol
		}
		status.Members[i].Protocol = r.heard[m.Name]
	}
	return status
}
