package faults

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// A restore that the clients know nothing of loses their writes. If the checks
// passed it, they would prove nothing.
func TestPlantedRestoreFailsEveryCheck(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1)
	_, name, _ := strings.Cut(c.Run("backup", "--wait"), "took backup ")
	w := startWorkload(t, c.Client())
	h := recordStates(t, w.client)
	w.advance()
	need.NoError(t, w.check())

	w.advance()
	_, err := w.contend(t.Context(), call{verb: put, client: clients})
	need.NoError(t, err)
	// The key is left behind, as in a long run, so that no later write hides the loss.
	w.mu.Lock()
	w.key++
	w.mu.Unlock()
	h.record()
	c.Run("restore-backup", strings.TrimSpace(name), "--wait")
	w.advance()
	err = w.check()
	if !errors.Is(err, errLost) || !strings.Contains(err.Error(), "is not linearizable") || !strings.Contains(err.Error(), "acknowledged by the clusters") {
		t.Fatalf("want lost writes, a second cluster and an illegal history, got %v", err)
	}

	// Of the two generations' backups, only the first's is a state that was recorded.
	_, unrecorded, _ := strings.Cut(c.Run("backup", "--wait"), "took backup ")
	h.branchAt(rig.Put(t, w.client, "/later", ""))
	for name, want := range map[string]error{name: nil, unrecorded: errNeverWas} {
		file := filepath.Join(t.TempDir(), "snapshot.db")
		c.Run("export-backup", strings.TrimSpace(name), file)
		exported, err := stateOfSnapshot(file)
		need.NoError(t, err)
		if live, err := h.judge(exported); live || !errors.Is(err, want) {
			t.Errorf("%s is judged live: %t, with %v; want %v", name, live, err, want)
		}
	}
}
