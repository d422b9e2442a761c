package model

import "errors"

// ErrForeign means that a directory or a volume was read well, and is not ours to touch.
var ErrForeign = errors.New("it is left untouched")

// Contents is what a look at a member's directory shows.
type Contents struct {
	// Recorded is true if a sound member.json gives the directory to this cluster.
	Recorded bool
	// HasData is true if it holds etcd data that we made or would adopt.
	HasData bool
	// Member is the name under which it last ran, if that is known.
	Member Name
	// Unrelated names one of its files, if it has some and none is a member's.
	Unrelated string
}
