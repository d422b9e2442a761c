package daemon

import (
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/test/need"
)

func TestDataInTheContainerMovesToTheHostOnce(t *testing.T) {
	m := config.Move{From: t.TempDir(), To: t.TempDir(), Sign: "state"}
	fill := func(dir, content string, names ...string) {
		for _, name := range names {
			need.NoError(t, os.CopyFS(dir, fstest.MapFS{name: {Data: []byte(content)}}))
		}
	}
	expect := func(wantMoved bool, want string) {
		t.Helper()
		moved, err := moveToHost(m)
		need.NoError(t, err)
		if data, _ := os.ReadFile(filepath.Join(m.To, "data/t/db")); moved != wantMoved || string(data) != want {
			t.Fatalf("moved: %t, and the host holds %q", moved, data)
		}
	}
	fill(m.From, "old", "data/t/db")
	expect(false, "")

	fill(m.From, "old", "state")
	fill(m.To, "the host's", "state")
	_, err := moveToHost(m)
	need.Error(t, err, "both hold state")
	need.NoError(t, os.Remove(filepath.Join(m.To, "state")))

	fill(m.To, "cut short", arriving+"/data/t/db")
	expect(true, "old")
	// Here the power failed with a whole copy, and only a part of it in place.
	fill(m.To, "", arriving+"/myid")
	need.NoError(t, os.Rename(filepath.Join(m.To, "data"), filepath.Join(m.To, arriving, "data")))
	expect(true, "old")

	need.NoError(t, os.RemoveAll(m.To))
	expect(false, "")
}
