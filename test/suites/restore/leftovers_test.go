package restore

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// unfinished lists the backups' folders that hold something, and no metadata.
func unfinished(store string) []string {
	folders, _ := filepath.Glob(filepath.Join(store, "2*"))
	return slices.DeleteFunc(folders, func(folder string) bool {
		files, _ := os.ReadDir(folder)
		_, err := os.Stat(filepath.Join(folder, "_etcd_backup.meta"))
		return len(files) == 0 || err == nil
	})
}

func TestTenKilledBackupsLeaveNothing(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1)
	n := c.Nodes[0]
	rig.Fill(t, c.Client(), "/big/", 8, 1<<20)
	n.Stop()
	n.Args = []string{"--backup-interval=1s"}

	ctx, cancel := context.WithTimeout(t.Context(), 3*rig.Patience)
	defer cancel()
	var cut []string
	fresh := func() []string {
		return slices.DeleteFunc(unfinished(c.Store), func(folder string) bool { return slices.Contains(cut, folder) })
	}
	for len(cut) < 10 {
		for n.Start(); len(fresh()) == 0; {
			need.NoError(t, wait.For(ctx, 2*time.Millisecond))
		}
		n.Kill()
		cut = append(cut, fresh()...) // None, if the backup was faster than the kill.
	}

	n.Start()
	rig.Try(t, "the leftovers to go", func(context.Context) error {
		if left := slices.DeleteFunc(unfinished(c.Store), func(folder string) bool { return !slices.Contains(cut, folder) }); len(left) > 0 {
			return fmt.Errorf("%v are left", left)
		}
		return nil
	})
	n.Stop()
	for _, b := range backups(c) {
		if slices.Contains(cut, filepath.Join(c.Store, b.Name)) {
			t.Errorf("%s was cut short, and is listed", b.Name)
		}
	}
	c.Run("verify-backup", "latest")
}
