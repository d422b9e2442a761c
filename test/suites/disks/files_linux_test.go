package disks

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/test/loopdev"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func TestMain(m *testing.M) { os.Exit(loopdev.InOwnMounts(m.Run)) }

const segment = "member/wal/0000000000000000-0000000000000000.wal"

func put(t *testing.T, path, content string) {
	t.Helper()
	need.NoError(t, fsutil.WriteFile(path, []byte(content), 0o600))
}

// listing has the size and time of all that lies in a directory.
func listing(t *testing.T, dir string) map[string]string {
	t.Helper()
	all := map[string]string{}
	need.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			all[path] = fmt.Sprint(info.Size(), info.ModTime())
		}
		return err
	}))
	return all
}

// onVolume makes a node use the external provider, and returns its volume.
func onVolume(t *testing.T, n *rig.Node) string {
	root := t.TempDir()
	n.Args = append(n.Args, "--volume-provider=external", "--volume-tag=n", "--volume-root="+root)
	n.DataDir = filepath.Join(root, string(n.Name), "mnt")
	need.NoError(t, os.MkdirAll(n.DataDir, 0o700))
	return n.DataDir
}

func TestOtherFilesOutliveARestoreAndTheRetention(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 1, "--set-aside-retention=1s", "--backup-interval=1s")
	n := c.Nodes[0]
	files := []string{
		"data/postgres/base/1", "data/notes.txt", "data/calico/" + segment, "state", "pki",
		"data-trashcan/postgres@20010101T000000.000000000Z/base/1",
	}
	for _, file := range files {
		put(t, filepath.Join(n.DataDir, file), "theirs")
	}
	first := c.Form(1).Generation
	c.Run("backup", "--wait")
	c.Run("restore-backup", "latest", "--wait")
	c.Await(rig.Healthy(), rig.That("the generation is new", func(s model.Status) bool { return s.Generation != first }))
	// Data that was set aside is pruned only once there is a newer backup.
	c.Run("backup", "--wait")
	rig.Try(t, "the member's own old data to be pruned", func(context.Context) error {
		if left, _ := filepath.Glob(filepath.Join(n.DataDir, "data*", string(first)+"*")); len(left) > 0 {
			return errors.New(left[0] + " is left")
		}
		return nil
	})
	for _, file := range files {
		if got, err := os.ReadFile(filepath.Join(n.DataDir, file)); string(got) != "theirs" {
			t.Errorf("%s holds %q, %v", file, got, err)
		}
	}
}

func TestARefusedDirectoryGainsNoFile(t *testing.T) {
	t.Parallel()
	for why, file := range map[string]struct{ path, content string }{
		"plain etcd":             {segment, "log"},
		"belongs to the cluster": {"etcd-manager/member.json", `{"format":1,"cluster":"other","disk":"d"}`},
		"format version 99":      {"etcd-manager/member.json", `{"format":99}`},
	} {
		for _, place := range []string{"directory", "volume"} {
			t.Run(why+" on a "+place, func(t *testing.T) {
				n := rig.NewCluster(t, 1, "--member-count=1").Nodes[0]
				n.DataDir = t.TempDir()
				if place == "volume" {
					onVolume(t, n)
				}
				put(t, filepath.Join(n.DataDir, file.path), file.content)
				before := listing(t, n.DataDir)
				n.Start()
				rig.Try(t, "the refusal", func(context.Context) error {
					if !strings.Contains(n.Log(), why) {
						return errors.New("the log lacks it")
					}
					return nil
				})
				n.Kill()
				if after := listing(t, n.DataDir); !maps.Equal(before, after) {
					t.Errorf("%v became %v", before, after)
				}
			})
		}
	}
}

func TestAnOnlyMemberOutlivesTheLossOfEachOfItsFiles(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1)
	n, before := c.Nodes[0], c.Await(rig.Healthy())
	for _, pattern := range []string{"myid", "state", "etcd-manager/member.json", "etcd-manager/pki/*"} {
		client := c.Client()
		rig.Put(t, client, "/"+pattern, "kept")
		n.Stop()
		paths, _ := filepath.Glob(filepath.Join(n.DataDir, pattern))
		if len(paths) == 0 {
			t.Fatalf("there is no %s", pattern)
		}
		for _, path := range paths {
			need.NoError(t, os.Truncate(path, 0))
		}
		n.Start()
		after := c.Await(rig.Voters(1), rig.Healthy())
		if !maps.Equal(rig.IDs(after), rig.IDs(before)) || rig.Read(t, client, "/")["/"+pattern] != "kept" {
			t.Fatalf("with an empty %s, %v became %v, or the key is lost", pattern, rig.IDs(before), rig.IDs(after))
		}
	}
}
