package member

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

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

// ReadName returns the name of a member that has no volume provider: the content
// of myid, or else the name under which it last ran. A new member has none. It writes nothing.
func ReadName(dir string) (model.Name, error) {
	l := layout(dir)
	name, err := readName(l.myID())
	if name = cmp.Or(name, l.lastName()); name == "" && err != nil {
		return "", fmt.Errorf("%s: %w; write the member's name there, or use an empty directory", l.myID(), err)
	}
	return name, nil
}

// readName returns no name and no error for a file that is missing or empty.
func readName(path string) (model.Name, error) {
	info, err := os.Stat(path)
	switch {
	case absent(err):
		return "", nil
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", errNotAFile
	}
	data, err := fsutil.ReadText(path, 4096)
	name := model.Name(strings.TrimSpace(string(data)))
	if err != nil || name == "" {
		return "", err
	}
	if err := name.Validate(); err != nil {
		return "", err
	}
	return name, nil
}

// lastName is empty if our copy of the name is missing or damaged. The next start mends it.
func (l layout) lastName() model.Name {
	name, _ := readName(l.own("name"))
	return name
}

// keepName writes the name twice, so that the loss of myid or of a volume's
// identity file does not turn the member into another.
func (m *Member) keepName() (err error) {
	paths := []string{m.dir.own("name")}
	if m.opts.OwnsName {
		paths = append(paths, m.dir.myID())
	}
	for _, path := range paths {
		if name, _ := readName(path); name != m.opts.Name && replaceable(path) {
			err = errors.Join(err, fsutil.WriteFile(path, []byte(m.opts.Name), 0o644))
		}
	}
	return err
}
