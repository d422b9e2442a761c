package doctor

import (
	"os"

	"golang.org/x/sys/unix"
)

func namelessFile(dir string) (*os.File, error) {
	if f, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600); err == nil {
		return f, nil
	}
	return unlinkedFile(dir)
}
