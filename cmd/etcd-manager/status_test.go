package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"etcd-manager/cmd/etcd-manager/internal/status"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/socket"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
)

func TestStatusOnANode(t *testing.T) {
	dir := t.TempDir()
	line := "status --state-dir " + dir
	expectLine(t, line, exitError, "--backup-store")

	verdicts := map[string]model.Verdict{"main": model.Healthy, "events": model.Degraded, "cilium": model.Down}
	var daemons sync.WaitGroup
	t.Cleanup(daemons.Wait)
	for name, verdict := range verdicts {
		daemons.Go(func() {
			answer := func(context.Context) model.Status {
				return model.Status{Cluster: name, Verdict: verdict, Time: time.Now()}
			}
			if err := socket.Serve(t.Context(), dir, name, struct{}{}, answer); err != nil {
				t.Error(err)
			}
		})
	}
	need.Eventually(t, time.Minute, "every cluster answers", func(ctx context.Context) error {
		var answers []status.Answer
		_, stdout, stderr := typeLine(ctx, "status", "--json", "--state-dir", dir)
		if json.Unmarshal([]byte(stdout), &answers) != nil || len(answers) != len(verdicts) {
			return errors.New(stdout + stderr)
		}
		return nil
	})
	expectLine(t, line, exitDown, "main is HEALTHY")
	expectLine(t, line+" --cluster-name main", exitOK, "main is HEALTHY")
	expectLine(t, line+" --cluster-name events --json", exitDegraded, `"verdict": "degraded"`)
	expectLine(t, line+" --cluster-name other", exitUsage, `"cilium" "events" "main"`)
}

func TestStatusThroughTheStore(t *testing.T) {
	dir := t.TempDir()
	line := "status --backup-store " + dir
	expectLine(t, line, exitError, "no manager has reported")
	s, err := stores.Open(dir, nil)
	if err != nil {
		t.Fatal(err)
	}
	for age, code := range map[time.Duration]int{0: exitOK, time.Hour: exitDegraded} {
		if err := controlfile.New(s).SetStatus(t.Context(), model.Status{Cluster: "main", ReportedBy: "a", Verdict: model.Healthy, Time: time.Now().Add(-age)}); err != nil {
			t.Fatal(err)
		}
		expectLine(t, line, code, "ago by a, through the store")
	}
}

func TestWatchGoesOnThroughFailures(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	failures := 0
	stderr := writerFunc(func(p []byte) {
		failures += strings.Count(string(p), "no etcd-manager is running")
		if failures == 2 {
			interrupt()
		}
	})
	if code := execute(ctx, []string{"status", "--watch", "--state-dir", t.TempDir()}, nil, io.Discard, stderr); code != exitOK || failures != 2 {
		t.Errorf("exit code %d after %d failures", code, failures)
	}
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) { f(p); return len(p), nil }
