package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"etcd-manager/cmd/etcd-manager/internal/operator"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
)

const kopsBackup = "2026-12-25T09:37:32Z-000002"

// operator runs command lines against one directory store.
type testOperator struct {
	t     *testing.T
	dir   string
	files *controlfile.Files
	typed string // What the next command reads as its input.
}

func newOperator(t *testing.T) *testOperator {
	o := &testOperator{t: t, dir: t.TempDir()}
	s, err := stores.Open(o.dir, nil)
	o.must(err)
	o.files = controlfile.New(s)
	return o
}

// withSample unpacks a store of kOps' etcd-manager, without its queued restore.
func (o *testOperator) withSample(archive string) *testOperator {
	o.must(exec.Command(need.Program(o.t, "tar"), "-xzf", need.Shared(o.t, "kops-etcd-manager/"+archive), "-C", o.dir, "--exclude", "_command.json").Run())
	return o
}

// withCluster stores the report of voters a, b and c on etcd 3.6.18, and a spare.
func (o *testOperator) withCluster(dead ...model.Name) *testOperator {
	ctx, version := o.t.Context(), model.Version{Major: 3, Minor: 6, Patch: 18}
	s := model.Status{Cluster: "etcd", Time: time.Now(), Verdict: model.Healthy, Generation: "first", Spec: model.Spec{MemberCount: 3, EtcdVersion: version}}
	for i, role := range []model.Role{model.RoleLeader, model.RoleVoter, model.RoleVoter, model.RoleSpare} {
		m := model.MemberStatus{Name: model.Name(rune('a' + i)), Role: role}
		if !strings.Contains(model.JoinNames(dead), string(m.Name)) {
			m.Answers, m.Healthy, m.HasData, m.Revision, m.Version = true, true, role.Votes(), 4711, version
			m.Binaries = []model.Binary{{Nominal: version, Actual: version, Path: "etcd"}}
		}
		s.Members = append(s.Members, m)
	}
	if len(dead) > 1 {
		s.Verdict = model.Down
	}
	_, err := o.files.Record(ctx, model.Generation{Token: s.Generation})
	o.must(errors.Join(err, o.files.SetSpec(ctx, s.Spec), o.files.MarkCreated(ctx), o.files.SetStatus(ctx, s)))
	return o
}

func (o *testOperator) must(err error) {
	o.t.Helper()
	if err != nil {
		o.t.Fatal(err)
	}
}

func (o *testOperator) try(args ...string) (code int, stdout, stderr string) {
	var out, errOut strings.Builder
	code = execute(o.t.Context(), append([]string{"--backup-store", o.dir}, args...), strings.NewReader(o.typed), &out, &errOut)
	return code, out.String(), errOut.String()
}

// run requires an exit code, and each text somewhere in the output.
func (o *testOperator) run(line string, wantCode int, texts ...string) (stdout string) {
	o.t.Helper()
	code, stdout, stderr := o.try(strings.Fields(line)...)
	if code != wantCode {
		o.t.Fatalf("%s: exit code %d, want %d\n%s%s", line, code, wantCode, stdout, stderr)
	}
	for _, text := range texts {
		if !strings.Contains(stdout+stderr, text) {
			o.t.Fatalf("%s: the output lacks %q\n%s%s", line, text, stdout, stderr)
		}
	}
	return stdout
}

func (o *testOperator) view() controlfile.View {
	o.t.Helper()
	v, err := o.files.Read(o.t.Context())
	o.must(err)
	return v
}

// wantQueue compares the queued commands, without their IDs, times and askers.
func (o *testOperator) wantQueue(want ...model.Command) {
	o.t.Helper()
	got := o.view().Commands
	for i := range got {
		got[i].ID, got[i].Created, got[i].By = "", time.Time{}, model.Asker{}
	}
	if diff := cmp.Diff(want, got); diff != "" {
		o.t.Fatalf("the queue (-want +got):\n%s", diff)
	}
}

