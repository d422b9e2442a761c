package socket

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
)

func healthy(cluster string) func(context.Context) model.Status {
	return func(context.Context) model.Status { return model.Status{Cluster: cluster, Verdict: model.Healthy} }
}

func serve(t *testing.T, dir, cluster string) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() {
		done <- Serve(ctx, dir, cluster, struct{}{}, healthy(cluster))
	}()
	return func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	}
}

func await(t *testing.T, dir, want string) {
	t.Helper()
	need.Eventually(t, 20*readLimit, want, func(ctx context.Context) error {
		statuses, err := Statuses(ctx, dir)
		got := ""
		for _, s := range statuses {
			got += fmt.Sprintf("%s=%s ", s.Cluster, s.Verdict)
		}
		if got != want {
			return errors.Join(fmt.Errorf("got %q", got), err)
		}
		return nil
	})
}

func TestTwoClustersUnderALongPath(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 50))
	stopMain, stopEvents := serve(t, dir, "etcd"), serve(t, dir, "etcd-events")
	await(t, dir, "etcd=healthy etcd-events=healthy ")
	if info, err := os.Stat(filepath.Join(dir, "etcd.sock")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("socket: %v, %v", info, err)
	}
	if err := Serve(t.Context(), dir, "etcd", struct{}{}, healthy("etcd")); !errors.Is(err, fsutil.ErrLocked) {
		t.Errorf("a second daemon got %v", err)
	}
	stopMain()
	stopEvents()
	if _, err := Statuses(t.Context(), dir); !errors.Is(err, ErrNoDaemon) {
		t.Errorf("after the stop: %v", err)
	}
}

func TestHungThenDeadThenRestarted(t *testing.T) {
	dir := t.TempDir()
	listener, err := listen(filepath.Join(dir, "etcd.sock"))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"does not answer", "is not running"} {
		got, err := Statuses(t.Context(), dir)
		if err != nil || got[0].Verdict != model.Down || !strings.Contains(got[0].Summary, want) {
			t.Errorf("got %+v, %v; want %q", got, err, want)
		}
		listener.Close()
	}
	defer serve(t, dir, "etcd")()
	await(t, dir, "etcd=healthy ")
}

func TestAnAnswerPastTheLimitIsRefused(t *testing.T) {
	const topic = Topic[model.Status]("long")
	dir := t.TempDir()
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() {
		long := func(context.Context) model.Status { return model.Status{Summary: strings.Repeat("a", maxReply)} }
		done <- topic.Answer(long)(ctx, dir, "etcd")
	}()
	need.Eventually(t, 20*readLimit, "the refusal", func(ctx context.Context) error {
		if _, err := topic.Ask(ctx, dir, "etcd"); !errors.Is(err, fsutil.ErrTooLarge) {
			return errors.Join(errors.New("it is not refused for its size"), err)
		}
		return nil
	})
	cancel()
	need.NoError(t, <-done)
}
