//go:build !linux

package doctor

import "os"

func namelessFile(dir string) (*os.File, error) { return unlinkedFile(dir) }
