package mounts

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/internal/fsutil"
)

// mount is a filesystem at a path.
type mount struct {
	Point string `json:"point"`
	// Root is the folder of the filesystem that shows there: "/", but for a bind mount.
	Root string `json:"root"`
}

// unescape undoes how both mountinfo and fstab write blanks.
func unescape(field string) string {
	return strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace(field)
}

// table has what is mounted, by mount point.
type table map[string]mount

func parseMountinfo(text string) table {
	t := table{}
	for line := range strings.Lines(text) {
		place, kind, _ := strings.Cut(line, " - ")
		// An autofs entry only stands in for a filesystem that is not there.
		if fields := strings.Fields(place); len(fields) > 4 && !strings.HasPrefix(kind, "autofs ") {
			m := mount{Point: unescape(fields[4]), Root: unescape(fields[3])}
			t[m.Point] = m
		}
	}
	return t
}

// parseFstab lists the mount points that the machine is meant to have.
func parseFstab(text string) (points []string) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < 3 || strings.HasPrefix(fields[0], "#") || !filepath.IsAbs(fields[1]) {
			continue
		}
		options := strings.Split(strings.Join(fields[3:], ","), ",")
		if !slices.Contains(options, "noauto") || slices.Contains(options, "x-systemd.automount") {
			points = append(points, filepath.Clean(unescape(fields[1])))
		}
	}
	return points
}

// readIfPresent is empty for a file that this system does not have.
func readIfPresent(path string) (string, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(data), err
}

// route is the places that the kernel passes on the way to a path, with no link in
// any of them. A missing mount at any of these changes where the path leads.
type route struct {
	places []string
	end    string
	// dangling is a link on the way that leads nowhere.
	dangling string
}

func follow(path string) (r route) {
	r.end = fsutil.Trace("/", path, func(place string, isLink bool) {
		if isLink {
			if _, err := os.Stat(place); errors.Is(err, fs.ErrNotExist) {
				r.dangling = place
			}
		} else if place != "/" && !slices.Contains(r.places, place) {
			r.places = append(r.places, place)
		}
	})
	return r
}

// along lists the mounts on a route, but for the root's.
func (t table) along(r route) (mounts []mount) {
	for _, place := range r.places {
		if m, ok := t[place]; ok {
			mounts = append(mounts, m)
		}
	}
	return mounts
}

// lacks names what is missing of a mount that there once was, or returns "". A bind
// mount succeeds without its source's filesystem, and then shows the folder beneath:
// its root has grown by the path at which that filesystem belongs.
func (t table) lacks(was mount) string {
	now, ok := t[was.Point]
	if !ok {
		return was.Point
	}
	if source, grown := strings.CutSuffix(now.Root, strings.TrimSuffix(was.Root, "/")); grown && now.Root != was.Root {
		return source + " (the source of the bind mount " + was.Point + ")"
	}
	return ""
}
