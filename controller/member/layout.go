package member

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"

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
func (l layout) myID() string              { return l.path("myid") }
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
