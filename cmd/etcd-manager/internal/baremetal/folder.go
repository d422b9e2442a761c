// Package baremetal serves kOps on bare metal, which gives every etcd cluster the same
// directory as its store. Each keeps a folder of its own name there.
package baremetal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"etcd-manager/internal/fsutil"
)

// noteFile marks a cluster's folder.
const noteFile = "etcd-manager-folder.json"

// note is what a cluster knows of the top of the directory.
type note struct {
	// Seen is when the newest file there was written. Older ones have been judged, so a
	// backup that retention has removed from the folder is not taken again.
	Seen time.Time `json:"seen,omitzero"`
	// Shared is true if some of them are not this cluster's.
	Shared bool `json:"shared,omitempty"`
}

// Choose returns the store that a command means by a directory: a cluster's folder in
// it, or else the directory itself. The cluster's name may be empty.
func Choose(dir, cluster string) (string, error) {
	names, shared, err := folders(dir)
	switch {
	case err != nil || len(names) == 0:
		return dir, err
	case slices.Contains(names, cluster):
		return filepath.Join(dir, cluster), nil
	case cluster == "" && len(names) == 1 && !shared:
		return filepath.Join(dir, names[0]), nil
	case cluster != "" && shared: // A cluster whose manager is older still uses the top.
		return dir, nil
	}
	return "", fmt.Errorf("%s has a folder for each cluster (%s): choose one with --cluster-name, or as --backup-store %s",
		dir, strings.Join(names, ", "), filepath.Join(dir, names[0]))
}

func folders(dir string) (names []string, shared bool, err error) {
	entries, err := os.ReadDir(dir)
	if isAbsent(err) {
		return nil, false, nil
	} else if err != nil {
		return nil, false, err
	}
	for _, e := range entries {
		switch n, err := fsutil.ReadJSON[note](filepath.Join(dir, e.Name(), noteFile)); {
		case err == nil:
			names, shared = append(names, e.Name()), shared || n.Shared
		case !isAbsent(err) && e.Name() != "lost+found":
			return nil, false, err
		}
	}
	return names, shared, nil
}

func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}
