package member

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// A folder that we set aside is called <token>@<time>. Others are never pruned.
const asideTime = "20060102T150405.000000000Z"

// setAside moves our etcd data out of the way. Nothing deletes it but Prune.
func (m *Member) setAside() error {
	entries, err := readDir(m.dir.path("data"))
	if err != nil {
		return err
	}
	owner := m.dir.owner(m.State())
	for _, e := range entries {
		if !owner.owns(e) {
			continue
		}
		if err := fsutil.MkdirAll(m.dir.trash()); err != nil {
			return err
		}
		to := filepath.Join(m.dir.trash(), e.Name()+"@"+time.Now().UTC().Format(asideTime))
		if err := fsutil.Rename(m.dir.path("data", e.Name()), to); err != nil {
			return fmt.Errorf("setting data aside: %w", err)
		}
		m.log().Info("Set data aside", "path", to)
	}
	return nil
}

// aside is one folder of data that was set aside.
type aside struct {
	name  string
	token model.Token
	time  time.Time
}

// pruning is what decides whether such a folder may go.
type pruning struct {
	now       time.Time
	retention time.Duration
	token     model.Token // Of the generation that has a healthy quorum.
	backedUp  time.Time   // When its newest backup was taken.
	diskLow   bool
}

// allows reports whether a is no last copy, and is old or in the way. The running
// generation holds all that an older copy of its own data does. Another
// generation's data is held nowhere else, so only the end of its retention frees it.
func (p pruning) allows(a aside) bool {
	if a.token == p.token && p.diskLow {
		return true
	}
	return p.now.Sub(a.time) >= p.retention && p.backedUp.After(a.time)
}

// Prune deletes the oldest data set aside that may go. The caller has just seen a
// healthy quorum of this member's generation, whose newest backup is of that time.
func (m *Member) Prune(backedUp time.Time) {
	entries, _ := os.ReadDir(m.dir.trash())
	free, total, err := fsutil.Space(string(m.dir))
	if len(entries) == 0 || err != nil || m.opts.Mounted() != nil {
		return
	}
	known := m.State().Known
	p := pruning{
		now: time.Now(), retention: m.opts.Config.SetAsideRetention, token: known.Token(), backedUp: backedUp,
		diskLow: free < max(total/10, installReserve),
	}
	var due []aside
	for _, e := range entries {
		token, stamp, _ := strings.Cut(e.Name(), "@")
		at, err := time.Parse(asideTime, stamp)
		a := aside{e.Name(), model.Token(token), at}
		// The first release set aside whatever lay under data/, so the form of a name proves nothing.
		if err != nil || !e.IsDir() || !slices.Contains(known.Generation.Lineage(), a.token) || !p.allows(a) {
			continue
		}
		if info, err := os.Lstat(filepath.Join(m.dir.trash(), a.name, "member")); err == nil && info.IsDir() {
			due = append(due, a)
		}
	}
	if len(due) > 0 {
		path := filepath.Join(m.dir.trash(), slices.MinFunc(due, func(a, b aside) int { return a.time.Compare(b.time) }).name)
		m.log().Info("Deleting data that was set aside", "path", path, "diskLow", p.diskLow)
		m.warn("prune", removeData(path))
	}
}

// removeData deletes what etcd keeps in a data directory, and that too if it is then empty.
func removeData(dir string) error {
	if err := os.RemoveAll(filepath.Join(dir, "member")); err != nil {
		return err
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		return err
	}
	return os.Remove(dir)
}
