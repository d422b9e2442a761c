package baremetal

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"etcd-manager/backup"
	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/test/need"
)

func TestBackupsOfKopsGoToTheClusterWhoseMembersTheyList(t *testing.T) {
	top := t.TempDir()
	need.NoError(t, exec.Command(need.Program(t, "tar"), "-xzf", need.Shared(t, "kops-etcd-manager/store.tar.gz"), "-C", top).Run())
	found := func(cluster, member string, port uint16) []string {
		t.Helper()
		s, err := Open(config.Cluster{
			Name: cluster, SharedDir: top, BackupStore: filepath.Join(top, cluster),
			PeerTemplates: []config.URLTemplate{{Port: port}}, Static: &config.Static{Nodes: []config.StaticNode{{ID: member}}},
		}, nil)
		need.NoError(t, err)
		repo, err := backup.Open(s, backup.Encryption{})
		need.NoError(t, err)
		names, err := repo.Names(t.Context())
		need.NoError(t, err)
		return names
	}
	choose := func(cluster, want string) {
		t.Helper()
		if got, err := Choose(top, cluster); err != nil || got != filepath.Join(top, want) {
			t.Errorf("for %q: %s, %v", cluster, got, err)
		}
	}
	choose("", "")
	names := found("etcd", "n2", 2380)
	if len(names) != 2 {
		t.Fatalf("its own cluster finds %v", names)
	}
	choose("", "etcd")

	need.NoError(t, os.RemoveAll(filepath.Join(top, "etcd", names[0])))
	if again := found("etcd", "n2", 2380); !slices.Equal(again, names[1:]) {
		t.Errorf("after pruning and a restart it finds %v", again)
	}
	if _, err := os.Stat(filepath.Join(top, names[0], snapshotFile)); err != nil {
		t.Errorf("the top was changed: %v", err)
	}
	if others := slices.Concat(found("same-names", "n2", 2381), found("same-port", "events-a", 2380)); len(others) > 0 {
		t.Errorf("other clusters find %v", others)
	}
	choose("same-port", "same-port")
	_, err := Choose(top, "")
	need.Error(t, err, "etcd, same-names, same-port", "--cluster-name")
}
