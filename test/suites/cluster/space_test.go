package cluster

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/test/loopdev"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func compact(t *testing.T, client *clientv3.Client) {
	rig.Try(t, "a compaction", func(ctx context.Context) error {
		r, err := client.Get(ctx, "/any")
		if err == nil {
			_, err = client.Compact(ctx, r.Header.Revision)
		}
		if errors.Is(err, rpctypes.ErrCompacted) {
			return nil
		}
		return err
	})
}

func TestDefragmentationNeedsFreeDisk(t *testing.T) {
	t.Parallel()
	need.Root(t)
	c := rig.NewCluster(t, 1, "--change-log-interval=0", "--backup-verify-interval=0")
	n, disk := c.Nodes[0], loopdev.New(t, 1<<30)
	n.DataDir = loopdev.MountRoot(t)
	loopdev.Run(t, "mkfs.ext4", "-q", "-m0", disk.Path)
	n.DataDir = filepath.Join(n.DataDir, "disk")
	need.NoError(t, os.Mkdir(n.DataDir, 0o700))
	loopdev.Run(t, "mount", disk.Path, n.DataDir)
	need.NoError(t, os.WriteFile(filepath.Join(n.DataDir, "myid"), []byte(n.Name), 0o644))
	c.Form(1)
	client := c.Client()
	rig.Fill(t, client, "/live/", 40, 1<<20)
	rig.Fill(t, client, "/waste/", 80, 1<<20)

	free, _, err := fsutil.Space(n.DataDir)
	need.NoError(t, err)
	ballast := filepath.Join(n.DataDir, "ballast")
	need.Program(t, "fallocate")
	loopdev.Run(t, "fallocate", "-l", strconv.FormatInt(free-30<<20, 10), ballast)
	rig.Try(t, "a delete", func(ctx context.Context) error {
		_, err := client.Delete(ctx, "/waste/", clientv3.WithPrefix())
		return err
	})
	compact(t, client)
	w := rig.Write(t, client)
	before := c.Await(rig.Says("is not defragmented, since that needs")).Members[0].DBSize
	w.Advance()

	need.NoError(t, os.Remove(ballast))
	c.Await(rig.Healthy(), rig.That("the file has shrunk", func(s model.Status) bool { return s.Members[0].DBSize < before/2 }))
	w.Verify()
}
