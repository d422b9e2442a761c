package restore

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// followAdvice waits for a node's status to name a command, and runs the first.
func followAdvice(c *rig.Cluster, n *rig.Node) (command string) {
	c.T.Helper()
	advised := regexp.MustCompile("`etcd-manager ((?:recover|restore-backup|reset)[^`]*)`")
	s := n.Await(rig.Says("is lost"), rig.That("it names a command", func(s model.Status) bool { return advised.MatchString(s.Current.Reason) }))
	command = advised.FindStringSubmatch(s.Current.Reason)[1]
	c.Run(append(strings.Fields(command), "--yes", "--wait")...)
	return command
}

// copyDisks copies the nodes' directories. The function that it returns kills the nodes, and puts the copies back.
func copyDisks(t *testing.T, nodes ...*rig.Node) (putBack func()) {
	copies := t.TempDir()
	for _, n := range nodes {
		need.NoError(t, os.CopyFS(filepath.Join(copies, string(n.Name)), os.DirFS(n.DataDir)))
	}
	return func() {
		kill(nodes...)
		for _, n := range nodes {
			need.NoError(t, os.RemoveAll(n.DataDir))
			need.NoError(t, os.Rename(filepath.Join(copies, string(n.Name)), n.DataDir))
		}
	}
}

func controlFiles(c *rig.Cluster) *controlfile.Files {
	s, err := stores.Open(c.Store, c.Env)
	need.NoError(c.T, err)
	return controlfile.New(s)
}

// ended waits for the result of a request that was queued past the command line's checks.
func ended(c *rig.Cluster, id model.CommandID) (result *model.CommandResult) {
	c.T.Helper()
	need.Eventually(c.T, rig.Patience, "the request to end", func(ctx context.Context) (err error) {
		if result, err = controlFiles(c).Result(ctx, id); err == nil && !result.Done() {
			err = fmt.Errorf("it is at %+v", result)
		}
		return err
	})
	return result
}

func TestRecoveryKeepsTheWritesThatOnlyTheStoreHas(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3, quickLog)
	client, survivor := c.Client(c.Nodes[:2]...), c.Nodes[2]
	want := map[string]string{"before": "x"}
	awaitStored(c, rig.Put(t, client, "/k/before", "x"))
	survivor.Kill()
	var last int64
	for i := range 300 {
		want[fmt.Sprint(i)], last = "x", rig.Put(t, client, fmt.Sprint("/k/", i), "x")
	}
	awaitStored(c, last)

	loseDisks(c.Nodes[:2]...)
	survivor.Start()
	if command := followAdvice(c, survivor); command != "recover" {
		t.Errorf("the advice is %s", command)
	}
	oneCluster(c)
	holds(t, client, want)
}

func TestOnlyTheOperatorChoosesAfterAFork(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3, quickLog, "--auto-recover")
	client, survivor, old := c.Client(), c.Nodes[2], c.Await().Generation
	awaitStored(c, rig.Put(t, client, "/k/a", "shared"))
	kill(c.Nodes...)
	putBack := copyDisks(t, c.Nodes...)
	start(c.Nodes...)
	awaitStored(c, rig.Put(t, client, "/k/a", "in the store"))

	// The store is a link to nowhere while the second history is written.
	putBack()
	need.NoError(t, os.Rename(c.Store, c.Store+".away"))
	need.NoError(t, os.Symlink(c.Store+".nowhere", c.Store))
	start(c.Nodes...)
	rig.Put(t, client, "/k/a", "on the survivor")
	holds(t, c.Client(survivor), map[string]string{"a": "on the survivor"})
	// That an entry is committed reaches the disk only with the next, and until then the store overrules it.
	rig.Try(t, "a Raft entry that changes no key", func(ctx context.Context) error {
		_, err := client.Grant(ctx, 600)
		return err
	})
	holds(t, c.Client(survivor), map[string]string{"a": "on the survivor"})
	kill(c.Nodes...)
	need.NoError(t, os.Remove(c.Store))
	need.NoError(t, os.Rename(c.Store+".away", c.Store))
	loseDisks(c.Nodes[:2]...)
	survivor.Start()

	settled := func(s model.Status) bool {
		return s.Generation != old && s.Generation != "" || strings.Contains(s.Current.Reason, "`etcd-manager recover --survivor-only`")
	}
	if s := survivor.Await(rig.That("it has chosen, or asks", settled)); s.Generation != old {
		t.Fatal("--auto-recover chose one of two histories")
	}
	c.Run("recover", "--survivor-only", "--yes", "--wait")
	oneCluster(c)
	holds(t, client, map[string]string{"a": "on the survivor"})
}

