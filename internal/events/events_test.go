package events

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/redact"
	"etcd-manager/internal/store"
)

// bucket counts requests. It has no Put, so a file that is rewritten would panic.
type bucket struct {
	store.Store
	mu              sync.Mutex
	files           map[string][]byte
	requests        int
	down, undeleted error
}

func newBucket() *bucket { return &bucket{files: map[string][]byte{}} }

func (b *bucket) call(f func() error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.requests++; b.down != nil {
		return b.down
	}
	return f()
}

// set changes the bucket's health, and returns the requests since the last call.
func (b *bucket) set(down error) (requests int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	requests, b.requests, b.down = b.requests, 0, down
	return requests
}

func (b *bucket) Create(_ context.Context, key string, data []byte) error {
	return b.call(func() error {
		if b.files[key] != nil {
			return store.ErrExists
		}
		b.files[key] = data
		return nil
	})
}

func (b *bucket) Get(_ context.Context, key string) (r io.ReadCloser, err error) {
	err = b.call(func() error { r = io.NopCloser(bytes.NewReader(b.files[key])); return nil })
	return r, err
}

func (b *bucket) List(context.Context, string) (objects []store.Object, err error) {
	err = b.call(func() error {
		for key := range b.files {
			objects = append(objects, store.Object{Key: key})
		}
		return nil
	})
	return store.Listing(objects), err
}

func (b *bucket) Delete(_ context.Context, key string) error {
	return b.call(func() error {
		if b.undeleted == nil {
			delete(b.files, key)
		}
		return b.undeleted
	})
}

func TestWhatHappensWhileTheStoreIsAwayReachesItLater(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		b := newBucket()
		var j *Journal
		var stop func()
		start := func() model.Told {
			j = NewJournal(dir, "etcd", b, redact.New(nil, "PLANTED"))
			told := j.Load(t.Context())
			ctx, cancel := context.WithCancel(t.Context())
			var running sync.WaitGroup
			running.Go(func() { j.Run(ctx) })
			stop = func() { cancel(); running.Wait() }
			return told
		}
		told := model.Told{Recorded: model.Recorded{Serial: 7}}
		record := func(message string) { j.Record(told, model.Event{Time: time.Now(), Message: message}) }
		stored := func() []model.Event {
			time.Sleep(2 * time.Minute)
			events, warnings, err := Read(t.Context(), b, Query{})
			if err != nil || warnings != nil {
				t.Fatal(warnings, err)
			}
			return events
		}
		start()
		defer func() { stop() }()
		record("first PLANTED\x1b")
		if time.Sleep(time.Hour); b.set(errors.New("away")) > 0 {
			t.Error("a store that may be another cluster's was asked")
		}
		j.OwnStore(true)
		record("second")
		time.Sleep(time.Minute)
		stop()
		if kept, err := ReadLocal(dir, "etcd"); len(kept) != 2 || start().Recorded.Serial != 7 {
			t.Fatal(kept, err)
		}
		j.OwnStore(true)
		time.Sleep(time.Minute)
		b.set(nil)
		if got := stored(); len(got) != 2 || got[0].Message != "first [redacted]" || len(b.files) != 1 {
			t.Errorf("the store has %v", got)
		}

		b.set(nil)
		if err := os.Remove(j.path); err != nil {
			t.Fatal(err)
		}
		time.Sleep(30 * 24 * time.Hour)
		if _, err := os.Stat(j.path); b.set(errors.New("away")) > 0 || err == nil {
			t.Error("an idle journal touched the store or the disk")
		}

		for range maxUnsent + 5 {
			record("more")
		}
		b.set(nil)
		if got := stored(); len(got) != maxUnsent+3 || !strings.Contains(got[2].Message, "5 events") || len(j.Kept()) != maxKept {
			t.Errorf("%d stored and %d kept: %v", len(got), len(j.Kept()), got[2])
		}

		j.keepFile = true // Spares the disk.
		for range 3600 {
			record("storm")
			time.Sleep(time.Second)
		}
		if got := stored(); len(got) != maxUnsent+3+3600 || len(b.files) > 130 {
			t.Errorf("%d events in %d files", len(got), len(b.files))
		}
	})
}

func TestReadingAndRetention(t *testing.T) {
	b, now := newBucket(), time.Unix(2e9, 0)
	for day := range 300 {
		e := model.Event{ID: fmt.Sprint(day), Time: now.AddDate(0, 0, -day), Message: "own"}
		twin := model.Event{ID: e.ID, Time: e.Time, Member: "a"}
		if err := errors.Join(Append(t.Context(), b, e), Append(t.Context(), b, e), Append(t.Context(), b, twin)); err != nil {
			t.Fatal(err)
		}
	}
	const foreign, damaged = "events/00-notes.json", "events/20330518T033320.000Z-0000000000000000.json"
	b.files[foreign], b.files[damaged] = []byte("x"), []byte("{")
	for q, want := range map[Query]int{{Limit: 5}: 5, {Since: now.AddDate(0, 0, -2)}: 3} {
		b.set(nil)
		got, warnings, err := Read(t.Context(), b, q)
		if err != nil || len(got) != want || got[want-1].ID != "0" || got[0].Message != "own" || len(warnings) != 1 || b.requests > 70 {
			t.Errorf("%v: %v, %v, %v, in %d requests", q, got, warnings, err, b.requests)
		}
	}

	b.set(nil)
	b.undeleted = store.ErrDenied
	if err := Prune(t.Context(), b, now); err != nil || b.requests != 2 {
		t.Errorf("without the right to delete: %v, in %d requests", err, b.requests)
	}
	b.undeleted = nil
	for _, c := range []struct{ years, left int }{{0, 2*90 + 2}, {50, minFiles + 1}} {
		if err := Prune(t.Context(), b, now.AddDate(c.years, 0, 0)); err != nil || len(b.files) != c.left || b.files[foreign] == nil {
			t.Errorf("%v: %d files are left, %v", c, len(b.files), err)
		}
	}
}

func FuzzAStoredFile(f *testing.F) {
	f.Add([]byte(`{"format":1,"events":[{"id":"a","time":"2026-01-02T15:04:05Z"},{"id":"a"}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		b := newBucket()
		b.files["events/20260102T150405.000Z-0000000000000000.json"] = data
		if got, warnings, err := Read(t.Context(), b, Query{Limit: 1}); err != nil || len(got)+len(warnings) > 1 {
			t.Error(got, warnings, err)
		}
	})
}

func TestAFilePastTheLimitHidesNoOther(t *testing.T) {
	b := newBucket()
	b.files[prefix+"20010101T000000.000Z-0123456789abcdef.json"] = make([]byte, maxFile+1)
	if err := Append(t.Context(), b, model.Event{ID: "sound", Time: time.Now()}); err != nil {
		t.Fatal(err)
	}
	events, warnings, err := Read(t.Context(), b, Query{})
	if err != nil || len(events) != 1 || len(warnings) != 1 || !strings.Contains(warnings[0], "abcdef.json is larger than the limit") {
		t.Errorf("got %v, the warnings %q, and %v", events, warnings, err)
	}
}
