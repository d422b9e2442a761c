package restore

import (
	"archive/zip"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// putKeys writes /k/PREFIX0 and so on, and adds them to want.
func putKeys(t *testing.T, client *clientv3.Client, want map[string]string, prefix string, count int) (revision int64) {
	t.Helper()
	for i := range count {
		key := fmt.Sprint(prefix, i)
		want[key], revision = "v", rig.Put(t, client, "/k/"+key, "v")
	}
	return revision
}

// awaitReach waits until any backup reaches a revision, in whichever history.
func awaitReach(c *rig.Cluster, revision int64) {
	c.T.Helper()
	need.Eventually(c.T, rig.Patience, fmt.Sprint("revision ", revision, " to reach the store"), func(context.Context) error {
		if all := backups(c); !slices.ContainsFunc(all, func(b backup.Info) bool { return b.ToRevision == revision }) {
			return fmt.Errorf("it holds %+v", all)
		}
		return nil
	})
}

func TestDisksPutBackWhileTheStoreIsAwayNeverMixHistories(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3, quickLog)
	client, copies := c.Client(), t.TempDir()
	takeBackup(c)
	kill(c.Nodes...)
	for i, n := range c.Nodes {
		_, err := rig.Command(t.Context(), nil, need.Program(t, "cp"), "-a", n.DataDir, filepath.Join(copies, strconv.Itoa(i)))
		need.NoError(t, err)
	}
	start(c.Nodes...)
	first, second := map[string]string{}, map[string]string{}
	awaitReach(c, putKeys(t, client, first, "first/", 20))
	kill(c.Nodes...)
	for i, n := range c.Nodes {
		need.NoError(t, os.RemoveAll(n.DataDir))
		need.NoError(t, os.Rename(filepath.Join(copies, strconv.Itoa(i)), n.DataDir))
	}
	// With a file in its place, the store can be neither read nor made anew.
	need.NoError(t, os.Rename(c.Store, c.Store+".away"))
	need.NoError(t, os.WriteFile(c.Store, nil, 0o600))
	start(c.Nodes...)
	last := putKeys(t, client, second, "second/", 40)
	kill(c.Nodes...)
	need.NoError(t, os.Remove(c.Store))
	need.NoError(t, os.Rename(c.Store+".away", c.Store))
	start(c.Nodes...)
	awaitReach(c, last)

	file := filepath.Join(t.TempDir(), "latest.db")
	c.Run("export-backup", "latest", file)
	exported, err := rig.ReadSnapshot(file)
	need.NoError(t, err)
	if got, want := fmt.Sprint(exported), fmt.Sprint(rig.ReadAll(t, client)); got != want {
		t.Fatalf("latest holds %s, and the cluster %s", got, want)
	}
	fork := c.Await(rig.That("it tells of the fork", func(s model.Status) bool { return s.Backup.Fork != nil })).Backup.Fork
	c.Run("restore-backup", fork.Backup, "--to-revision", fmt.Sprint(fork.Revision), "--wait")
	holds(t, client, first)
}

func TestASnapshotDatedAheadDoesNotBecomeLatest(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, quickLog)
	client, want := c.Client(), map[string]string{}
	earlier := takeBackup(c)
	rig.Put(t, client, "/k/undone", "v")
	ahead := takeBackup(c)
	c.Run("restore-backup", earlier, "--wait")
	putKeys(t, client, want, "after/", 50)
	takeBackup(c)

	tomorrow := time.Now().Add(24 * time.Hour).UTC()
	facts, err := filepath.Glob(filepath.Join(c.Store, ahead, "etcd-manager_*"))
	need.NoError(t, err)
	parts := strings.Split(filepath.Base(facts[0]), "_")
	parts[2] = fmt.Sprint(tomorrow.UnixNano())
	need.NoError(t, os.Rename(facts[0], filepath.Join(c.Store, ahead, strings.Join(parts, "_"))))
	need.NoError(t, os.Rename(filepath.Join(c.Store, ahead), filepath.Join(c.Store, tomorrow.Format(time.RFC3339)+"-000001")))

	loseDisks(c.Nodes...)
	c.Run("restore-backup", "latest", "--wait")
	holds(t, client, want)
}

// startEncrypted starts one member that encrypts, and returns the flag of its identity.
func startEncrypted(t *testing.T, args ...string) (c *rig.Cluster, identity string) {
	t.Helper()
	key, err := age.GenerateX25519Identity()
	need.NoError(t, err)
	file := filepath.Join(t.TempDir(), "key.txt")
	need.NoError(t, os.WriteFile(file, []byte(key.String()+"\n"), 0o600))
	c, identity = rig.NewCluster(t, 1, args...), "--backup-identity-file="+file
	c.Nodes[0].Args = []string{identity, "--backup-recipient=" + key.Recipient().String()}
	c.Form(1)
	return c, identity
}

func TestARebuildWithOnlyTheIdentityGoesOnEncrypting(t *testing.T) {
	t.Parallel()
	c, identity := startEncrypted(t, quickLog)
	takeBackup(c)
	c.Nodes[0].Args = []string{identity}
	loseDisks(c.Nodes...)
	c.Run("restore-backup", "latest", "--wait")
	takeBackup(c)
	awaitStored(c, rig.Put(t, c.Client(), "/k/secret", "v"))
	for file := range contents(t, c.Store) {
		if strings.HasSuffix(file, ".gz") {
			t.Errorf("%s is plain", file)
		}
	}
}

