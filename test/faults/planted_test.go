package faults

import (
	"errors"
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
	w.advance()
	need.NoError(t, w.check())

	w.advance()
	_, err := w.contend(t.Context(), call{verb: put, client: clients})
	need.NoError(t, err)
	// The key is left behind, as in a long run, so that no later write hides the loss.
	w.mu.Lock()
	w.key++
	w.mu.Unlock()
	c.Run("restore-backup", strings.TrimSpace(name), "--wait")
	w.advance()
	err = w.check()
	if !errors.Is(err, errLost) || !strings.Contains(err.Error(), "is not linearizable") || !strings.Contains(err.Error(), "acknowledged by the clusters") {
		t.Fatalf("want lost writes, a second cluster and an illegal history, got %v", err)
	}
}
