// Package objects tests restore-objects through the real binary, on plain keys and under
// a real API server with its controllers. It needs no root.
package objects

import (
	"context"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/backup/undelete"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// report is what restore-objects --json prints.
type report struct {
	Objects      []undelete.Entry
	ID           model.CommandID
	Undo, Result string
}

func decode[T any](t *testing.T, out string) (value T) {
	t.Helper()
	need.NoError(t, json.Unmarshal([]byte(out), &value))
	return value
}

// paste runs a command that was printed, as a shell would.
func paste(c *rig.Cluster, command string) string {
	c.T.Helper()
	ctx, cancel := context.WithTimeout(c.T.Context(), rig.Patience)
	defer cancel()
	out, err := rig.Command(ctx, []string{"PATH=" + filepath.Dir(c.Binary)}, "/bin/sh", "-c", command)
	return rig.Succeeded(c.T, out, err)
}

// advice is the last command in an output.
func advice(t *testing.T, out string) string {
	t.Helper()
	parts := strings.Split(out, "`")
	if len(parts) < 3 {
		t.Fatalf("there is no command in:\n%s", out)
	}
	return parts[len(parts)-2]
}

func wantParts(t *testing.T, out string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(out, part) {
			t.Fatalf("want %q in:\n%s", part, out)
		}
	}
}

// controlFiles is all that lies under control/ in a directory store.
func controlFiles(t *testing.T, c *rig.Cluster) string {
	t.Helper()
	var all strings.Builder
	need.NoError(t, filepath.WalkDir(filepath.Join(c.Store, "control"), func(path string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			var data []byte
			data, err = os.ReadFile(path)
			all.Write(data)
		}
		if os.IsNotExist(err) { // A temporary file.
			return nil
		}
		return err
	}))
	return all.String()
}
