package restore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/mirror"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
	"etcd-manager/test/storetest"
)

func storeAt(t *testing.T, location string, env []string) store.Store {
	t.Helper()
	s, err := stores.Open(location, env)
	need.NoError(t, err)
	return s
}

func prefixed(prefix string, env []string) (all []string) {
	for _, entry := range env {
		all = append(all, prefix+entry)
	}
	return all
}

func awaitRevisionIn(t *testing.T, s store.Store, revision int64) {
	t.Helper()
	repo, err := backup.Open(s, backup.Encryption{})
	need.NoError(t, err)
	need.Eventually(t, rig.Patience, fmt.Sprintf("%s to reach revision %d", s, revision), func(ctx context.Context) error {
		latest, err := repo.Resolve(ctx, backup.Request{Name: model.LatestBackup})
		if err == nil && latest.Revision < revision {
			err = fmt.Errorf("it reaches %d", latest.Revision)
		}
		return err
	})
}

// ravage overwrites every file of a store and then deletes it, as whoever has its key can.
func ravage(t *testing.T, s store.Store) {
	t.Helper()
	all, err := s.List(t.Context(), "")
	need.NoError(t, err)
	for _, o := range all {
		storetest.Put(t, s, o.Key, "pay us")
		need.NoError(t, s.Delete(t.Context(), o.Key))
	}
}

func restoreOnBlankDisks(c *rig.Cluster) {
	c.T.Helper()
	for _, n := range c.Nodes {
		n.Wipe()
		n.Start()
	}
	c.Await(rig.Says("etcd-manager restore-backup"), rig.That("every member answers", func(s model.Status) bool { return len(s.Members) == len(c.Nodes) }))
	c.Run("restore-backup", "latest", "--yes", "--wait")
	c.Await(rig.Voters(len(c.Nodes)))
}

func theCopy(what string, test func(model.CopyStatus) bool) rig.Condition {
	return rig.That("the copy "+what, func(s model.Status) bool { return len(s.Backup.Copies) == 1 && test(s.Backup.Copies[0]) })
}

func TestTheCopyAloneBringsAClusterBack(t *testing.T) {
	t.Parallel()
	minio := s3server.Start(t)
	link, farURL := minio.Proxy(t), "s3://"+minio.LockedBucket(t)+"/etcd"
	far := storeAt(t, farURL, s3server.Env(minio.URL))
	c := rig.NewCluster(t, 3)
	c.Store = "s3://" + minio.VersionedBucket(t) + "/etcd"
	// As under kOps, there are only variables.
	farEnv := append(minio.EnvWithoutDeletes(t), "S3_ENDPOINT="+link.URL)
	c.Env = slices.Concat(s3server.Env(minio.URL), prefixed("BACKUP_COPY_1_", slices.DeleteFunc(farEnv, func(entry string) bool {
		return strings.Contains(entry, s3server.AccessKey) || strings.Contains(entry, s3server.SecretKey)
	})),
		[]string{"ETCD_MANAGER_BACKUP_COPY=" + farURL})
	near := storeAt(t, c.Store, c.Env)
	for _, n := range c.Nodes {
		n.Binary = rig.Release(t)
	}
	c.Form(3)
	update := func(n *rig.Node) {
		n.Stop()
		n.Binary = ""
		n.Start()
		n.Await(rig.Voters(3))
	}

	t.Log("While the release leads, the copy shows as behind")
	follower := c.WithRole(model.RoleVoter)
	update(follower)
	follower.Await(theCopy("is behind", func(s model.CopyStatus) bool {
		return !s.BehindSince.IsZero() && strings.Contains(s.Error, "first release")
	}))
	rig.Await(t, c.StoredStatus, rig.Says("the copy "+farURL+" is behind since"))
	storetest.WantKeys(t, far, "")
	for _, n := range c.Nodes {
		if n != follower {
			update(n)
		}
	}
	level := theCopy("is up to date", func(s model.CopyStatus) bool { return s == model.CopyStatus{Store: farURL} })
	c.Await(level)
	client := c.Client()

	t.Log("A copy that hangs delays nothing, and catches up")
	link.Set(s3server.Faults{Hang: true})
	revision := rig.Put(t, client, "/while-away", "x")
	awaitRevisionIn(t, near, revision)
	status := c.Await(rig.Healthy(), theCopy("is behind", func(s model.CopyStatus) bool { return !s.BehindSince.IsZero() }))
	spec := model.Spec{MemberCount: 3, EtcdVersion: status.Members[0].Version}
	c.Run("configure-cluster", "--member-count=3", "--etcd-version="+spec.EtcdVersion.String())
	c.Run("backup", "--wait")
	link.Set(s3server.Faults{})
	awaitRevisionIn(t, far, revision)
	need.Eventually(t, rig.Patience, "the new spec in the copy", func(ctx context.Context) error {
		if got, err := controlfile.New(far).Spec(ctx); got != spec {
			return errors.Join(err, fmt.Errorf("it is %+v", got))
		}
		return nil
	})
	writer := rig.Write(t, client)
	if out := c.Run("status"); !strings.Contains(out, farURL+" is ") {
		t.Errorf("status lacks the copy:\n%s", out)
	}
	out, _ := rig.Command(t.Context(), rig.Env(), c.Binary, "doctor", "--state-dir="+follower.StateDir) // It may fault this machine's disk.
	if !strings.Contains(out, farURL+" can be read and written\n") {
		t.Errorf("doctor lacks the copy:\n%s", out)
	}

	t.Log("Every disk and the first store are lost")
	writer.Advance()
	awaitRevisionIn(t, far, rig.Put(t, client, "/copied", "x"))
	ravage(t, near)
	ended := time.Now()
	for _, n := range c.Nodes {
		n.Kill()
	}
	writer.Stop()
	all, err := far.List(t.Context(), "control/")
	need.NoError(t, err)
	for _, o := range all {
		if strings.Contains(o.Key, "status") || strings.Contains(o.Key, "commands") || strings.Contains(o.Key, "results") {
			t.Errorf("%s was copied", o.Key)
		}
	}
	c.Store = t.TempDir()
	first := c.Nodes[0]
	first.Wipe()
	first.Start()
	first.Await(rig.Says("no empty cluster is created, since the copy " + farURL + " holds an earlier one"))
	first.Kill()
	c.Store, c.Env = farURL, s3server.Env(minio.URL)
	restoreOnBlankDisks(c)
	if got := rig.Read(t, client, "/"); got["/while-away"] != "x" || got["/copied"] != "x" {
		t.Error("what the copy had is lost")
	}
	if lost := writer.Lost(); len(lost) > 0 && ended.Sub(lost[0].Time) > 15*time.Second {
		t.Errorf("a write of %s before the end is lost", ended.Sub(lost[0].Time))
	}
}

