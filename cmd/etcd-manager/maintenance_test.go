package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/internal/model"
)

// report changes the stored status.
func (o *testOperator) report(change func(*model.Status)) {
	s, err := o.files.Status(o.t.Context())
	o.must(err)
	change(&s)
	o.must(o.files.SetStatus(o.t.Context(), s))
}

// upgraded gives every member this release, 1 GiB of live data and 19 GiB of free disk.
func (o *testOperator) upgraded() *testOperator {
	o.report(func(s *model.Status) {
		s.Space = model.Space{Size: 1 << 30, Live: 1 << 30, Quota: 2 << 30}
		for i := range s.Members {
			m := &s.Members[i]
			m.Protocol, m.Quota, m.DBSize, m.FreeBytes = model.CurrentProtocol, 2<<30, 1<<30, 19<<30
		}
	})
	return o
}

func TestConfigureQuota(t *testing.T) {
	newOperator(t).run("configure-cluster --quota 8GiB", exitError, "no sign of a cluster")
	o := newOperator(t).withCluster()
	o.run("configure-cluster --quota 8GiB", exitError, "a, b, c is too old")
	o.upgraded()
	for _, size := range []string{"", "8", "0", "-1GiB", "1,5GiB", "lots", "2TiB", "16EiB"} {
		o.run("configure-cluster --quota="+size, exitUsage, "16MiB to 1TiB")
	}
	o.run("configure-cluster --quota 1GiB --member-count 5", exitError, "1.0 GiB of live data", "nothing was changed")
	o.run("configure-cluster --quota 10GiB", exitError, "the volume of a has 20.0 GiB")
	o.run("configure-cluster --quota 8GiB --etcd-version 3.7.5", exitError, "missing")
	o.run("configure-cluster --quota 8GiB --dry-run", exitOK, "would be 8.0 GiB", "b, c, a")
	if v := o.view(); !v.QuotaMissing || v.Spec.MemberCount != 3 {
		t.Fatalf("the store has changed: %+v", v)
	}
	if told := o.run("events", exitOK); strings.Contains(told, "quota") {
		t.Errorf("what changed nothing is on record: %s", told)
	}

	specFile, quotaFile := filepath.Join(o.dir, "control/etcd-cluster-spec"), filepath.Join(o.dir, "control/etcd-manager/quota.json")
	o.run("configure-cluster --quota 8Gi --member-count 5", exitOK, "now 5 members", "now 8.0 GiB")
	o.run("configure-cluster --quota 8589934592", exitOK, "already 8.0 GiB")
	o.run("get", exitOK, "Quota: 8.0 GiB")
	o.run("get --json", exitOK, `"quota": 8589934592`, `"memberCount": 5`)
	if spec, err := os.ReadFile(specFile); err != nil || strings.Contains(string(spec), "uota") {
		t.Errorf("kOps' spec is %s: %v", spec, err)
	}

	o.must(os.WriteFile(quotaFile, []byte(`{"format": 1, "bytes": 8}`), 0o600))
	if v := o.view(); v.Quota != 0 || v.QuotaMissing || len(v.Warnings) != 1 {
		t.Errorf("a broken file reads as %+v", v)
	}
	o.run("configure-cluster --quota 1.125GiB", exitOK, "will be degraded", "now 1.1 GiB")
}

func TestCompactAndMoveLeader(t *testing.T) {
	o := newOperator(t).withCluster()
	o.run("compact", exitError, "too old to know compact")
	o.upgraded()
	o.run("move-leader x", exitError, "x is not a member")
	o.run("move-leader d", exitError, "d is a spare")
	o.run("move-leader b c", exitUsage)
	o.wantQueue()
	o.run("move-leader b", exitOK, "Queued")
	o.wantQueue(model.Command{Kind: model.CommandMoveLeader, Generation: "first", Members: []model.Name{"b"}})
	o.run("compact", exitOK, "Queued")
}

func TestCanStopThroughTheStore(t *testing.T) {
	o := newOperator(t).withCluster("c")
	o.run("can-stop", exitUsage, "name the member")
	o.run("can-stop x --wait", exitUsage, "a, b, c, d")
	o.run("can-stop a", exitDegraded, "etcd: NO", "wait for c")
	o.run("can-stop a --wait --timeout 1ms --json", exitDegraded, `"canStop": false`)

	if code, _, _ := o.try("can-stop", "c", "--backup-store="); code != exitUsage {
		t.Errorf("with an empty store the exit code is %d", code)
	}

	// A yes needs a report from after the question.
	done := make(chan int)
	go func() {
		code, _, _ := o.try("can-stop", "c")
		done <- code
	}()
	for renew := time.Tick(50 * time.Millisecond); ; {
		select {
		case code := <-done:
			if code != exitOK {
				t.Errorf("exit code %d", code)
			}
			return
		case <-renew:
			o.report(func(s *model.Status) { s.Time = time.Now() })
		}
	}
}

func TestCanStopTakesNoReportOfBeforeTheQuestion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newOperator(t).withCluster()
		time.Sleep(time.Second)
		done := make(chan int)
		go func() {
			code, _, _ := o.try("can-stop", "a")
			done <- code
		}()
		synctest.Wait()
		o.report(func(s *model.Status) { s.Time = s.Time.Add(time.Millisecond) })
		time.Sleep(2 * canStopInterval)
		o.report(func(s *model.Status) { s.Time, s.Members[1].Healthy = time.Now(), false })
		if code := <-done; code != exitDegraded {
			t.Errorf("exit code %d", code)
		}
	})
}
