package socket

import (
	"path/filepath"
	"strings"
)

// ParseLock reports whether a path is that of the lock which a daemon holds while it
// serves a cluster, and tells of which state directory and cluster.
func ParseLock(path string) (stateDir, cluster string, ok bool) {
	cluster, ok = strings.CutSuffix(filepath.Base(path), lockSuffix)
	return filepath.Dir(path), cluster, ok
}
