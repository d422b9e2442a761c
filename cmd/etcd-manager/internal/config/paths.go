package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/internal/fsutil"
	"etcd-manager/volumes/providers"
)

// MovedNote is the file that marks a container's directory whose content went to the host.
const MovedNote = "etcd-manager-moved-to-host"

// Move pairs a directory in the container with the host's, which is used instead.
type Move struct {
	From, To string
	// Sign names the entry that From has if it holds data. If it is empty, any entry will do.
	Sign string
}

// OnHost is where this process sees one of the host's paths.
func (d Daemon) OnHost(path string) string {
	if !d.Containerized || within(path, HostRoot) {
		return path
	}
	return filepath.Join(HostRoot, path)
}

// StoreDir is the absolute path of a store that is a directory. What store.Open
// would refuse is none, so that it is never rewritten into something valid.
func StoreDir(store string) (dir string, ok bool) {
	dir = strings.TrimSpace(store)
	if scheme, rest, found := strings.Cut(dir, ":///"); found && strings.EqualFold(scheme, "file") {
		dir = "/" + rest
	}
	if first, _, _ := strings.Cut(dir, "/"); dir == "" || dir[0] == '~' || strings.Contains(first, ":") || strings.Contains(dir, "://") {
		return "", false
	}
	dir, err := filepath.Abs(dir)
	return dir, err == nil
}

// SameStore reports whether two URLs or paths name one store.
func SameStore(a, b string) bool { return storePath(a) == storePath(b) }

// place settles the paths of the data, the volumes and a directory store. In a container
// they go to the host, which outlasts it, unless the pod mounts them.
func (c *Cluster) place(d Daemon) error {
	var mounts []string
	if d.Containerized {
		table, err := os.ReadFile("/proc/self/mountinfo")
		if err != nil {
			return fmt.Errorf("--containerized needs /proc, to tell the container's paths from the host's: %w", err)
		}
		mounts = mountPoints(string(table))
	}
	lasting := func(path, sign, folder string) string {
		if !d.Containerized || path == "" || isMounted(fsutil.FollowLinks("/", path), mounts) {
			return filepath.Join(path, folder)
		}
		to := filepath.Join(HostRoot, fsutil.FollowLinks(HostRoot, path), folder)
		c.Moves = append(c.Moves, Move{path, to, sign})
		return to
	}
	c.DataDir = lasting(c.DataDir, "state", "")
	if c.Provider.Has(providers.Folders) {
		c.VolumeRoot = lasting(c.VolumeRoot, "", "")
	}
	for i, location := range c.Copies.Stores {
		// A copy lies where the same words would put --backup-store.
		if dir, ok := StoreDir(location); ok && c.Static != nil {
			c.Copies.Stores[i] = lasting(dir, "control", c.Name)
		} else if ok {
			c.Copies.Stores[i] = lasting(dir, "control", "")
		}
	}
	c.GivenStore = c.BackupStore
	switch dir, ok := StoreDir(c.BackupStore); {
	case ok && c.Static != nil && c.Name != "": // On bare metal kOps gives every cluster the same directory.
		c.BackupStore = lasting(dir, "control", c.Name)
		c.GivenStore, c.SharedDir = dir, filepath.Dir(c.BackupStore)
	case ok:
		c.BackupStore, c.GivenStore = lasting(dir, "control", ""), dir
	}
	return nil
}

func mountPoints(mountinfo string) (points []string) {
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for line := range strings.Lines(mountinfo) {
		if fields := strings.Fields(line); len(fields) > 4 && fields[4] != "/" {
			points = append(points, unescape.Replace(fields[4]))
		}
	}
	return points
}

// isMounted reports whether the pod mounts the path, or a part of it.
func isMounted(path string, mounts []string) bool {
	return within(path, HostRoot) || slices.ContainsFunc(mounts, func(mount string) bool { return overlap(path, mount) })
}

// Reach is where a command finds a path of the daemon's. It may run on the host, or in
// a container that has the host's files under HostRoot.
func Reach(path string) string {
	onHost := filepath.Join("/", strings.TrimPrefix(path, HostRoot))
	switch inContainer := filepath.Join(HostRoot, fsutil.FollowLinks(HostRoot, path)); {
	case !filepath.IsAbs(path), exists(path) && !exists(filepath.Join(path, MovedNote)):
		return path
	case within(path, HostRoot) && (!exists(HostRoot) || exists(onHost)):
		return onHost
	case exists(inContainer):
		return inContainer
	}
	return path
}

// exists is true unless the path is known to be absent.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
