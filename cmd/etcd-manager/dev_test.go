package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"etcd-manager/cmd/etcd-manager/internal/dev"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

const devLimit = 2 * time.Minute

func portsFree(base int) error {
	for port := base; port < base+dev.PortCount; port++ {
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			return err
		}
		listener.Close()
	}
	return nil
}

// devRun is one run of the real dev command.
type devRun struct {
	t      *testing.T
	cmd    *exec.Cmd
	output string // The file that takes it.
}

func startDev(t *testing.T, workDir string, args ...string) *devRun {
	t.Helper()
	r := &devRun{t, program(t, "etcd-manager", append([]string{"dev"}, args...)...), filepath.Join(t.TempDir(), "output")}
	out, err := os.Create(r.output)
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	r.cmd.Dir, r.cmd.Stdout, r.cmd.Stderr, r.cmd.SysProcAttr = workDir, out, out, &syscall.SysProcAttr{Setpgid: true}
	if err := r.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if r.cmd.ProcessState == nil {
			r.interrupt()
		}
	})
	need.Eventually(t, devLimit, "dev is ready", func(context.Context) error {
		if printed := r.printed(); !strings.Contains(printed, "\nReady.") {
			return errors.New(printed)
		}
		return nil
	})
	return r
}

func (r *devRun) printed() string {
	data, _ := os.ReadFile(r.output)
	return string(data)
}

func (r *devRun) line(pattern string) string {
	r.t.Helper()
	line := regexp.MustCompile("(?m)^" + pattern + "$").FindString(r.printed())
	if line == "" {
		r.t.Fatalf("no line like %s in:\n%s", pattern, r.printed())
	}
	return line
}

// interrupt signals the whole group, as Ctrl-C does.
func (r *devRun) interrupt() {
	if err := errors.Join(syscall.Kill(-r.cmd.Process.Pid, syscall.SIGINT), r.cmd.Wait()); err != nil || strings.Contains(r.printed(), "did not stop cleanly") {
		r.t.Errorf("stopping dev: %v\n%s", err, r.printed())
	}
}

func TestDevServesAndKeepsItsData(t *testing.T) {
	path := "PATH=" + filepath.Dir(etcdbin.Tool(t, "etcdctl")) + ":" + os.Getenv("PATH")
	shell := func(ctx context.Context, line, want string) error {
		cmd := exec.CommandContext(ctx, "sh", "-c", line)
		cmd.Dir, cmd.Env = "/", append(os.Environ(), path, asMain+"=1")
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
			return errors.Join(fmt.Errorf("%s: want %q in:\n%s", line, want, out), err)
		}
		return nil
	}
	const dir = `it's a "dir" #1 100% $HOME`
	work, base := t.TempDir(), need.Ports(t, dev.PortCount)
	run := startDev(t, work, "--dir", dir, "--base-port", strconv.Itoa(base))
	for node := 1; node <= 3; node++ {
		run.line(fmt.Sprintf("node-%d claimed etcd-%[1]d-main, etcd-%[1]d-events", node))
	}
	printed := run.line("etcdctl .*")
	main := strings.TrimSuffix(printed, "member list")
	events := strings.Replace(main, strings.Fields(run.line("main .*"))[1], strings.Fields(run.line("events .*"))[1], 1)
	if err := errors.Join(
		shell(t.Context(), printed, "started, etcd-3-main"),
		shell(t.Context(), main+"put key in-main", "OK"),
		shell(t.Context(), events+"put key in-events", "OK"),
	); err != nil {
		t.Fatal(err)
	}
	need.Eventually(t, devLimit, "the printed status command says healthy", func(ctx context.Context) error {
		return shell(ctx, run.line(".* status --state-dir.*"), "main is HEALTHY")
	})
	if code, _, stderr := typeLine(t.Context(), "dev", "--dir", filepath.Join(work, dir)); code != exitError || !strings.Contains(stderr, "another etcd-manager dev") {
		t.Errorf("a second dev: exit code %d, %s", code, stderr)
	}
	if _, stdout, stderr := typeLine(t.Context(), "doctor", "--config", filepath.Join(work, dir, "node-1/config.yaml")); !strings.Contains(stdout, "etcd-3-events answers") || !strings.Contains(stdout, " 0 failed") {
		t.Errorf("doctor:\n%s%s", stdout, stderr)
	}
	run.interrupt()
	if err := portsFree(base); err != nil {
		t.Fatalf("something outlived dev: %v", err)
	}
	if code, _, stderr := typeLine(t.Context(), "dev", "--dir", filepath.Join(work, dir), "--base-port", strconv.Itoa(base+1)); code != exitError || !strings.Contains(stderr, fmt.Sprint("--base-port=", base)) {
		t.Errorf("other ports: exit code %d, %s", code, stderr)
	}

	startDev(t, work, "--dir", dir)
	if err := errors.Join(shell(t.Context(), main+"get key", "in-main"), shell(t.Context(), events+"get key", "in-events")); err != nil {
		t.Fatal(err)
	}
}

func TestDevNamesATakenPort(t *testing.T) {
	base := need.Ports(t, dev.PortCount)
	taken := fmt.Sprint("127.0.0.1:", base+9)
	listener, err := net.Listen("tcp", taken)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	expectLine(t, fmt.Sprint("dev --dir ", t.TempDir(), " --base-port ", base), exitError, "--base-port: listen tcp "+taken)
}