func TestTheDaemonResolvesATimeInAnEncryptedLog(t *testing.T) {
	t.Parallel()
	c, _ := startEncrypted(t, "--change-log-interval=1h")
	client, want := c.Client(), map[string]string{}
	takeBackup(c)
	putKeys(t, client, want, "before/", 15)
	// Nothing shows when the daemon has seen a change, so the time lies well clear of both sides.
	moment := time.Now().Add(3 * time.Second)
	need.Eventually(t, rig.Patience, "the time to pass", func(context.Context) error {
		if left := time.Until(moment); left > 0 {
			return fmt.Errorf("%s are left", left)
		}
		return nil
	})
	last := putKeys(t, client, map[string]string{}, "after/", 200)
	c.Nodes[0].Stop()
	if all := backups(c); all[len(all)-1].ToRevision <= last-200 {
		t.Fatalf("the log does not pass the time: %+v", all)
	}
	c.Nodes[0].Start()
	c.Run("restore-backup", "--to-time", moment.Format(time.RFC3339Nano), "--wait")
	holds(t, client, want)
}

func TestABurstOfLeasesKeepsEveryTTL(t *testing.T) {
	t.Parallel()
	const leases, ttl = 50_000, 86_400
	c := rig.StartCluster(t, 1)
	client, n := c.Client(), c.Nodes[0]
	takeBackup(c)
	each := func(f func(ctx context.Context, i int) error) {
		t.Helper()
		group, ctx := errgroup.WithContext(t.Context())
		group.SetLimit(256)
		for i := range leases {
			group.Go(func() error { return f(ctx, i) })
		}
		need.NoError(t, group.Wait())
	}
	ids := make([]clientv3.LeaseID, leases)
	each(func(ctx context.Context, i int) error {
		lease, err := client.Grant(ctx, ttl)
		if err == nil {
			ids[i] = lease.ID
		}
		return err
	})
	// Few transactions of many keys make the sharpest burst.
	var last, peak int64
	for chunk := range slices.Chunk(ids, 125) {
		var puts []clientv3.Op
		for _, id := range chunk {
			puts = append(puts, clientv3.OpPut(fmt.Sprint("/k/", id), "v", clientv3.WithLease(id)))
		}
		done, err := client.Txn(t.Context()).Then(puts...).Commit()
		need.NoError(t, err)
		last, peak = done.Header.Revision, max(peak, n.AnonymousMemory())
	}
	need.Eventually(t, rig.Patience, "the change log", func(context.Context) error {
		peak = max(peak, n.AnonymousMemory())
		if all := backups(c); all[len(all)-1].ToRevision < last {
			return fmt.Errorf("the store holds %+v", all)
		}
		return nil
	})
	t.Logf("the daemon's peak was %d MiB", peak>>20)
	if peak > 128<<20 {
		t.Error("that is above 128 MiB")
	}
	loseDisks(n)
	c.Run("restore-backup", "latest", "--wait")
	rig.Put(t, client, "/k/serves", "v")
	each(func(ctx context.Context, i int) error {
		lease, err := client.TimeToLive(ctx, ids[i])
		if err == nil && lease.GrantedTTL != ttl {
			err = fmt.Errorf("lease %x has a TTL of %d", ids[i], lease.GrantedTTL)
		}
		return err
	})
}

func TestAZippedSnapshotIsImported(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1)
	client, want, file := c.Client(), map[string]string{}, filepath.Join(t.TempDir(), "on-demand-1767366245")
	putKeys(t, client, want, "zipped/", 3)
	c.Run("export-backup", takeBackup(c), file)
	out, err := os.Create(filepath.Join(t.TempDir(), "on-demand-1767366245.zip"))
	need.NoError(t, err)
	defer out.Close()
	archive := zip.NewWriter(out)
	need.NoError(t, archive.AddFS(os.DirFS(filepath.Dir(file))))
	need.NoError(t, archive.Close())

	rig.Put(t, client, "/k/later", "v")
	c.Run("import-backup", out.Name())
	c.Run("restore-backup", "latest", "--wait")
	holds(t, client, want)
}

func TestABackupWithAuthenticationOnIsVerifiedAndRestored(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1, quickLog)
	client, want := c.Client(), map[string]string{}
	for _, user := range []string{"root", "client", "etcd-manager"} {
		rig.Try(t, "adding "+user, func(ctx context.Context) error {
			_, err := client.UserAddWithOptions(ctx, user, "", &clientv3.UserAddOptions{NoPassword: true})
			if err == nil || errors.Is(err, rpctypes.ErrUserAlreadyExist) {
				_, err = client.UserGrantRole(ctx, user, "root")
			}
			return err
		})
	}
	_, err := client.AuthEnable(t.Context())
	need.NoError(t, err)
	takeBackup(c)
	awaitStored(c, putKeys(t, client, want, "guarded/", 3))
	c.Run("verify-backup")

	loseDisks(c.Nodes...)
	c.Run("restore-backup", "latest", "--wait")
	holds(t, client, want)
	status, err := client.AuthStatus(t.Context())
	need.NoError(t, err)
	if !status.Enabled {
		t.Error("authentication is off")
	}
}
