package locate

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"etcd-manager/test/need"
)

func TestACommandInAContainerMeansThatContainersClusters(t *testing.T) {
	proc, state, elsewhere := t.TempDir(), t.TempDir(), t.TempDir()
	link := func(file, at string) {
		at = filepath.Join(proc, at)
		need.NoError(t, errors.Join(os.WriteFile(file, nil, 0o600), os.MkdirAll(filepath.Dir(at), 0o700), os.Symlink(file, at)))
	}
	run := func(pid, namespace, holds string) {
		link(filepath.Join(elsewhere, namespace), pid+"/ns/mnt")
		link(holds, pid+"/fd/3")
	}
	expect := func(stateDir string, want ...string) {
		t.Helper()
		n := Node{StateDir: stateDir, ran: []string{"cilium", "events", "main"}, own: findContainer(proc)}
		if got := n.Meant(); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	run("self", "ours", filepath.Join(state, "log"))
	run("10", "theirs", filepath.Join(state, "main.sock.lock"))
	expect(state, "cilium", "events", "main")
	run("11", "ours", filepath.Join(state, "events.sock.lock"))
	expect(state, "events")
	expect(elsewhere, "cilium", "events", "main")
	run("12", "ours", filepath.Join(state, "cilium.sock.lock"))
	expect(state, "cilium", "events")
	run("13", "ours", filepath.Join(elsewhere, "main.sock.lock"))
	expect(state, "cilium", "events", "main")
}