func TestGetAndConfigureCluster(t *testing.T) {
	o := newOperator(t)
	o.run("get", exitError, "has no spec")
	o.run("configure-cluster --member-count 3 --dry-run", exitOK, "no manager has reported", "Nothing was changed")
	for line, want := range map[string]string{
		"": "nothing to change", "--member-count 0": "out of range", "--member-count 10": "out of range", "--member-count three": "whole number",
		"--etcd-version 3.6": "all three numbers", "--etcd-version 3.4.1": "not supported", "--etcd-version=": "built-in",
	} {
		o.run("configure-cluster "+line, exitUsage, want)
	}
	if entries, _ := os.ReadDir(o.dir); len(entries) > 0 {
		t.Fatalf("wrote %v", entries)
	}
	o.run("configure-cluster --member-count 4", exitOK, "prefer an odd count", "4 members on the built-in etcd")
	o.run("configure-cluster --etcd-version v3.6.18", exitOK, "now 4 members on etcd 3.6.18")
	o.run("configure-cluster --member-count 1", exitOK, "now 1 member on etcd 3.6.18")
	o.run("configure-cluster --member-count 1", exitOK, "already")
	o.run("get", exitOK, "Member count: 1\netcd version: 3.6.18\n")
	o.run("get --json", exitOK, `"memberCount": 1`, `"etcdVersion": "3.6.18"`)

	o.must(os.WriteFile(filepath.Join(o.dir, "control/etcd-cluster-spec"), []byte(`{"members": 3}`), 0o600))
	o.run("get", exitError, `unknown key "members"`)
	o.run("configure-cluster --member-count 3", exitError, `unknown key "members"`)
	o.run("configure-cluster --member-count 3 --etcd-version built-in", exitOK, "now 3 members on the built-in etcd")
}

func TestConfigureClusterPreviewsAndRefuses(t *testing.T) {
	o := newOperator(t).withCluster()
	before := o.view().Spec
	o.run("configure-cluster --member-count 3 --dry-run", exitOK, "No step would follow")
	o.run("configure-cluster --member-count 1 --dry-run", exitOK, " 1. "+string(model.StepRemove), " 2. "+string(model.StepRemove))
	o.run("configure-cluster --etcd-version 3.7.5", exitError, "3.7.5 is missing on a, b, c")
	if after := o.view().Spec; after != before {
		t.Fatalf("the spec became %+v", after)
	}
}

func TestRequestsNameTheLatestGeneration(t *testing.T) {
	o := newOperator(t)
	for _, line := range []string{"backup", "defrag", "pause", "resume", "reset --yes"} {
		o.run(line, exitError, "check --backup-store")
	}
	o.withCluster("c")
	o.run("replace-member a", exitError, "would cost quorum")
	o.run("replace-member z", exitError, "z is not a member")
	o.run("recover --yes --lost z", exitError, "z is not a member")
	for _, line := range []string{"backup", "defrag", "replace-member c"} {
		o.run(line, exitOK, "Queued as", line)
		o.run(line, exitOK, "Already queued as")
	}
	o.wantQueue(
		model.Command{Kind: model.CommandBackup, Generation: "first"},
		model.Command{Kind: model.CommandDefrag, Generation: "first"},
		model.Command{Kind: model.CommandReplaceMember, Generation: "first", Members: []model.Name{"c"}},
	)
}

func TestRecoverAndResetAskFirst(t *testing.T) {
	o := newOperator(t).withCluster("b", "c")
	for _, o.typed = range []string{"", "n\n", "maybe\n"} {
		o.run("reset", exitError, "Every key is lost", "a: holds data up to revision 4711", "not confirmed")
		o.run("recover --lost b", exitError, "b: does not answer; named as lost", "not confirmed")
	}
	o.wantQueue()
	o.typed = "y\r\n"
	o.run("recover --lost c --lost b,c", exitOK, "recover --lost b --lost c")
	o.typed = ""
	o.run("reset --yes", exitOK, "Every key is lost", "recover is queued ahead")
	o.wantQueue(
		model.Command{Kind: model.CommandRecover, Generation: "first", Lost: []model.Name{"b", "c"}},
		model.Command{Kind: model.CommandReset, Generation: "first"},
	)
}

