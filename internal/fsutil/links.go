package fsutil

import (
	"os"
	"path/filepath"
	"strings"
)

// FollowLinks resolves a path as if root were "/", and goes on where it does not exist. The kernel
// would follow a link of the host's, such as /var/backups -> /srv/backups, back into the container.
func FollowLinks(root, path string) string {
	return Trace(root, path, func(string, bool) {})
}

// Trace is FollowLinks, and tells visit of each place that it passes.
func Trace(root, path string, visit func(place string, isLink bool)) string {
	const maxLinks = 40
	done, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(done, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(filepath.Join(root, next))
		isLink := err == nil && links < maxLinks // Whoever opens the path reports what is wrong with it.
		visit(next, isLink)
		if !isLink {
			done = next
			continue
		}
		if filepath.IsAbs(target) {
			done = "/"
		}
		rest, links = append(strings.Split(target, "/"), rest...), links+1
	}
	return done
}
