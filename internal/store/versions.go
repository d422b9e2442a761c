package store

import (
	"context"
	"errors"
	"io"
	"time"
)

var (
	// ErrDenied means that the store answered, and that our key may not do this.
	ErrDenied = errors.New("access denied")
	// ErrLocked means that a lock, a hold or a retention policy keeps the object.
	ErrLocked = errors.New("the object is locked")
)

// Version is one content that a key has or had, or a marker of its deletion.
type Version struct {
	// Object's Modified is when this version was written.
	Object
	ID string
	// Current is true of the one version of a key that a plain read or listing goes by.
	Current bool
	// Marker is true if this is no content, and only says that the key was deleted.
	Marker bool
	// Ended is when it ceased to be current, in a store that says so instead of keeping markers.
	Ended time.Time
}

// Versioner is a Store of a kind whose buckets can keep what is overwritten or
// deleted. In a bucket that does not, each key has one version.
type Versioner interface {
	// Versions is List with every version and marker, each key's oldest first. It
	// fails with errors.ErrUnsupported if the server has no such listing.
	Versions(ctx context.Context, prefix string) ([]Version, error)
	// SetMaxListed replaces MaxListed. Call it before any listing.
	SetMaxListed(n int)
	// GetVersion opens a version, or fails with ErrNotFound.
	GetVersion(ctx context.Context, key, id string) (io.ReadCloser, error)
	// DeleteVersion removes a version or a marker for good, or fails with ErrLocked
	// or ErrDenied. One that is already gone is no error.
	DeleteVersion(ctx context.Context, key, id string) error
}

// Answer is what is known of a property of a bucket.
type Answer string

// The answers. A key that may not ask gets Unknown.
const (
	Unknown Answer = ""
	Yes     Answer = "yes"
	No      Answer = "no"
)

// Protection is how a bucket guards its contents.
type Protection struct {
	Versioned, Locked, Encrypted, Public Answer
	// LockedFor is how long the bucket locks a new object, if it says.
	LockedFor time.Duration
}

// Describer is a Store that can ask how its bucket is set up.
type Describer interface {
	// Protection changes nothing. It fails only if the store does not answer.
	Protection(ctx context.Context) (Protection, error)
}
