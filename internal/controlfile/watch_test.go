package controlfile

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/stores"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
)

func TestWatchTellsOfCommandsAndTheSpecAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := stores.Open(t.TempDir(), nil)
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		f, changes := New(s), make(chan struct{}, 100)
		go f.Watch(ctx, func() bool { return false }, func() { changes <- struct{}{} })
		expect := func(want int, err error) {
			t.Helper()
			_ = wait.For(ctx, 10*hintInterval)
			if err != nil || len(changes) != want {
				t.Fatalf("told of %d changes, want %d: %v", len(changes), want, err)
			}
			synctest.Wait()
		}
		expect(0, f.SetStatus(ctx, model.Status{}))
		_, err = f.Queue(ctx, model.Command{Kind: model.CommandBackup})
		expect(1, err)
		expect(2, f.SetSpec(ctx, model.Spec{MemberCount: 3}))
	})
}

func TestWatchLooksAtADirectoryMoreOftenWhileUrgent(t *testing.T) {
	for urgent, want := range map[bool]time.Duration{false: hintInterval, true: urgentHintInterval} {
		synctest.Test(t, func(t *testing.T) {
			s, err := stores.Open(t.TempDir(), nil)
			need.NoError(t, err)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			f, began := New(s), time.Now()
			need.NoError(t, f.SetSpec(ctx, model.Spec{MemberCount: 3}))
			f.Watch(ctx, func() bool { return urgent }, cancel)
			same(t, time.Since(began), want)
		})
	}
}

func TestWatchPaysForLooksOnlyWhileUrgent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := stores.Open(t.TempDir(), nil)
		need.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var urgent atomic.Bool
		var changes atomic.Int64
		f := New(struct{ store.Store }{s}) // Without LastChange, as a bucket is.
		go f.Watch(ctx, urgent.Load, func() { changes.Add(1) })
		expect := func(want int64) {
			t.Helper()
			need.NoError(t, wait.For(ctx, 3*urgentInterval))
			synctest.Wait()
			same(t, changes.Load(), want)
		}
		_, err = f.Queue(ctx, model.Command{Kind: model.CommandBackup})
		need.NoError(t, err)
		expect(0)
		urgent.Store(true)
		expect(1)
		_, err = f.Queue(ctx, model.Command{Kind: model.CommandReset})
		need.NoError(t, err)
		expect(2)
	})
}
