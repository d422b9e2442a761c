package objects

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup/undelete"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func deleteAll(t *testing.T, client *clientv3.Client, prefix string) (revision int64) {
	t.Helper()
	rig.Try(t, "a deletion", func(ctx context.Context) error {
		r, err := client.Delete(ctx, prefix, clientv3.WithPrefix())
		if err == nil {
			revision = r.Header.Revision
		}
		return err
	})
	return revision
}

func filesOf(t *testing.T, c *rig.Cluster) *controlfile.Files {
	s, err := stores.Open(c.Store, c.Env)
	need.NoError(t, err)
	return controlfile.New(s)
}

// awaitResult calls each while it waits.
func awaitResult(t *testing.T, c *rig.Cluster, id model.CommandID, each func()) (result *model.CommandResult) {
	t.Helper()
	files := filesOf(t, c)
	rig.Try(t, "the request to end", func(ctx context.Context) (err error) {
		each()
		if result, err = files.Result(ctx, id); err == nil && !result.Done() {
			err = fmt.Errorf("it has come to %+v", result)
		}
		return err
	})
	return result
}

// Whoever coordinates dies before and after each kind of write, to the store and to etcd,
// while a client deletes every key as soon as it is back.
func TestTheCoordinatorDiesAtEachPoint(t *testing.T) {
	t.Parallel()
	const count = 300
	c, journal := rig.NewCluster(t, 3), filepath.Join(t.TempDir(), "points")
	var err error
	c.Binary, err = rig.Build("crashpoints")
	need.NoError(t, err)
	c.Env = []string{"CRASHPOINT_JOURNAL=" + journal}
	c.Form(3)
	c.Await(rig.BackedUp())
	client := c.Client()
	rig.Fill(t, client, "/k/", count, 16)
	since := deleteAll(t, client, "/k/")
	// The journal learns the points of a restart and of a flush, so that those are not died at.
	c.Run("restore-objects", "--prefix=/k/", "--dry-run")
	for _, n := range c.Nodes {
		n.Stop()
	}
	for _, n := range c.Nodes {
		n.Env = []string{"CRASHPOINT=new"}
		n.Start()
	}
	deaths := 0
	revive := func() {
		for _, n := range c.Nodes {
			if !n.Running() {
				deaths++
				n.Start()
			}
		}
	}
	rig.Try(t, "a healthy cluster", func(ctx context.Context) error {
		revive()
		s, err := c.Status(ctx)
		return errors.Join(err, rig.Healthy()(s))
	})

	puts, ended := map[string]int{}, make(chan struct{})
	var deleter sync.WaitGroup
	defer deleter.Wait()
	watch, stop := context.WithCancel(t.Context())
	defer stop()
	deleter.Go(func() {
		defer close(ended)
		for reply := range client.Watch(watch, "/k/", clientv3.WithPrefix(), clientv3.WithRev(since+1), clientv3.WithFilterDelete()) {
			for _, e := range reply.Events {
				if string(e.Kv.Key) == "/k/end" {
					return
				}
				puts[string(e.Kv.Key)]++
			}
			_, _ = client.Delete(watch, "/k/", clientv3.WithPrefix()) // One that is lost only makes the test milder.
		}
	})
	var out string
	var queueErr error
	queued := make(chan struct{})
	go func() {
		defer close(queued)
		out, queueErr = c.Try("restore-objects", "--prefix=/k/", "--json")
	}()
	rig.Try(t, "the command", func(context.Context) error {
		revive()
		select {
		case <-queued:
			return nil
		default:
			return errors.New("it is still planning")
		}
	})
	result := awaitResult(t, c, decode[report](t, rig.Succeeded(t, out, queueErr)).ID, revive)
	rig.Try(t, "the queue to empty", func(ctx context.Context) error {
		revive()
		view, err := filesOf(t, c).Read(ctx)
		if err == nil && len(view.Commands) > 0 {
			err = errors.New("it is still queued")
		}
		return err
	})
	// There are points after the request has left the queue, and nobody would revive who dies at them.
	for _, n := range c.Nodes {
		n.Kill()
		n.Env = nil
		n.Start()
	}
	rig.Put(t, client, "/k/end", "")
	<-ended
	for key, n := range puts {
		if n != 1 {
			t.Errorf("%s was put %d times", key, n)
		}
	}
	if len(puts) != count || result.State != model.CommandSucceeded || !strings.HasPrefix(result.Message, "put back 300 objects; `") {
		t.Errorf("%d keys were put, and the result is %+v", len(puts), result)
	}
	if left := rig.Read(t, client, "/etcd-manager/"); len(left) > 0 {
		t.Errorf("etcd still holds %v", left)
	}
	points, err := os.ReadFile(journal)
	need.NoError(t, err)
	wantParts(t, string(points), "before restore-objects/transaction", "after restore-objects/transaction", "before etcd-manager/objects/", "after etcd-manager/objects/")
	if t.Logf("%d deaths", deaths); deaths < 6 {
		t.Errorf("there were only %d deaths", deaths)
	}
}

