package member

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// layout names the files of a member's directory. All but those under
// etcd-manager/ are where kOps' etcd-manager has them.
type layout string

func (l layout) path(parts ...string) string {
	return filepath.Join(string(l), filepath.Join(parts...))
}
func (l layout) own(name string) string    { return l.path("etcd-manager", name) }
func (l layout) state() string             { return l.own("member.json") }
func (l layout) certificates() string      { return l.own("pki") }
func (l layout) upstreamState() string     { return l.path("state") }
func (l layout) createOrder() string       { return l.path("please-create-new-cluster") }
func (l layout) trash() string             { return l.path("data-trashcan") }
func (l layout) data(t model.Token) string { return l.path("data", string(t)) }

// PeerCache is where the member whose directory is dir keeps its last known peers.
func PeerCache(dir string) string { return layout(dir).own("peers.json") }

// ErrInUse means that another daemon runs on the directory.
var ErrInUse = errors.New("another etcd-manager is running on it")

func (l layout) lock() (io.Closer, error) {
	if err := fsutil.MkdirAll(l.own("")); err != nil {
		return nil, fmt.Errorf("preparing the data directory: %w", err)
	}
	lock, err := fsutil.Lock(l.own("lock"))
	if errors.Is(err, fsutil.ErrLocked) {
		return nil, fmt.Errorf("cannot use %s: %w; stop that one, or give this one another directory", l, ErrInUse)
	}
	return lock, err
}

// generations lists the tokens under data/ that hold something of etcd's.
func (l layout) generations() (tokens []model.Token, err error) {
	entries, err := os.ReadDir(l.path("data"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if token := model.Token(e.Name()); !e.Type().IsRegular() {
			has, problem := etcd.HasData(l.data(token))
			if err = errors.Join(err, problem); has {
				tokens = append(tokens, token)
			}
		}
	}
	return tokens, err
}

// hasData is true unless the directory is known to hold no data. That includes
// the data of a plain etcd, which lies at the top.
func (l layout) hasData() bool {
	tokens, err := l.generations()
	plain, plainErr := etcd.HasData(string(l))
	return len(tokens) > 0 || plain || err != nil || plainErr != nil
}

func (l layout) hasSetAside() bool {
	entries, err := os.ReadDir(l.trash())
	return len(entries) > 0 || err != nil && !errors.Is(err, fs.ErrNotExist)
}

// ReadName returns the name of a member that has no volume provider: the content
// of myid. A missing one is made from the machine's identity, so that a wiped
// directory comes back under its old name and is known to be lost.
func ReadName(dir, cluster string, endpoint netip.AddrPort) (model.Name, error) {
	path := layout(dir).path("myid")
	data, err := fsutil.ReadFile(path, 4096)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if name := model.Name(strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))); name != "" {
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
