package main

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"etcd-manager/test/need"
)

// allCommands lists the commands as a user meets them.
func allCommands() (all []*cobra.Command) {
	root := newRootCommand(&globals{})
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	finishCommands(root)
	all = append(all, root)
	for i := 0; i < len(all); i++ {
		all = append(all, all[i].Commands()...)
	}
	return all
}

func TestEveryCommandHasTheUsualFlags(t *testing.T) {
	for _, cmd := range allCommands() {
		// These print a log, a script or a manual.
		if !cmd.Runnable() || slices.Contains([]string{"run", "dev", "man", "help"}, cmd.Name()) || cmd.Parent().Name() == "completion" {
			continue
		}
		if o := cmd.Flags().ShorthandLookup("o"); o == nil || o.Name != "output" || cmd.Flag("json") == nil {
			t.Errorf("%s lacks --json and -o: give it a --json, or mark it with narrates", cmd.CommandPath())
		}
		if cmd.Flag("wait") != nil && cmd.Flag("timeout") == nil {
			t.Errorf("%s has --wait and no --timeout", cmd.CommandPath())
		}
	}
}

func expectSameData(t *testing.T, asJSON, asYAML string) {
	t.Helper()
	var want, got any
	need.NoError(t, json.Unmarshal([]byte(asJSON), &want))
	if err := yaml.UnmarshalStrict([]byte(asYAML), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%v: the YAML\n%s\nis not the JSON\n%s", err, asYAML, asJSON)
	}
}

func TestYAMLHoldsWhatJSONDoes(t *testing.T) {
	for _, value := range []string{
		`[]`, `{}`, `"no"`, `[[],[1,[2]],{},null]`,
		`{"items":[{"a":"x\n\n"},"y\n\n"," z\n",{"on":"1e3","b":"\u001b[2J\u202e"}],"none":[],"t":"2026-12-25T09:30:00Z","n":"012","m":{"k":[true]}}`,
	} {
		var out strings.Builder
		need.NoError(t, throughYAML(&out, func(w io.Writer) error {
			_, err := io.WriteString(w, value)
			return err
		}))
		if expectSameData(t, value, out.String()); strings.ContainsAny(out.String(), "\x1b\u202e") {
			t.Errorf("a control character in %q", out.String())
		}
	}
}

func TestOnlyTheResultIsOnStandardOutput(t *testing.T) {
	dir := t.TempDir()
	at := " --backup-store " + dir
	expectLine(t, "configure-cluster --member-count 3"+at, exitOK, "3 members")
	expectLine(t, "backup"+at, exitOK, "Queued")
	expectLine(t, "init-pki -o yaml "+dir+"/pki", exitOK, "- client.crt")
	for line, want := range map[string]string{
		"version": "etcd: 3.", "get" + at: "memberCount: 3", "list-backups" + at: "[]", "list-commands" + at: "kind: backup",
		"backup" + at: "kind: backup", "resume" + at: "paused: false", "init-pki " + dir + "/pki": "written: []",
		"configure-cluster --member-count 5 --dry-run" + at: "memberCount: 5", "reset --dry-run" + at: "dryRun: true",
	} {
		printed := func(flags string) string {
			code, stdout, stderr := typeLine(t.Context(), strings.Fields(line+" "+flags)...)
			if code != exitOK {
				t.Fatalf("%s %s: exit code %d: %s", line, flags, code, stderr)
			}
			return stdout
		}
		asJSON, asYAML := printed("--json"), printed("-oyaml")
		if expectSameData(t, asJSON, asYAML); printed("-o json") != asJSON || !strings.Contains(asYAML, want) {
			t.Errorf("%s: want %q in\n%s", line, want, asYAML)
		}
	}
	expectLine(t, "version -o xml", exitUsage, "json, yaml or text")
	expectLine(t, "version -o yaml --json", exitUsage, "give one of them")
	expectLine(t, "export-backup latest - -o json"+at, exitUsage, "name a file")
	expectLine(t, "backup --wait --timeout 1ns -o yaml"+at, exitError, "kind: backup")
}

func TestAPathWithNoStoreIsNoEmptyStore(t *testing.T) {
	for _, command := range []string{"list-backups", "list-backups --json", "list-commands", "verify-backup", "export-backup latest -", "history", "show /a", "usage", "diff --from-revision 1"} {
		for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "missing")} {
			expectLine(t, command+" --backup-store "+dir, exitError, dir+" is not a backup store")
		}
	}
}

func TestABackupGoesThroughAPipe(t *testing.T) {
	from, to, temporary := newOperator(t).withSample("store.tar.gz"), t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", temporary)
	_, snapshot, _ := from.try("export-backup", "latest", "-")
	for input, want := range map[string]string{snapshot: `"backup": "20`, "": "it is empty", "hello": "standard input cannot be imported"} {
		var out bytes.Buffer
		code := execute(t.Context(), []string{"import-backup", "-", "--json", "--backup-store", to}, strings.NewReader(input), &out, &out)
		if (code == exitOK) != (input == snapshot) || !strings.Contains(out.String(), want) {
			t.Errorf("exit code %d, want %q in: %s", code, want, &out)
		}
	}
	if left, err := os.ReadDir(temporary); err != nil || len(left) > 0 {
		t.Errorf("left %v, %v", left, err)
	}
}

func TestNoTypoLeadsToACommandThatDestroys(t *testing.T) {
	expectLine(t, "restart", exitUsage, "`systemctl restart etcd-manager`")
	for _, typo := range []string{"rest", "reste", "recovr", "remove-member", "restore-backups", "delete", "pool evcit"} {
		expectLine(t, typo, exitUsage, "--help` lists the commands")
	}
}
