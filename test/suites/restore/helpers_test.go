// Package restore tests backups, restores, recoveries and resets through the real
// binary and its commands. It needs no root.
package restore

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

const quickLog = "--change-log-interval=100ms"

// listing runs a command with --json.
func listing[T any](c *rig.Cluster, args ...string) (value T) {
	c.T.Helper()
	if err := json.Unmarshal([]byte(c.Run(append(args, "--json")...)), &value); err != nil {
		c.T.Fatal(err)
	}
	return value
}

func backups(c *rig.Cluster) []backup.Info {
	c.T.Helper()
	return listing[[]backup.Info](c, "list-backups")
}

// takeBackup runs the backup command, and returns the name that it prints.
func takeBackup(c *rig.Cluster) string {
	c.T.Helper()
	out := c.Run("backup", "--wait")
	_, name, found := strings.Cut(out, "took backup ")
	if !found {
		c.T.Fatalf("the output names no backup:\n%s", out)
	}
	return strings.TrimSpace(name)
}

// awaitStored waits until the store can restore a revision of the running generation.
func awaitStored(c *rig.Cluster, revision int64) {
	c.T.Helper()
	token := c.Await().Generation
	need.Eventually(c.T, rig.Patience, fmt.Sprint("revision ", revision, " to reach the store"), func(context.Context) error {
		all := backups(c)
		if !slices.ContainsFunc(all, func(b backup.Info) bool { return b.Generation == token && b.ToRevision >= revision }) {
			return fmt.Errorf("it holds %+v", all)
		}
		return nil
	})
}

// refused runs a command that must fail, and name its cause.
func refused(c *rig.Cluster, cause string, args ...string) {
	c.T.Helper()
	if out, err := c.Try(args...); err == nil || !strings.Contains(err.Error(), cause) {
		c.T.Fatalf("%v: want a failure that says %q, got %v\n%s", args, cause, err, out)
	}
}

// holds checks the keys under /k/, given without that prefix.
func holds(t *testing.T, client *clientv3.Client, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	for key, value := range rig.Read(t, client, "/k/") {
		got[strings.TrimPrefix(key, "/k/")] = value
	}
	if !maps.Equal(got, want) {
		t.Fatalf("the cluster holds %v, want %v", got, want)
	}
}

// oneCluster waits until every node is a voter of one healthy cluster.
func oneCluster(c *rig.Cluster) model.Status {
	c.T.Helper()
	s := c.Await(rig.Voters(len(c.Nodes)), rig.Healthy())
	for _, n := range c.Nodes {
		n.Await(rig.Voters(len(c.Nodes)), rig.That("it is in the same cluster", func(own model.Status) bool {
			return own.ClusterID == s.ClusterID && own.Generation == s.Generation
		}))
	}
	return s
}

// loseDisks kills the nodes, all at once, and starts them on blank disks.
func loseDisks(nodes ...*rig.Node) {
	kill(nodes...)
	for _, n := range nodes {
		n.Wipe()
		n.Start()
	}
}

func kill(nodes ...*rig.Node) {
	for _, n := range nodes {
		n.Kill()
	}
}

func start(nodes ...*rig.Node) {
	for _, n := range nodes {
		n.Start()
	}
}

// setAside lists the databases of a generation that a node has set aside.
func setAside(n *rig.Node, token model.Token) []string {
	found, _ := filepath.Glob(filepath.Join(n.DataDir, "data-trashcan", string(token)+"@*", "member", "snap", "db"))
	return found
}

// generations counts the records in a directory store.
func generations(c *rig.Cluster) int {
	records, _ := filepath.Glob(filepath.Join(c.Store, "control", "etcd-manager", "generations", "*.json"))
	return len(records)
}

// contents reads every file below a directory.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	need.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, e fs.DirEntry, err error) error {
		if err != nil || e.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, path))
		files[path] = string(data)
		return err
	}))
	return files
}
