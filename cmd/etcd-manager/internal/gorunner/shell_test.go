package gorunner

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/test/need"
)

func script(log, command string) string {
	return "mkfifo /tmp/pipe; (tee -a " + log + " < /tmp/pipe & ) ; exec " + command + " > /tmp/pipe 2>&1"
}

func TestTheScriptsCommandGetsTheArgumentsThatAShellWouldGiveIt(t *testing.T) {
	command := need.Program(t, "printf") + ` '[%s]' --volume-tag=a=b --static-config='{"nodes":[{"id":"a b"}]}' "--dns-suffix=.x" \"y\"`
	want, err := exec.Command(need.Program(t, "sh"), "-c", command).Output()
	need.NoError(t, err)
	log := filepath.Join(t.TempDir(), "etcd.log")
	var out, errs strings.Builder
	code := RunShell([]string{"-c", script(log, command)}, &out, &errs)
	if logged, _ := os.ReadFile(log); code != 0 || out.String() != string(want) || string(logged) != string(want) {
		t.Errorf("code %d, output %q, log %q and errors %q; a shell prints %q", code, &out, logged, &errs, want)
	}
}

func TestEveryOtherUseOfTheShellIsRefused(t *testing.T) {
	for _, args := range [][]string{
		nil, {"-c", "ls"}, {"-c", script("/log", "/etcd-manager; ls")}, {"-c", script("/log", "/etcd-manager --v=$V")}, {"-c", script("/log", "/etcd-manager '")},
	} {
		var errs strings.Builder
		if code := RunShell(args, &errs, &errs); code != 2 || !strings.HasPrefix(errs.String(), "sh: ") {
			t.Errorf("%q gave %d and %q", args, code, &errs)
		}
	}
}
