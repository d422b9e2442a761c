package control

import (
	"context"
	"testing"
	"testing/synctest"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

func TestWatchTellsOfCommandsAndTheSpecAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := store.Open(t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		f, changes := New(s), make(chan struct{}, 100)
		go f.Watch(ctx, func() { changes <- struct{}{} })
		expect := func(want int, err error) {
			t.Helper()
			if _ = wait.For(ctx, 10*glanceInterval); err != nil || len(changes) != want {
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
