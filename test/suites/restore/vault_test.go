package restore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
)

func TestAClusterOnALockedBucketWithAKeyThatMayNotDelete(t *testing.T) {
	t.Parallel()
	server := s3server.Start(t)
	c := rig.NewCluster(t, 1, quickLog, "--backup-interval=2s")
	c.Store, c.Env = "s3://"+server.LockedBucket(t)+"/main", server.EnvWithoutDeletes(t)
	n := c.Nodes[0]
	n.Env = c.Env
	first := c.Form(1)
	client := c.Client()
	awaitStored(c, rig.Put(t, client, "/k/a", "kept"))

	// Other checks may fail, since the daemon holds the ports.
	if out, err := rig.Command(t.Context(), rig.Env(c.Env...), slices.Insert(n.Argv(), 1, "doctor")...); !strings.Contains(fmt.Sprint(out, err), "can be read and written; the key may not delete") {
		t.Errorf("doctor: %v\n%s", err, out)
	}
	c.Run("pause")
	name := takeBackup(c)
	n.Await(rig.That("it is paused", func(s model.Status) bool { return s.Paused }))
	rig.Put(t, client, "/k/a", "undone")

	// A reset that was withdrawn never runs, and a restore runs once.
	n.Stop()
	c.Run("reset", "--yes", "--wait=false")
	queued := listing[[]model.Command](c, "list-commands")
	c.Run("delete-command", string(queued[len(queued)-1].ID))
	c.Run("resume")
	n.Start()
	if s := n.Await(rig.Healthy(), rig.That("it has resumed", func(s model.Status) bool { return !s.Paused && s.Spec.MemberCount > 0 })); s.Generation != first.Generation {
		t.Fatal("the reset has run")
	}
	c.Run("restore-backup", name, "--yes", "--wait")
	restored := n.Await(rig.Healthy(), rig.That("expired files are kept", func(s model.Status) bool { return s.Backup.Unpruned != "" && s.Generation != first.Generation }))
	holds(t, c.Client(), map[string]string{"a": "kept"})
	if len(restored.Warnings) > 0 {
		t.Errorf("warnings: %q", restored.Warnings)
	}
	need.Eventually(t, rig.Patience, "the store to show that", func(context.Context) error {
		out, err := c.Try("status", "--json")
		if err == nil && (!strings.Contains(out, string(restored.Generation)) || !strings.Contains(out, "may not delete")) {
			err = errors.New(out)
		}
		return err
	})
	for _, q := range listing[[]model.Command](c, "list-commands") {
		if !q.Result.Done() || q.Kind == model.CommandReset {
			t.Errorf("still listed: %+v", q)
		}
	}
}
