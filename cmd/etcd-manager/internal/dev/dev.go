// Package dev runs three nodes on this machine, as child processes of our own
// binary on the local provider. It needs no root and no cloud.
package dev

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/socket"
	"etcd-manager/internal/text"
	"etcd-manager/internal/wait"
)

const (
	pollInterval = 100 * time.Millisecond
	// patience is how long a start may take before its reason is shown.
	patience     = 10 * time.Second
	restartAfter = 5 * time.Second
)

// Options say what to run, and where.
type Options struct {
	Program  string // Our own binary.
	Dir      string
	BasePort int // Zero means the directory's own, or DefaultBasePort.
	Out      io.Writer
}

// Run starts the nodes, prints how to reach them, and stops them when ctx ends.
func Run(ctx context.Context, o Options) error {
	dir, err := filepath.Abs(o.Dir)
	if err != nil {
		return err
	}
	if err := fsutil.MkdirAll(dir); err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	lock, err := fsutil.Lock(filepath.Join(dir, "dev.lock"))
	if errors.Is(err, fsutil.ErrLocked) {
		return fmt.Errorf("another etcd-manager dev is running in %s: stop it, or give this one its own --dir and --base-port", dir)
	} else if err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	defer lock.Close()
	l, err := chooseLayout(dir, o.BasePort)
	if err != nil {
		return err
	}
	if err := l.checkPorts(); err != nil {
		return err
	}
	if err := l.prepare(); err != nil {
		return err
	}
	return (&session{layout: l, program: o.Program, out: log.New(o.Out, "", 0)}).run(ctx)
}

type session struct {
	layout
	program string
	out     *log.Logger // It keeps the nodes' lines apart.
}

func (s *session) say(format string, args ...any) {
	s.out.Println(text.CleanLines(fmt.Sprintf(format, args...)))
}

func (s *session) run(parent context.Context) error {
	ctx, fail := context.WithCancelCause(parent)
	defer fail(nil)
	s.say("Starting %d nodes in %s", nodeCount, s.dir)
	ready := make(chan struct{})
	var nodes sync.WaitGroup
	for node := range nodeCount {
		nodes.Go(func() { fail(s.keep(ctx, node, ready)) })
	}
	if s.awaitReady(ctx) == nil {
		close(ready)
		s.sayHowToUse()
	}
	<-ctx.Done()
	if parent.Err() == nil {
		nodes.Wait()
		return context.Cause(ctx)
	}
	s.say("Stopping")
	nodes.Wait()
	s.say("Stopped. The data stays in %s", s.dir)
	return nil
}

// keep runs a node until ctx ends. Once the clusters are up it starts a dead
// node again, as systemd would, so that people can kill one and watch.
func (s *session) keep(ctx context.Context, node int, ready <-chan struct{}) error {
	for {
		err := s.runNode(ctx, node)
		if ctx.Err() != nil {
			if err != nil {
				s.say("%s did not stop cleanly (%v): see %s", nodeName(node), err, s.logFile(node))
			}
			return nil
		}
		if err == nil {
			err = errors.New("it was asked to")
		}
		select {
		case <-ready:
		default:
			return fmt.Errorf("%s stopped (%w); %s ends with:\n%s", nodeName(node), err, s.logFile(node), tail(s.logFile(node)))
		}
		s.say("%s stopped (%v), and starts again in %s", nodeName(node), err, restartAfter)
		if wait.For(ctx, restartAfter) != nil {
			return nil
		}
	}
}

func (s *session) awaitReady(ctx context.Context) error {
	claimed, lastReason, began := 0, "", time.Now()
	for {
		reason := ""
		for node := range nodeCount {
			volumes, why := s.look(ctx, node)
			if node == claimed && len(volumes) == len(clusters()) {
				s.say("%s claimed %s", nodeName(node), model.JoinNames(volumes))
				claimed++
			}
			if reason == "" && why != "" {
				reason = nodeName(node) + ": " + why
			}
		}
		if reason == "" {
			return nil
		}
		if reason != lastReason && time.Since(began) > patience && ctx.Err() == nil {
			s.say("Waiting for %s", reason)
			lastReason, began = reason, time.Now()
		}
		if err := wait.For(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// look returns a node's volumes, and why it does not serve yet, if it does not.
func (s *session) look(ctx context.Context, node int) (volumes []model.Name, why string) {
	statuses, err := socket.Statuses(ctx, s.stateDir(node))
	if err != nil {
		return nil, err.Error()
	}
	for _, c := range clusters() {
		i := slices.IndexFunc(statuses, func(st model.Status) bool { return st.Cluster == c.name })
		if i < 0 {
			return nil, c.name + " has not started"
		}
		st := statuses[i]
		if st.ReportedBy != "" {
			volumes = append(volumes, st.ReportedBy)
		}
		serves := func(m model.MemberStatus) bool { return m.Name == st.ReportedBy && m.Healthy && m.Role.Votes() }
		if why == "" && (st.Verdict == model.Down || !slices.ContainsFunc(st.Members, serves)) {
			why = c.name + ": " + st.Summary
		}
	}
	return volumes, why
}

func (s *session) sayHowToUse() {
	main, events := clusters()[0], clusters()[1]
	quoted := func(parts ...string) string { return text.ShellQuote(s.path(parts...)) }
	s.say(`
main     %s
events   %s
metrics  http://%s/metrics
logs     %s

Talk to etcd:
etcdctl --endpoints=%[1]s --cacert=%[5]s --cert=%[6]s --key=%[7]s member list

See what the managers are doing:
%[8]s status --state-dir=%[9]s

Ready. Ctrl-C stops it, and keeps the data.`,
		s.endpoints(main), s.endpoints(events), s.address(0, metricsOffset), s.path("node-*.log"),
		quoted("pki", "etcd-clients-ca.crt"), quoted("pki", "client.crt"), quoted("pki", "client.key"),
		text.ShellQuote(s.program), text.ShellQuote(s.stateDir(0)))
}

const stopLimit = time.Minute

// runNode runs one daemon until it exits. The end of ctx asks it to.
func (s *session) runNode(ctx context.Context, node int) error {
	file, err := os.OpenFile(s.logFile(node), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	cmd := exec.CommandContext(ctx, s.program, "run", "--config", s.configFile(node))
	cmd.Stdout, cmd.Stderr = file, file
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "NOTIFY_SOCKET=") })
	cmd.SysProcAttr = childAttributes()
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = stopLimit

	// The parent-death signal follows the thread that spawned.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Run(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// tail returns the last few lines of a log, or why it cannot.
func tail(path string) string {
	const window, count = 8 << 10, 5
	f, err := os.Open(path)
	if err != nil {
		return err.Error()
	}
	defer f.Close()
	_, _ = f.Seek(-window, io.SeekEnd) // A shorter file is read from its start.
	data, err := io.ReadAll(f)
	if err != nil {
		return err.Error()
	}
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
