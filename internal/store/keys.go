package store

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode"
)

// MaxKeyLength is the limit of S3, in bytes.
const MaxKeyLength = 1024

// PartialPrefix starts the name of a file that is still being written, or of the
// note of an upload.
const PartialPrefix = ".etcd-manager-partial-"

// IsPartial reports whether an object is what an unfinished Put has left.
func IsPartial(o Object) bool { return strings.HasPrefix(path.Base(o.Key), PartialPrefix) }

// CheckKey refuses a key that would leave the store.
func CheckKey(key string) error {
	if !fs.ValidPath(key) || key == "." || len(key) > MaxKeyLength || strings.ContainsFunc(key, unicode.IsControl) {
		return fmt.Errorf("%.140q is not a name inside the store", key)
	}
	return nil
}

// CheckPrefix accepts whatever some key starts with.
func CheckPrefix(prefix string) error {
	if CheckKey(prefix+"x") != nil {
		return fmt.Errorf("%.140q is not a name inside the store", prefix)
	}
	return nil
}

// Listing makes what List returns of what a store holds: the finished objects, in key order.
func Listing(objects []Object) []Object {
	objects = slices.DeleteFunc(objects, IsPartial)
	slices.SortFunc(objects, func(a, b Object) int { return strings.Compare(a.Key, b.Key) })
	return objects
}