// With the log off, and then with the plan made while no manager runs.
func TestPlainKeysAndAWriteThatRaces(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, "--change-log-interval=0")
	client, n := c.Client(), c.Nodes[0]
	holds := func(want map[string]string) {
		t.Helper()
		if got := rig.Read(t, client, "/"); !maps.Equal(got, want) {
			t.Fatalf("etcd holds %v, want %v", got, want)
		}
	}
	all := map[string]string{"/app/a": "1", "/app/b": "2", "/other": "3"}
	for key, value := range all {
		rig.Put(t, client, key, value)
	}
	c.Run("backup", "--wait")
	deleteAll(t, client, "/app/")
	for cause, args := range map[string][]string{
		"say what to put back": {}, "/other": {"/othr"}, "no deletion of /other": {"/other"}, "outside what is kept": {"/app/a", "--to-time=2001-01-01T00:00:00Z"},
		"has no plan": {"--undo=nothing"}, "without names": {"/app/a", "--undo=x"}, "missing its value": {"/app/a", "--namespace="},
	} {
		_, err := c.Try(append([]string{"restore-objects"}, args...)...)
		need.Error(t, err, cause)
	}
	if out := c.Run("list-commands"); strings.Count(out, "\n") != 2 {
		t.Fatalf("planning has left requests:\n%s", out)
	}
	done := decode[report](t, c.Run("restore-objects", "--prefix=/app/", "--wait", "--json"))
	holds(all)
	paste(c, done.Undo)
	holds(map[string]string{"/other": "3"})

	c.Run("backup", "--wait")
	rig.Put(t, client, "/app/b", "racer")
	n.Kill()
	queued := decode[report](t, c.Run("restore-objects", "--prefix=/app/", "--json"))
	if len(queued.Objects) != 2 || queued.Objects[1].Action != undelete.Create {
		t.Fatalf("the plan is %+v", queued.Objects)
	}
	n.Start()
	wantParts(t, awaitResult(t, c, queued.ID, func() {}).Message, "put back 1 object; left out 1 ("+undelete.Raced.String())
	holds(map[string]string{"/app/a": "1", "/app/b": "racer", "/other": "3"})
}

func TestTheReleaseNeverRunsTheRequest(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 1, "--change-log-interval=100ms")
	n := c.Nodes[0]
	n.Binary = rig.Release(t)
	generation := c.Form(1).Generation
	client := c.Client()
	rig.Put(t, client, "/gone", "1")
	c.Run("backup", "--wait")
	deleteAll(t, client, "/gone")
	rig.Put(t, client, "/later", "2")
	c.Run("backup", "--wait")
	rig.Await(t, c.StoredStatus, rig.Healthy())
	_, err := c.Try("restore-objects", "/gone")
	need.Error(t, err, "the manager of n1 is too old for restore-objects")

	// Without a report nothing can refuse it, as when a node is rolled back after the check.
	n.Stop()
	need.NoError(t, os.Remove(filepath.Join(c.Store, "control", "etcd-manager", "status.json")))
	id := decode[report](t, c.Run("restore-objects", "/gone", "--json")).ID
	n.Start()
	s := c.Await(rig.Voters(1), rig.That("it passes the request over", func(s model.Status) bool {
		return strings.Contains(strings.Join(s.Warnings, " "), `knows no command "restore-objects"`)
	}))
	if got := rig.Read(t, client, "/"); s.Generation != generation || !maps.Equal(got, map[string]string{"/later": "2"}) {
		t.Fatalf("generation %s, once %s, holds %v", s.Generation, generation, got)
	}

	n.Stop()
	n.Binary = ""
	n.Start()
	if result := awaitResult(t, c, id, func() {}); result.State != model.CommandSucceeded || len(rig.Read(t, client, "/")) != 2 {
		t.Fatalf("after the upgrade the result is %+v", result)
	}
}
