package model

import "fmt"

// Format is the version of every JSON file that we store. A reader refuses a
// higher one and ignores fields that it does not know.
const Format = 1

// NewerFormatError reports a file that a later release wrote.
type NewerFormatError struct {
	File   string
	Format int
}

func (e *NewerFormatError) Error() string {
	return fmt.Sprintf("%s has format version %d, and this release reads up to %d: run a newer etcd-manager", e.File, e.Format, Format)
}
