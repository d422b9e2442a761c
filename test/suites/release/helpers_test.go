package release

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

const quickLog = "--change-log-interval=200ms"

// entry is one key with all that etcd knows of it.
type entry struct {
	Key, Value                        string
	Created, Modified, Version, Lease int64
}

func entries(all rig.Keyspace) (list []entry) {
	for _, kv := range all.Keys {
		list = append(list, entry{fmt.Sprintf("%q", kv.Key), fmt.Sprintf("%q", kv.Value), kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease})
	}
	return list
}

func wantEntries(t testing.TB, where string, got, want []entry) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("%s has %.200v where %.200v should be", where, fmt.Sprint(got[i]), fmt.Sprint(want[i]))
		}
	}
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("%s has %d keys, want %d", where, len(got), len(want))
	}
}

func listing[T any](c *rig.Cluster, command string) (all []T) {
	c.T.Helper()
	need.NoError(c.T, json.Unmarshal([]byte(c.Run(command, "--json")), &all))
	return all
}

// awaitStored waits until a snapshot and its change log reach a revision.
func awaitStored(c *rig.Cluster, revision int64) {
	c.T.Helper()
	need.Eventually(c.T, rig.Patience, fmt.Sprint("revision ", revision, " to reach the store"), func(context.Context) error {
		if all := listing[backup.Info](c, "list-backups"); !slices.ContainsFunc(all, func(b backup.Info) bool { return b.ToRevision >= revision }) {
			return fmt.Errorf("it holds %+v", all)
		}
		return nil
	})
}

// exported is the keys of a backup.
func exported(c *rig.Cluster, name string, flags ...string) []entry {
	c.T.Helper()
	file := filepath.Join(c.T.TempDir(), "snapshot.db")
	c.Run(append([]string{"export-backup", name, file}, flags...)...)
	all, err := rig.ReadSnapshot(file)
	need.NoError(c.T, err)
	return entries(all)
}

// wantLatestIsLive checks that the store comes to hold the keys of a cluster that nobody
// writes to, and that its backups are one history for each generation.
func wantLatestIsLive(c *rig.Cluster, client *clientv3.Client, generations int, flags ...string) {
	c.T.Helper()
	live := rig.ReadAll(c.T, client)
	awaitStored(c, live.Revision)
	wantEntries(c.T, "the latest backup", exported(c, model.LatestBackup, flags...), entries(live))
	histories := map[model.Token]bool{}
	for _, b := range listing[backup.Info](c, "list-backups") {
		histories[b.Generation] = true
		if b.Fork != nil {
			c.T.Errorf("the backup %s shows the fork %+v", b.Name, *b.Fork)
		}
	}
	if len(histories) != generations {
		c.T.Errorf("the backups of %d generations have the histories %v", generations, histories)
	}
}
