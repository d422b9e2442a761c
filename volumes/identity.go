package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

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
	// Volume is the provider's ID. Files from before it was recorded lack it.
	Volume string `json:"volume,omitempty"`
	Slot   string `json:"slot,omitempty"`
}

var errDamagedIdentity = errors.New(identityFile + " names no valid cluster and member")

// readIdentity checks the identity file in dir. It returns the zero identity if
// there is none, as on a new volume or one that kOps' etcd-manager wrote.
func readIdentity(dir, cluster string) (identity, error) {
	data, err := fsutil.ReadFile(filepath.Join(dir, identityFile), maxIdentitySize)
	if errors.Is(err, fs.ErrNotExist) {
		return identity{}, nil
	} else if err != nil {
		return identity{}, fmt.Errorf("%w; if the volume does belong to cluster %q, remove that file", err, cluster)
	}
	id, err := fsutil.DecodeJSON[identity](identityFile, data)
	_, newer := errors.AsType[*model.NewerFormatError](err)
	switch {
	case newer:
		return id, fmt.Errorf("%w; %w", err, model.ErrForeign)
	case err != nil || id.Cluster == "" || id.Member.Validate() != nil:
		return identity{}, fmt.Errorf("%w: if the volume does belong to cluster %q, remove that file", errDamagedIdentity, cluster)
	case id.Cluster != cluster:
		return id, fmt.Errorf("it belongs to etcd cluster %.140q, not %q: correct its tags or --cluster-name; %w", id.Cluster, cluster, model.ErrForeign)
	}
	return id, nil
}

// CheckIdentity fails if the identity file in dir keeps a cluster from using the
// volume. A damaged one does not where the member's own record names the cluster.
func CheckIdentity(dir, cluster string, contents model.Contents) error {
	_, err := readIdentity(dir, cluster)
	switch {
	case !errors.Is(err, errDamagedIdentity):
		return err
	case contents.Recorded:
		return nil
	}
	return fmt.Errorf("%w; %w", err, model.ErrForeign)
}

// checkNoted fails unless the identity file in dir is that of the volume in a node's note.
func checkNoted(dir string, noted identity) error {
	found, err := readIdentity(dir, noted.Cluster)
	switch {
	case err != nil:
		return err
	case found == identity{}:
		// No refusal: a look without the journal may not show the file yet.
		return errors.New("its disk has no identity file, so only the cloud can tell whether it is the one that this node noted")
	case found.Member != noted.Member || found.Volume != "" && found.Volume != noted.Volume:
		return fmt.Errorf("its device now leads to volume %.140q of member %s, so this node waits for the cloud; %w", found.Volume, found.Member, model.ErrForeign)
	}
	return nil
}

// checkContent refuses a filesystem of another cluster, or of no cluster at all.
func checkContent(dir string, o Options) error {
	id, err := readIdentity(dir, o.Cluster)
	if errors.Is(err, model.ErrForeign) {
		return err
	}
	contents, err := o.Inspect(dir)
	if err != nil {
		return err
	}
	if id == (identity{}) && contents.Unrelated != "" {
		return fmt.Errorf("it holds files such as %.200q, and none of etcd-manager's: correct its tags, or empty it; %w", contents.Unrelated, model.ErrForeign)
	}
	return CheckIdentity(dir, o.Cluster, contents)
}

func writeIdentity(dir string, id identity) error {
	return fsutil.WriteJSON(filepath.Join(dir, identityFile), id)
}
