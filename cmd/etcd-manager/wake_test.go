package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/cmd/etcd-manager/internal/daemon"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/socket"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
)

func TestAChangeOnANodeWakesItsDaemon(t *testing.T) {
	stateDir, store := t.TempDir(), t.TempDir()
	s, err := stores.Open(store, nil)
	need.NoError(t, err)
	files := controlfile.New(s)
	need.NoError(t, files.SetSpec(t.Context(), model.Spec{MemberCount: 3}))

	var woken, sawPause atomic.Int64
	wake := daemon.WakeTopic.Answer(func(ctx context.Context) struct{} {
		if view, err := files.Read(ctx); err == nil && view.Paused {
			sawPause.Add(1)
		}
		woken.Add(1)
		return struct{}{}
	})
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		settings := config.Daemon{StateDir: stateDir}.Only(config.Cluster{Name: "main", BackupStore: store})
		need.NoError(t, socket.Serve(t.Context(), stateDir, "main", settings, func(context.Context) model.Status { return model.Status{} }, wake))
	})
	need.Eventually(t, time.Minute, "the sockets", func(context.Context) error {
		_, settings := os.Stat(filepath.Join(stateDir, "main.settings"))
		_, wake := os.Stat(filepath.Join(stateDir, "main.wake"))
		return errors.Join(settings, wake)
	})

	expectLine(t, "get --state-dir "+stateDir, exitOK, "")
	expectLine(t, "pause --state-dir "+stateDir, exitOK, "")
	need.Eventually(t, time.Minute, "the daemon to be woken", func(context.Context) error {
		if woken.Load() == 0 {
			return errors.New("it sleeps")
		}
		return nil
	})
	if woken.Load() != 1 || sawPause.Load() != 1 {
		t.Errorf("woken %d times, %d of them after the change; want once, after it", woken.Load(), sawPause.Load())
	}
}
