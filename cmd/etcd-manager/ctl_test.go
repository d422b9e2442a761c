package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"etcd-manager/test/need"
)

func TestCtlPrintsWhatUpstreamPrints(t *testing.T) {
	o := newOperator(t).withSample("store.tar.gz")
	sample, err := os.ReadFile(need.Shared(t, "kops-etcd-manager/ctl-output.txt"))
	o.must(err)
	var got, stderr strings.Builder
	for line := range strings.Lines(string(sample)) {
		typed, isCommand := strings.CutPrefix(line, "$ "+ctlName)
		if !isCommand {
			continue
		}
		fmt.Fprint(&got, line)
		if code := runCtl(t.Context(), strings.Fields(strings.ReplaceAll(typed, "/mnt/backups", o.dir)), &got, &stderr); code != exitOK {
			t.Fatalf("%s: exit code %d\n%s", typed, code, &stderr)
		}
		if found, _ := filepath.Glob(o.dir + "/control/*/_command.json"); len(found) > 0 {
			t.Fatalf("%s wrote %s", typed, found)
		}
	}
	timestamp := regexp.MustCompile(`timestamp:\d{19} `)
	undated := func(s string) string { return timestamp.ReplaceAllString(s, "timestamp:T ") }
	if diff := cmp.Diff(undated(string(sample)), undated(strings.ReplaceAll(got.String(), o.dir, "/mnt/backups"))); diff != "" {
		t.Fatalf("(-upstream +ours)\n%s", diff)
	}
}

func TestCtlCommandLines(t *testing.T) {
	o := newOperator(t).withSample("store.tar.gz")
	for _, c := range []struct {
		line string
		code int
		want string
	}{
		{"-v=0 -logtostderr", exitOK, "member_count:3"},
		{"configure-cluster --member-count 1", exitOK, `member_count:1 etcd_version:"3.6.18"`},
		{"-member-count=0 configure-cluster", exitUsage, "out of range"},
		{"-help", exitOK, "Usage:"},
		{"-force", exitUsage, "-force"},
		{"restore-backup", exitUsage, "restore-backup NAME"},
		{"restore-backup 2020-01-01T00:00:00Z-000001", exitError, "there is no backup"},
		{"delete-command " + kopsBackup, exitOK, "no queued command"},
		{"-backup-store= get", exitUsage, "--backup-store is missing"},
	} {
		var out strings.Builder
		code := runCtl(t.Context(), append([]string{"-backup-store", o.dir}, strings.Fields(c.line)...), &out, &out)
		if code != c.code || !strings.Contains(out.String(), c.want) {
			t.Errorf("%s: exit code %d, want %d and %q\n%s", c.line, code, c.code, c.want, &out)
		}
	}
	o.wantQueue()
}
