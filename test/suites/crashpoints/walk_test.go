// Package crashpoints kills the daemon before and after each of its durable
// writes, and checks what it makes of the remains. Only formatting needs root.
package crashpoints

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/volumes/local"
)

const foreignHosts = "127.0.0.1\tlocalhost\n"

// walk runs daemons that die at every crash point which their journal lacks, and
// restarts them. So no point is passed alive until it has been died at.
type walk struct {
	*rig.Cluster
	t       *testing.T
	dir     string
	logs    string
	running []*rig.Node
	deaths  int
	// tried holds the points of the journals that were closed.
	tried []string
	// remains, if it is set, checks what each death has left.
	remains func(*rig.Node)
}

func newWalk(t *testing.T) *walk {
	w := &walk{t: t, dir: t.TempDir(), logs: rig.Logs(t)}
	w.Cluster = rig.NewCluster(t, 2, "--member-count=1", "--change-log-interval=200ms", "--volume-provider=local", "--volume-tag=etcd=main",
		"--volume-root="+filepath.Join(w.dir, "volumes"), "--dns-suffix=.internal.test", "--hosts-file="+w.hosts())
	var err error
	w.Binary, err = rig.Build("crashpoints")
	need.NoError(t, errors.Join(err, os.WriteFile(w.hosts(), []byte(foreignHosts), 0o644)))
	return w
}

func (w *walk) hosts() string              { return filepath.Join(w.dir, "hosts") }
func (w *walk) journal(n *rig.Node) string { return filepath.Join(w.logs, string(n.Name)+".points") }

// add gives a node a blank volume, and keeps it running from now on.
func (w *walk) add(n *rig.Node) {
	root, tag := filepath.Join(w.dir, "volumes"), "node="+string(n.Name)
	need.NoError(w.t, local.Create(root, string(n.Name), []string{"etcd=main", tag}))
	n.DataDir, n.Args = filepath.Join(root, string(n.Name), "mnt"), []string{"--volume-name-tag=" + tag}
	w.running = append(w.running, n)
	w.start(n, "new")
}

func (w *walk) start(n *rig.Node, point string) {
	argv := slices.DeleteFunc(n.Argv(), func(arg string) bool {
		return strings.HasPrefix(arg, "--data-dir=") || strings.HasPrefix(arg, "--join=")
	})
	env := append(rig.Env(n.Env...), "CRASHPOINT="+point, "CRASHPOINT_JOURNAL="+w.journal(n))
	n.Process = rig.Start(w.t, filepath.Join(w.logs, string(n.Name)+".log"), env, argv...)
}

// until restarts the daemons that die, until a check passes. Patience starts
// afresh with each death, and the points are finite.
func (w *walk) until(what string, check func(context.Context) error) {
	w.t.Helper()
	for done := false; !done; {
		need.Eventually(w.t, rig.Patience, what, func(ctx context.Context) error {
			if w.revive() {
				return nil
			}
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			w.cancelOnDeath(ctx, cancel)
			err := check(ctx)
			done = err == nil
			return err
		})
	}
}

func (w *walk) cancelOnDeath(ctx context.Context, cancel func()) {
	for _, n := range w.running {
		go func(p *rig.Process) {
			defer cancel()
			pace := time.NewTicker(5 * time.Millisecond)
			defer pace.Stop()
			for p.Running() && ctx.Err() == nil {
				<-pace.C
			}
		}(n.Process)
	}
}

func (w *walk) revive() (died bool) {
	for _, n := range w.running {
		if n.Running() {
			continue
		}
		if code := n.Wait(); code != -1 {
			w.t.Fatalf("%s exited with code %d after these points:\n%s", n.Name, code, strings.Join(w.points(n), "\n"))
		}
		if hosts, err := os.ReadFile(w.hosts()); err != nil || !strings.HasPrefix(string(hosts), foreignHosts) {
			w.t.Fatalf("the hosts file lost a line: %q, %v", hosts, err)
		}
		if w.remains != nil {
			w.remains(n)
		}
		w.deaths++
		w.start(n, "new")
		died = true
	}
	return died
}

func (w *walk) await(n *rig.Node, conditions ...rig.Condition) (s model.Status) {
	w.t.Helper()
	w.until("the status of "+string(n.Name), func(ctx context.Context) (err error) {
		s, err = n.Status(ctx)
		for _, condition := range conditions {
			if err == nil {
				err = condition(s)
			}
		}
		if err != nil {
			return fmt.Errorf("%w; %s; %s %s", err, s.Summary, s.Current.Reason, s.Current.Error)
		}
		return nil
	})
	return s
}

// points lists those in a node's journal, in order and once each.
func (w *walk) points(n *rig.Node) (points []string) {
	data, _ := os.ReadFile(w.journal(n))
	for line := range strings.Lines(string(data)) {
		line = strings.TrimSpace(line)
		if !slices.Contains(points, line) {
			points = append(points, line)
		}
	}
	return points
}

// closeJournal makes every point of a node new again.
func (w *walk) closeJournal(n *rig.Node, phase string) {
	points := w.points(n)
	w.tried = append(w.tried, points...)
	w.t.Logf("%s: %d points on %s, and %d deaths so far", phase, len(points), n.Name, w.deaths)
	if err := os.Rename(w.journal(n), w.journal(n)+"."+phase); !errors.Is(err, fs.ErrNotExist) {
		need.NoError(w.t, err)
	}
}

// repeat makes a client's call over and over, beside the walk.
func (w *walk) repeat(call func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for wait.For(ctx, 20*time.Millisecond) == nil {
			attempt, cancel := context.WithTimeout(ctx, time.Second)
			call(attempt)
			cancel()
		}
	}()
	stop = func() { cancel(); <-done }
	w.t.Cleanup(stop)
	return stop
}
