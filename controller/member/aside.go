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

func (l layout) asidePath(token string) string {
	return filepath.Join(l.trash(), token+"@"+time.Now().UTC().Format(asideTime))
}

// setAside moves our etcd data out of the way. Nothing deletes it but Prune.
func (m *Member) setAside() error {
	if m.opts.Kubeadm != nil {
		return m.setAsideInPlace()
	}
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
		to := m.dir.asidePath(e.Name())
		if err := fsutil.Rename(m.dir.path("data", e.Name()), to); err != nil {
			return fmt.Errorf("setting data aside: %w", err)
		}
		m.log().Info("Set data aside", "path", to)
	}
	return nil
}

// prunable lists the data that this member's own generations have set aside.
func (m *Member) prunable(known *model.Generation) (all []model.SetAsideData) {
	entries, _ := os.ReadDir(m.dir.trash()) // What cannot be listed is not pruned.
	for _, e := range entries {
		token, stamp, _ := strings.Cut(e.Name(), "@")
		at, err := time.Parse(asideTime, stamp)
		// The first release set aside whatever lay under data/, so the form of a name proves nothing.
		if err != nil || !e.IsDir() || !slices.Contains(known.Lineage(), model.Token(token)) {
			continue
		}
		if info, err := os.Lstat(filepath.Join(m.dir.trash(), e.Name(), "member")); err == nil && info.IsDir() {
			all = append(all, model.SetAsideData{Folder: e.Name(), Token: model.Token(token), Time: at})
		}
	}
	return all
}

// Prune deletes one folder that the member's report lists as prunable.
func (m *Member) Prune(folder string) error {
	if err := m.opts.Mounted(); err != nil {
		return err
	}
	if !slices.ContainsFunc(m.prunable(m.State().Known.Generation), func(d model.SetAsideData) bool { return d.Folder == folder }) {
		return fmt.Errorf("%q is not data that this member set aside", folder)
	}
	err := removeData(filepath.Join(m.dir.trash(), folder))
	m.warn("prune", err)
	return err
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
