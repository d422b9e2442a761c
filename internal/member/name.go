package member

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strings"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// ReadName returns the name of a member that has no volume provider: the content
// of myid. A missing one is made from the machine's identity, so that a wiped
// directory comes back under its old name and is known to be lost.
func ReadName(dir, cluster string, endpoint netip.AddrPort) (model.Name, error) {
	path := layout(dir).path("myid")
	data, err := fsutil.ReadText(path, 4096)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if name := model.Name(strings.TrimSpace(string(data))); name != "" {
		if err := name.Validate(); err != nil {
			return "", fmt.Errorf("%s: %w", path, err)
		}
		return name, nil
	}
	host, _ := os.Hostname()
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %s %s", host, cluster, endpoint))
	name := fmt.Sprintf("m-%x", sum[:5])
	if layout(dir).foreign(cluster) {
		return model.Name(name), nil // Open refuses the directory, and says why.
	}
	return model.Name(name), fsutil.WriteFile(path, []byte(name), 0o644)
}

// foreign reports whether the directory is another cluster's, or a later release's.
func (l layout) foreign(cluster string) bool {
	data, _ := fsutil.ReadFile(l.state(), 1<<20)
	r, err := fsutil.DecodeJSON[record](l.state(), data)
	_, newer := errors.AsType[*model.NewerFormatError](err)
	return newer || err == nil && r.Disk != "" && r.Cluster != cluster
}
