package release

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

var update = flag.Bool("update", false, "have the release write testdata again")

func TestWhatTheReleaseStoredOpensWhole(t *testing.T) {
	t.Parallel()
	for _, s := range samples() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			if *update && !t.Run("writing", s.write) {
				return
			}
			t.Run("every point is exported", s.testPoints)
			t.Run("the volumes serve", s.testVolumes)
			t.Run("its queued restore runs", func(t *testing.T) { s.testRestore(t, true) })
			t.Run("a new restore runs", func(t *testing.T) { s.testRestore(t, false) })
		})
	}
}

// open gives a cluster the sample's store, and whatever else the prefixes name. The
// CAs are new, so the certificates on the volumes are issued again, whatever their age.
func (s sample) open(t *testing.T, prefixes ...string) (c *rig.Cluster, f facts) {
	c = s.cluster(t)
	unpack(t, s.archive(), c.Dir, append(prefixes, "store", factsFile, keyFile)...)
	data, err := os.ReadFile(filepath.Join(c.Dir, factsFile))
	need.NoError(t, errors.Join(err, json.Unmarshal(data, &f)))
	s.giveKeys(c, f)

	// A request expires after a day.
	queued := filepath.Join(c.Store, "control", "etcd-manager", "commands", string(f.Queued)+".json")
	data, err = os.ReadFile(queued)
	need.NoError(t, err)
	data = regexp.MustCompile(`("created": ?")[^"]+`).ReplaceAll(data, []byte("${1}"+time.Now().UTC().Format(time.RFC3339)))
	need.NoError(t, os.WriteFile(queued, data, 0o600))
	return c, f
}

func (s sample) testPoints(t *testing.T) {
	c, f := s.open(t)
	for _, p := range f.Points {
		at := append(s.keyFlags(c), fmt.Sprint("--to-revision=", p.Revision))
		wantEntries(t, fmt.Sprint(p.Backup, " at revision ", p.Revision), exported(c, p.Backup, at...), p.Keys)
	}
	wantEntries(t, "the latest backup", exported(c, model.LatestBackup, s.keyFlags(c)...), f.last())
	c.Run(append([]string{"verify-backup", model.LatestBackup}, s.keyFlags(c)...)...)
	states := map[model.CommandID]model.CommandState{}
	for _, request := range listing[model.Command](c, "list-commands") {
		states[request.ID] = ""
		if request.Result != nil {
			states[request.ID] = request.Result.State
		}
	}
	want := map[model.CommandID]model.CommandState{f.Queued: ""}
	for _, id := range f.Ended {
		want[id] = model.CommandSucceeded
	}
	if !maps.Equal(states, want) {
		t.Errorf("the requests are %v, want %v", states, want)
	}
}

func (s sample) testVolumes(t *testing.T) {
	c, f := s.open(t, "volumes", "n")
	c.MoveTo(s.subnet)
	c.Run("delete-command", string(f.Queued))
	kept := func() (paths []string) {
		for _, pattern := range []string{"volume-identity.json", "data-trashcan/*/member/snap/db"} {
			found, err := filepath.Glob(filepath.Join(c.Dir, "volumes", "*", "mnt", pattern))
			need.NoError(t, err)
			paths = append(paths, found...)
		}
		return paths
	}
	before := kept()
	start(c)
	status := c.Await(rig.Voters(s.voters), rig.Healthy())
	if status.Generation != f.Generation || !maps.Equal(rig.IDs(status), f.IDs) {
		t.Errorf("generation %s with %v became %s with %v", f.Generation, f.IDs, status.Generation, rig.IDs(status))
	}
	s.wantWhole(c, f, 2)
	if after := kept(); len(before) != 2*s.voters || !slices.Equal(before, after) {
		t.Errorf("of the identity files and the data that was set aside, %v became %v", before, after)
	}
}

// testRestore starts on blank volumes.
func (s sample) testRestore(t *testing.T, queued bool) {
	c, f := s.open(t)
	if !queued {
		c.Run("delete-command", string(f.Queued))
	}
	start(c)
	if !queued {
		c.Await(rig.Says("restore-backup latest"))
		c.Run("restore-backup", model.LatestBackup, "--wait")
	}
	c.Await(rig.Voters(s.voters), rig.Healthy(), rig.That("it was restored", func(now model.Status) bool { return now.Generation != f.Generation }))
	s.wantWhole(c, f, 3)
}

// wantWhole checks every key and lease on every member, and that backups go on as they were.
func (s sample) wantWhole(c *rig.Cluster, f facts, generations int) {
	t, client := c.T, c.Client()
	for _, n := range c.Nodes {
		wantEntries(t, string(n.Name), entries(rig.ReadAll(t, c.Client(n))), f.last())
	}
	for id, granted := range f.TTLs {
		rig.Try(t, "a lease's TTL", func(ctx context.Context) error {
			lease, err := client.TimeToLive(ctx, id)
			if err == nil && lease.GrantedTTL != granted {
				t.Errorf("the lease %x was granted for %d s, and now for %d", id, granted, lease.GrantedTTL)
			}
			return err
		})
	}
	rig.Put(t, client, "/today", "written")
	wantLatestIsLive(c, client, generations, s.keyFlags(c)...)
	c.Run("backup", "--wait")
	for _, b := range listing[backup.Info](c, "list-backups") {
		if b.Encrypted != s.encrypted {
			t.Errorf("the backup %s is encrypted: %t", b.Name, b.Encrypted)
		}
	}
}
