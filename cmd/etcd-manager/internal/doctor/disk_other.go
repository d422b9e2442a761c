//go:build !linux

package doctor

import "os"

func namelessFile(dir string) (*os.File, error) { return unlinkedFile(dir) }

func syncData(f *os.File) error { return f.Sync() }