func TestAMinorityCannotRecoverWhileAQuorumReports(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3, quickLog)
	alone, client, old := c.Nodes[0], c.Client(c.Nodes[1:]...), c.Await().Generation
	w := rig.Write(t, client)

	// Certificates of other CAs cut n1 off from its peers, and leave it the store.
	alone.Stop()
	need.NoError(t, os.RemoveAll(filepath.Join(alone.DataDir, "etcd-manager", "pki")))
	alone.Args = []string{"--pki-dir=" + rig.PKI(t)}
	alone.Start()
	alone.Await(rig.Says("n2, n3"))

	s := alone.Await(rig.That("it has judged the stored report", func(s model.Status) bool {
		return strings.Contains(s.Current.Reason, "still reports") || strings.Contains(s.Current.Reason, "--lost")
	}))
	if strings.Contains(s.Current.Reason, "--lost") {
		t.Fatalf("beside a quorum, the advice is: %s", s.Current.Reason)
	}
	if stored, err := c.StoredStatus(t.Context()); err != nil || stored.Verdict == model.Down {
		t.Errorf("the minority's report hides the majority's: %+v, %v", stored, err)
	}
	refused(c, "quorum", "recover", "--lost", "n2", "--lost", "n3", "--yes", "--wait")

	// The majority would refuse the request too. With it frozen, the minority must.
	for _, n := range c.Nodes[1:] {
		n.Signal(syscall.SIGSTOP)
	}
	request, err := controlFiles(c).Queue(t.Context(), model.Command{Kind: model.CommandRecover, Generation: old, Lost: []model.Name{"n2", "n3"}})
	need.NoError(t, err)
	if result := ended(c, request.ID); result.State != model.CommandFailed || generations(c) != 1 {
		t.Errorf("the request ended with %+v", result)
	}
	for _, n := range c.Nodes[1:] {
		n.Signal(syscall.SIGCONT)
	}
	w.Verify()
}

func TestDisksPutBackToBeforeTheClusterServeNothing(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, quickLog)
	start(c.Nodes...)
	for _, n := range c.Nodes {
		n.Await(rig.Says("the store has no spec"))
	}
	kill(c.Nodes...)
	putBack := copyDisks(t, c.Nodes...)
	start(c.Nodes...)
	c.Run("configure-cluster", "--member-count=3")
	client := c.Client()
	awaitStored(c, rig.Put(t, client, "/k/a", "precious"))

	putBack()
	start(c.Nodes...)
	s := c.Await(rig.That("it serves, or says why not", func(s model.Status) bool {
		return s.Verdict != model.Down || strings.Contains(s.Current.Reason, "is lost")
	}))
	for _, n := range c.Nodes {
		if n.EtcdPID() != 0 {
			t.Fatalf("%s runs an empty etcd, and the cluster is %s", n.Name, s.Verdict)
		}
	}
	if command := followAdvice(c, c.Nodes[0]); command != "restore-backup latest" {
		t.Errorf("the advice is %s", command)
	}
	oneCluster(c)
	holds(t, client, map[string]string{"a": "precious"})
}

func TestAnotherClustersStoreIsRefusedByName(t *testing.T) {
	t.Parallel()
	main := rig.StartCluster(t, 1, quickLog)
	awaitStored(main, rig.Put(t, main.Client(), "/k/a", "precious"))
	need.Eventually(t, rig.Patience, "the stored report", func(ctx context.Context) error {
		if s, err := main.StoredStatus(ctx); err != nil || s.Verdict != model.Healthy {
			return fmt.Errorf("it is %q: %w", s.Verdict, err)
		}
		return nil
	})
	main.Nodes[0].Stop()
	owner := filepath.Join(main.Store, "control", "etcd-manager", "owner.json")

	// The second time, the store is as the first release leaves it.
	for range 2 {
		before := contents(t, main.Store)
		events := rig.NewCluster(t, 1, "--cluster-name=events", "--member-count=1", "--auto-recover")
		events.Store = main.Store
		n := events.Nodes[0]
		n.Start()
		s := rig.Await(t, func(ctx context.Context) (model.Status, error) { return rig.StatusOf(ctx, n.StateDir, "events") },
			rig.That("it has read the store", func(s model.Status) bool {
				return strings.Contains(s.Current.Reason, "--backup-store") || strings.Contains(s.Current.Reason, "reset")
			}))
		if !strings.Contains(s.Current.Reason, `belongs to the cluster "etcd"`) || strings.Contains(s.Current.Reason, "reset") || s.Generation != "" {
			t.Fatalf("in generation %q it says: %s", s.Generation, s.Current.Reason)
		}
		n.Stop()
		if !maps.Equal(before, contents(t, main.Store)) {
			t.Error("the store was changed")
		}
		need.NoError(t, os.RemoveAll(owner))
	}

	main.Nodes[0].Start()
	main.Await(rig.Healthy(), rig.That("the store has its name again", func(model.Status) bool {
		data, _ := os.ReadFile(owner)
		return strings.Contains(string(data), `"etcd"`)
	}))
}

func TestARequestThatHasBegunDoesNotExpire(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1)
	generation := c.Await().Generation
	c.Nodes[0].Stop()
	files, ids := controlFiles(c), map[model.CommandState]model.CommandID{}
	for _, want := range []model.CommandState{model.CommandSucceeded, model.CommandFailed} {
		request, err := files.Queue(t.Context(), model.Command{Kind: model.CommandBackup, Generation: generation, Created: time.Now().Add(-25 * time.Hour)})
		need.NoError(t, err)
		ids[want] = request.ID
		if want == model.CommandSucceeded {
			need.NoError(t, files.SetResult(t.Context(), request, model.CommandResult{State: model.CommandRunning, Message: "begun"}))
		}
	}
	c.Nodes[0].Start()
	for want, id := range ids {
		if result := ended(c, id); result.State != want {
			t.Errorf("got %+v, want it to have %s", result, want)
		}
	}
}
