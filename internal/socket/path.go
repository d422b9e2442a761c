package socket

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

// maxSocketPath fits a socket's address on both Linux and macOS.
const maxSocketPath = 103

// shorten names the socket at path briefly enough to bind or dial it. The name
// holds until release.
func shorten(path string) (name string, release func(), err error) {
	if len(path) <= maxSocketPath {
		return path, func() {}, nil
	}
	dir, base := filepath.Split(path)
	if runtime.GOOS == "linux" {
		f, err := os.Open(dir)
		if err != nil {
			return "", nil, err
		}
		return fmt.Sprintf("/proc/self/fd/%d/%s", f.Fd(), base), func() { f.Close() }, nil
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return "", nil, err
	}
	// macOS' own temporary directory is itself too long.
	private, err := os.MkdirTemp("/tmp", "em")
	if err != nil {
		return "", nil, err
	}
	release = func() { _ = os.RemoveAll(private) }
	if err := os.Symlink(dir, filepath.Join(private, "d")); err != nil {
		release()
		return "", nil, err
	}
	return filepath.Join(private, "d", base), release, nil
}
