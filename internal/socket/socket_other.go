//go:build !linux

package socket

import (
	"crypto/rand"
	"net"
	"os"
	"path/filepath"
)

// peerPID is zero, since only Linux has a /proc in which to look a process up.
func peerPID(*net.UnixConn) (int, error) { return 0, nil }

// shorten goes through a link in /tmp, since macOS' own temporary directory is too long.
func shorten(path string) (name string, release func(), err error) {
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return "", nil, err
	}
	link := "/tmp/em-" + rand.Text()
	return filepath.Join(link, filepath.Base(path)), func() { _ = os.Remove(link) }, os.Symlink(dir, link)
}
