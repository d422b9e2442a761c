package store

import (
	"context"
	"errors"
	"fmt"
)

// ErrNoDeletes is Probe's answer for a key that may do all but delete. Such a store is fit for use.
var ErrNoDeletes = errors.New("the key may not delete")

// Refused reports whether a lock or the key's rights stand in the way, which no prompt retry changes.
func Refused(err error) bool { return errors.Is(err, ErrDenied) || errors.Is(err, ErrLocked) }

// ProbedDelete marks the refusal of a deletion as ErrNoDeletes.
func ProbedDelete(err error) error {
	if Refused(err) {
		return fmt.Errorf("%w: %w", ErrNoDeletes, err)
	}
	return err
}

// LacksVersions reports whether a Versioner's error says that the server or the key has no such call.
func LacksVersions(err error) bool {
	return errors.Is(err, ErrDenied) || errors.Is(err, errors.ErrUnsupported)
}

// Unversioned reports whether a bucket is known to keep no versions.
func Unversioned(ctx context.Context, s Store) bool {
	d, ok := s.(Describer)
	if !ok {
		return false
	}
	p, err := d.Protection(ctx)
	return err == nil && p.Versioned == No
}
