package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const shownLogLines = 60

// Process is a program that a test started. It ends with the test at the latest.
type Process struct {
	t    testing.TB
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

// Start runs a program, and appends its output to a log file.
func Start(t testing.TB, log string, env []string, argv ...string) *Process {
	t.Helper()
	out, err := os.OpenFile(log, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	p := &Process{t: t, cmd: exec.Command(argv[0], argv[1:]...), log: log, done: make(chan struct{})}
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = env, out, out
	started := make(chan error)
	go func() {
		defer close(p.done)
		err := startBound(p.cmd)
		started <- err
		if err == nil {
			_ = p.cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Kill)
	return p
}

// PID is the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has not ended. It is false for nil.
func (p *Process) Running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Signal sends a signal, and does not wait.
func (p *Process) Signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

// Wait returns the exit code once the process has ended.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.t.Fatalf("%s did not end; see %s", p.cmd.Path, p.log)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, and expects a clean exit.
func (p *Process) Stop() {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	if code := p.Wait(); code != 0 {
		p.t.Fatalf("exit code %d after SIGTERM; see %s", code, p.log)
	}
}

// Kill sends SIGKILL, and returns once the process and its children are gone.
func (p *Process) Kill() {
	if !p.Running() {
		return
	}
	children := p.Children()
	p.Signal(syscall.SIGKILL)
	<-p.done
	for deadline := time.Now().Add(Patience); len(children) > 0; {
		if gone(children[0]) {
			children = children[1:]
			continue
		}
		<-time.After(5 * time.Millisecond)
		if time.Now().After(deadline) {
			p.t.Errorf("the child %d outlived %s", children[0], p.cmd.Path)
			return
		}
	}
}

// gone reports whether every thread of a process has ended, and so freed its
// ports and locks.
func gone(pid int) bool {
	threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err != nil || len(threads) <= 1 && strings.Contains(string(stat), ") Z ")
}

// Children lists the process's children.
func (p *Process) Children() (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", p.PID()))
	for _, list := range lists {
		data, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(data)) {
			if pid, err := strconv.Atoi(field); err == nil {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// Etcd is the PID of the child that serves a data directory below dir, or 0.
func (p *Process) Etcd(dir string) int {
	return p.Child("ETCD_DATA_DIR", func(value string) bool { return strings.HasPrefix(value, filepath.Join(dir, "data")+"/") })
}

// Child is the PID of a child whose environment has a matching variable, or 0.
func (p *Process) Child(variable string, matches func(value string) bool) int {
	if !p.Running() {
		return 0
	}
	for _, pid := range p.Children() {
		env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
		for entry := range strings.SplitSeq(string(env), "\x00") {
			if value, ok := strings.CutPrefix(entry, variable+"="); ok && matches(value) {
				return pid
			}
		}
	}
	return 0
}

// Log is all that was written to the process's log file, by earlier runs too.
func (p *Process) Log() string {
	data, _ := os.ReadFile(p.log)
	return string(data)
}

// Logs makes a directory for log files. If the test fails, it is kept, and the
// end of each file is shown.
func Logs(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "etcd-manager-logs-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if !t.Failed() && os.Getenv("KEEP_LOGS") == "" {
			_ = os.RemoveAll(dir)
			return
		}
		files, _ := filepath.Glob(filepath.Join(dir, "*.log"))
		for _, file := range files {
			data, _ := os.ReadFile(file)
			var ours []string
			for line := range strings.Lines(string(data)) {
				if !strings.Contains(line, `source="etcd"`) {
					ours = append(ours, fmt.Sprintf("%.400s\n", strings.TrimSpace(line)))
				}
			}
			if t.Failed() {
				t.Logf("%s ends, without etcd's lines:\n%s", filepath.Base(file), strings.Join(ours[max(0, len(ours)-shownLogLines):], ""))
			}
		}
		t.Logf("the logs are kept in %s", dir)
	})
	return dir
}
