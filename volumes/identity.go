package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

const (
	identityFile    = "volume-identity.json"
	maxIdentitySize = 64 << 10
)

// identity says whose volume this is.
type identity struct {
	Cluster string     `json:"cluster"`
	Member  model.Name `json:"member"`
	Slot    string     `json:"slot,omitempty"`
}

// errNotOurs marks a volume that was read well, and must be left alone.
var errNotOurs = errors.New("the volume is left untouched")

// readIdentity checks the identity file in dir. It returns the zero identity if
// there is none, as on a new volume or one that kOps' etcd-manager wrote.
func readIdentity(dir, cluster string) (identity, error) {
	var id identity
	data, err := fsutil.ReadFile(filepath.Join(dir, identityFile), maxIdentitySize)
	if err == nil {
		id, err = fsutil.DecodeJSON[identity](identityFile, data)
	}
	_, newer := errors.AsType[*model.NewerFormatError](err)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return identity{}, nil
	case newer:
		return id, fmt.Errorf("%w; %w", err, errNotOurs)
	case err != nil:
		return id, fmt.Errorf("%w; if the volume does belong to cluster %q, remove that file", err, cluster)
	case id.Cluster == "" || id.Member.Validate() != nil:
		return id, fmt.Errorf("%s names no valid cluster and member; if the volume does belong to cluster %q, remove that file", identityFile, cluster)
	case id.Cluster != cluster:
		return id, fmt.Errorf("it belongs to etcd cluster %.140q, not %q: correct its tags or --cluster-name; %w", id.Cluster, cluster, errNotOurs)
	}
	return id, nil
}

// checkContent refuses a filesystem of another cluster, or of no cluster at all.
func checkContent(dir, cluster string) error {
	if id, err := readIdentity(dir, cluster); err != nil || id != (identity{}) {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	foreign := ""
	for _, e := range entries {
		name := e.Name()
		if slices.Contains([]string{"state", "data", "pki", "data-trashcan", "myid", "please-create-new-cluster"}, name) ||
			strings.HasPrefix(name, "etcd-manager") {
			return nil
		}
		if name != "lost+found" && !strings.HasPrefix(name, ".") {
			foreign = name
		}
	}
	if foreign != "" {
		return fmt.Errorf("it holds files such as %q, and none of etcd-manager's: correct its tags, or empty it; %w", foreign, errNotOurs)
	}
	return nil
}

func writeIdentity(dir string, id identity) error {
	return fsutil.WriteJSON(filepath.Join(dir, identityFile), id)
}