func TestAStoreIsReadAsItWasBeforeItWasDestroyed(t *testing.T) {
	t.Parallel()
	minio := s3server.Start(t)
	for name, setUp := range map[string]func() (bucket string, env []string){
		"under a lock": func() (string, []string) { return minio.LockedBucket(t), s3server.Env(minio.URL) },
		"with a key that cannot delete versions": func() (string, []string) {
			return minio.VersionedBucket(t), minio.EnvDenying(t, "s3:DeleteObjectVersion")
		},
	} {
		t.Run(name, func(t *testing.T) {
			bucket, env := setUp()
			c := rig.NewCluster(t, 1, "--change-log-interval=200ms")
			c.Store, c.Env = "s3://"+bucket+"/etcd", env
			s := storeAt(t, c.Store, env)
			c.Form(1)
			client := c.Client()
			rig.Fill(t, client, "/data/", 50, 1000)
			awaitRevisionIn(t, s, rig.Put(t, client, "/last", "before the attack"))
			want := rig.Read(t, client, "/")
			c.Nodes[0].Kill()
			c.Run("reset", "--yes")
			asOf := "--as-of=" + time.Now().UTC().Format(time.RFC3339Nano)
			ravage(t, s)

			envFile := filepath.Join(t.TempDir(), "from.env")
			need.NoError(t, os.WriteFile(envFile, []byte(strings.Join(env, "\r\n")), 0o600))
			alias := prefixed("COPY_TO_", s3server.Env(minio.Proxy(t).URL))
			copyStore := func(args ...string) (string, error) {
				return rig.Command(t.Context(), rig.Env(alias...), append([]string{c.Binary, "copy-store", "--from-env-file", envFile, c.Store}, args...)...)
			}
			rescued := "s3://" + minio.Bucket(t) + "/etcd"
			_, err := copyStore(rescued)
			need.Error(t, err, "no backup and no spec")
			for _, place := range []string{c.Store, c.Store + "/rescued"} {
				_, err = copyStore(place, asOf)
				need.Error(t, err, "the source itself or lies inside it")
			}
			storetest.WantKeys(t, s, "")
			var first, second mirror.Outcome
			for _, outcome := range []*mirror.Outcome{&first, &second} {
				out, err := copyStore(rescued, asOf, "--json")
				need.NoError(t, json.Unmarshal([]byte(rig.Succeeded(t, out, err)), outcome))
			}
			if first.Files == 0 || second.Files != 0 || second.FilesHeld != first.Files {
				t.Errorf("the first run did %+v, and the second %+v", first, second)
			}

			c.Store, c.Env = rescued, s3server.Env(minio.URL)
			restoreOnBlankDisks(c)
			if got := rig.Read(t, client, "/"); !maps.Equal(got, want) {
				t.Errorf("%d keys are back, of %d", len(got), len(want))
			}
		})
	}
}
