package model

import "cmp"

// Binary is an etcd that a node can run.
type Binary struct {
	// Nominal is the version in its folder's name, which may be a link to
	// another patch release. Actual is what the program says of itself.
	Nominal Version `json:"nominal"`
	Actual  Version `json:"actual"`
	// Path is empty for the etcd that is built into our own binary.
	Path string `json:"path,omitempty"`
}

// BuiltIn reports whether b is the etcd inside our own binary.
func (b Binary) BuiltIn() bool { return b.Path == "" }

// Resolve picks the binary for a version: the one so named, else the newest
// installed patch of that minor version, else the built-in one if it is of that
// minor version. The zero version means the built-in one.
func Resolve(binaries []Binary, want Version) (best Binary, found bool) {
	rank := func(b Binary) int {
		switch {
		case b.Nominal == want && !b.BuiltIn():
			return 3
		case b.Actual == want:
			return 2
		case !b.BuiltIn():
			return 1
		}
		return 0
	}
	for _, b := range binaries {
		if want.IsZero() && b.BuiltIn() {
			return b, true
		}
		if b.Actual.CompareMinor(want) != 0 {
			continue
		}
		if !found || cmp.Or(cmp.Compare(rank(b), rank(best)), b.Actual.Compare(best.Actual)) > 0 {
			best, found = b, true
		}
	}
	return best, found
}
