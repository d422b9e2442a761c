// Package mounts keeps a filesystem that failed to mount from passing for an empty
// directory. It notes which mounts a path lies on, and says when one is missing.
package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/text"
)

// ErrMissing means that a path does not lead to its filesystem at present.
var ErrMissing = errors.New("nothing is written there meanwhile")

// Guard watches over one use of a path, such as a cluster's data directory.
type Guard struct {
	// Note is the file that remembers the mounts.
	Note string
	// HostRoot is where a container has the host's root, and is empty outside one.
	HostRoot string
}

type note struct {
	Path   string  `json:"path"`
	Mounts []mount `json:"mounts"`
}

// survey is how a path lies now.
type survey struct {
	path  string
	route route
	table table // Empty on a system that does not list its mounts.
}

func look(path string) (s survey, err error) {
	if s.path, err = filepath.Abs(path); err != nil {
		return s, err
	}
	// This sets off an automount. What fails here fails again where the path is used.
	_, _ = os.Stat(s.path + "/.")
	info, err := readIfPresent("/proc/self/mountinfo")
	s.route, s.table = follow(s.path), parseMountinfo(info)
	return s, err
}

// Check fails with ErrMissing if a filesystem on the way to path is not mounted,
// though it was when last noted, or /etc/fstab lists it. It only reads.
func (g Guard) Check(path string) error {
	s, err := look(path)
	if err != nil {
		return err
	}
	return g.check(s)
}

// CheckBelow is Check for the path that was last noted, if that lies below dir. The
// folders on the way to it may have gone with the mount.
func (g Guard) CheckBelow(dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if n, err := fsutil.ReadJSON[note](g.Note); err == nil && strings.HasPrefix(n.Path, dir+"/") {
		return g.Check(n.Path)
	}
	return g.Check(dir)
}

func (g Guard) check(s survey) error {
	if len(s.table) > 0 {
		if err := g.checkFstab(s); err != nil {
			return err
		}
		if err := g.checkNote(s); err != nil {
			return err
		}
	}
	if link := s.route.dangling; link != "" {
		return fmt.Errorf("%s is a link that leads nowhere; %w: mount or make its target", link, ErrMissing)
	}
	return nil
}

func (g Guard) checkNote(s survey) error {
	forget := "`rm " + text.ShellQuote(strings.TrimPrefix(g.Note, g.HostRoot)) + "`"
	n, err := fsutil.ReadJSON[note](g.Note)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable && !g.noted() {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot tell whether a mount is missing (%w); %w: if all are mounted, run %s", err, ErrMissing, forget)
	}
	for _, was := range n.Mounts {
		if missing := s.table.lacks(was); missing != "" && (n.Path == s.path || slices.Contains(s.route.places, was.Point)) {
			return fmt.Errorf("the mount %s is missing; %w: mount it, or if it is gone on purpose, run %s", missing, ErrMissing, forget)
		}
	}
	return nil
}

// noted is false too where the state directory is not this user's, who then never wrote a note.
func (g Guard) noted() bool {
	_, err := os.Lstat(g.Note)
	return err == nil
}

// checkFstab serves where there is no note: on the first start, and when the state
// directory lies on the missing mount too.
func (g Guard) checkFstab(s survey) error {
	fstab, err := readIfPresent(g.HostRoot + "/etc/fstab")
	if err != nil && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	for _, listed := range parseFstab(fstab) {
		point := follow(g.HostRoot + listed).end
		if _, mounted := s.table[point]; !mounted && listed != "/" && slices.Contains(s.route.places, point) {
			return fmt.Errorf("the mount %s is missing; %w: mount it, or if it is gone on purpose, take it out of /etc/fstab", listed, ErrMissing)
		}
	}
	return nil
}

// Remember notes the mounts that path lies on now. It writes only if they have changed.
func (g Guard) Remember(path string) error {
	s, err := look(path)
	if err != nil {
		return err
	}
	return g.remember(s)
}

func (g Guard) remember(s survey) error {
	now := note{Path: s.path, Mounts: s.table.along(s.route)}
	was, err := fsutil.ReadJSON[note](g.Note)
	if len(now.Mounts) == 0 && !g.noted() || err == nil && was.Path == now.Path && slices.Equal(was.Mounts, now.Mounts) {
		return nil
	}
	return fsutil.WriteJSON(g.Note, now)
}