func TestPauseAndResumeCommands(t *testing.T) {
	o := newOperator(t).withCluster()
	for _, step := range [][2]string{{"resume", "not paused"}, {"pause", "Paused."}, {"pause", "already"}, {"resume", "Resumed."}} {
		o.run(step[0], exitOK, step[1])
		if o.view().Paused != (step[0] == "pause") {
			t.Fatalf("%s had no effect", step[0])
		}
	}
}

func TestWaitEndsAsTheRequestDoes(t *testing.T) {
	o := newOperator(t).withCluster()
	for state, wantCode := range map[model.CommandState]int{model.CommandSucceeded: exitOK, model.CommandFailed: exitError} {
		var output string
		done := make(chan int, 1)
		go func() {
			code, stdout, stderr := o.try("defrag", "--wait")
			output = stdout + stderr
			done <- code
		}()
		need.Eventually(t, time.Minute, "the request", func(ctx context.Context) error {
			if queue := o.view().Commands; len(queue) > 0 {
				return o.files.SetResult(ctx, queue[0], model.CommandResult{State: state, Message: "so it\x1b ended"})
			}
			return errors.New("none is queued")
		})
		if code := <-done; code != wantCode || !strings.Contains(output, "so it ended") || strings.ContainsAny(output, "\r\x1b") {
			t.Fatalf("%s: exit code %d\n%q", state, code, output)
		}
	}
	o.run("list-commands", exitOK, "succeeded: so it ended", "failed: so it ended")
}

func TestProgressBar(t *testing.T) {
	for columns, want := range map[int]string{0: " 50% copying the snapshot\n", 36: "\r\x1b[K[##########          ]  50% copying"} {
		var out strings.Builder
		progressBar{&out, columns}.show(operator.Progress{Percent: 50, Message: "copying\nthe snapshot"})
		if out.String() != want {
			t.Errorf("with %d columns: %q, want %q", columns, &out, want)
		}
	}
}

func TestListAndDeleteCommands(t *testing.T) {
	o := newOperator(t)
	o.run("configure-cluster --member-count 3", exitOK)
	o.run("list-commands", exitOK, "No command")
	o.run("list-commands --json", exitOK, "[]")
	o.must(exec.Command(need.Program(t, "tar"), "-xzf", need.Shared(t, "kops-etcd-manager/store.tar.gz"), "-C", o.dir).Run())
	o.run("defrag", exitOK)
	o.run("list-commands", exitOK, "restore-backup "+kopsBackup, "queued by kOps")
	o.run("delete-command ../etcd-cluster-spec", exitError, "no queued command")
	o.run("delete-command "+kopsBackup, exitOK, "Withdrew")
	var left []model.Command
	o.must(json.Unmarshal([]byte(o.run("list-commands --json", exitOK)), &left))
	if len(left) != 1 || left[0].Kind != model.CommandDefrag {
		t.Fatalf("left %+v", left)
	}
	o.must(o.files.SetResult(t.Context(), left[0], model.CommandResult{State: model.CommandRunning, Percent: 30, Message: "on b"}))
	o.run("list-commands", exitOK, "running, 30%: on b")
	o.run("delete-command "+string(left[0].ID), exitOK, "it had begun")
	o.wantQueue()
}

func TestAStoreOfANewerReleaseIsLeftAlone(t *testing.T) {
	o := newOperator(t).withSample("store.tar.gz").withCluster()
	o.must(os.WriteFile(filepath.Join(o.dir, "control/etcd-manager/generations/000002.json"), []byte(`{"format": 99}`), 0o600))
	for _, line := range []string{"configure-cluster --member-count 5", "pause", "reset --yes", "restore-backup latest", "import-backup x"} {
		o.run(line, exitError, "000002.json has format version 99")
	}
}
