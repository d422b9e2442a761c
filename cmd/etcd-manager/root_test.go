package main

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"etcd-manager/internal/text"
)

// typeLine runs a command line in this process.
func typeLine(ctx context.Context, args ...string) (code int, stdout, stderr string) {
	var out, errOut strings.Builder
	code = execute(ctx, args, strings.NewReader(""), &out, &errOut)
	return code, out.String(), errOut.String()
}

func expectLine(t *testing.T, line string, wantCode int, want string) {
	t.Helper()
	if code, stdout, stderr := typeLine(t.Context(), strings.Fields(line)...); code != wantCode || !strings.Contains(stdout+stderr, want) {
		t.Errorf("%q: exit code %d, want %d and %q in:\n%s%s", line, code, wantCode, want, stdout, stderr)
	}
}

// program is the real program, run under a name.
func program(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(self, args...)
	cmd.Args[0], cmd.Env = name, append(os.Environ(), asMain+"=1")
	return cmd
}

func TestEverySpellingOfAFlag(t *testing.T) {
	for line, want := range map[string]string{
		"-cluster-name etcd -v=6 --volume-tag a=b -insecure":     "run --cluster-name=etcd --v=6 --volume-tag=a=b --insecure",
		"--containerized true --insecure --grpc_port 1 -v 2":     "run --containerized=true --insecure --grpc-port=1 --v=2",
		"-logtostderr -log-file /x --hosts-file= -dns-suffix -a": "run --logtostderr --log_file=/x --hosts-file= --dns-suffix=-a",
		"--cluster-name status":                                  "run --cluster-name=status",
		"-backup-store get --json status -w":                     "status --backup-store=get --json --watch",
		"init-pki -- -dir":                                       "init-pki -- -dir",
		"-h":                                                     "--help",
		"-version":                                               "--version",
	} {
		got, err := normalize(newRootCommand(&globals{}), strings.Fields(line))
		if err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s became %q, %v; want %s", line, got, err, want)
		}
	}
}

func TestMistakesGetASuggestionAndExitCode2(t *testing.T) {
	for line, want := range map[string]string{
		"stauts":                         "did you mean `etcd-manager status`?",
		"frob\x1bnicate":                 "`etcd-manager --help` lists",
		"completion bsh":                 "did you mean `etcd-manager completion bash`?",
		"--clustr-name=etcd":             "did you mean --cluster-name?",
		"status --wach":                  "did you mean --watch?",
		"--zzzzzz":                       "`etcd-manager run --help` lists",
		"--watch":                        "unknown flag --watch",
		"--cluster-name --insecure":      "--cluster-name needs a value",
		"status extra":                   "the usage is etcd-manager status",
		"init-pki":                       "init-pki DIR",
		"dev --base-port=x":              "--base-port",
		"dev --base-port=65530":          "out of range",
		"run":                            "--cluster-name is missing",
		"doctor --config=/nonexistent":   "/nonexistent",
		"status --config=/nonexistent":   "/nonexistent",
		"status --backup-store=gs://b/p": "gs",
	} {
		expectLine(t, line, exitUsage, want)
	}
}

func TestBadSettingsStopTheDaemonBeforeAnyWrite(t *testing.T) {
	dir := t.TempDir()
	base := strings.ReplaceAll("--cluster-name=etcd --backup-store=@/store --data-dir=@/data --state-dir=@/state --pki-dir=@/pki ", "@", dir)
	for flags, want := range map[string]string{
		"":                              "init-pki",
		"--backup-store=memfs://b/p":    "memfs",
		"--backup-recipient=nonsense":   "--backup-recipient",
		"--volume-provider=alicloud":    "scaleway, external, local",
		"--peer-urls=https://__name__/": "--peer-urls",
	} {
		expectLine(t, base+flags, exitUsage, want)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left %v, %v", left, err)
	}
}

func TestEveryCommandHasHelpWithAnExample(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		expectLine(t, strings.TrimPrefix(cmd.CommandPath(), "etcd-manager")+" --help", exitOK, "Examples:")
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	visit(newRootCommand(&globals{}))
	expectLine(t, "", exitOK, "Available Commands")
	expectLine(t, "help status", exitOK, "3 degraded")
	expectLine(t, "completion zsh", exitOK, "#compdef etcd-manager")
	expectLine(t, "__complete doc", exitOK, "doctor")
}

func TestVersionCommand(t *testing.T) {
	expectLine(t, "version", exitOK, "etcd 3.7.")
	expectLine(t, "version --json", exitOK, `"version": "`+buildVersion())
	expectLine(t, "--version", exitOK, "etcd-manager "+buildVersion())
}

func TestInitPKIThenDoctor(t *testing.T) {
	dir := t.TempDir()
	doctor := strings.ReplaceAll("doctor --cluster-name=etcd --backup-store=@/store --data-dir=@/data --state-dir=@/state --pki-dir=@/pki", "@", dir)
	expectLine(t, doctor, exitError, "init-pki")
	expectLine(t, "init-pki "+dir+"/pki", exitOK, "Created")
	expectLine(t, "init-pki "+dir+"/pki", exitOK, "Nothing was changed")
	expectLine(t, doctor+" --json", exitError, `"check": "certificates",`+"\n"+`    "result": "ok"`)
}

func TestTheProgramAnswersToItsOtherNames(t *testing.T) {
	dir := t.TempDir()
	log := filepath.Join(dir, "etcd.log")
	runner := program(t, "/go-runner", "--log-file="+log, "--also-stdout", program(t, "").Path, "--volume-provider=alicloud")
	out, _ := runner.Output()
	if logged, err := os.ReadFile(log); err != nil || string(logged) != string(out) || !strings.Contains(string(out), `"alicloud"`) || runner.ProcessState.ExitCode() != exitUsage {
		t.Errorf("go-runner: %v, output %q, log %q, %v", runner.ProcessState, out, logged, err)
	}
	if out, err := program(t, "/bin/etcd-manager-ctl", "-backup-store="+dir, "-member-count=3", "-etcd-version=3.6.18", "configure-cluster").CombinedOutput(); err != nil {
		t.Errorf("etcd-manager-ctl: %v\n%s", err, out)
	}
	expectLine(t, "get --backup-store "+dir, exitOK, "3.6.18")
}

func TestJSONHasNoControlCharacters(t *testing.T) {
	const outside = "a\x1b\x7f\u009b\u202eé"
	var out strings.Builder
	var back string
	if err := printJSON(&out, outside); err != nil || json.Unmarshal([]byte(out.String()), &back) != nil || back != outside || text.Clean(out.String()) != strings.Replace(out.String(), "\n", " ", 1) {
		t.Errorf("got %q, %v", out.String(), err)
	}
}

func TestThePublicRootsAreEmbedded(t *testing.T) {
	if n := len(publicRoots().Subjects()); n < 50 { //nolint:staticcheck // It is not the system's pool.
		t.Errorf("%d roots", n)
	}
}
