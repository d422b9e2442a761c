package store

import (
	"cmp"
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

// ProbeKey is where a Probe tries its rights. No listing shows it.
const ProbeKey = PartialPrefix + "probe"

// ParsePrefix makes the path in a store's URL the start of its objects' names: empty, or ending in a slash.
func ParsePrefix(path string) (string, error) {
	path = strings.Trim(path, "/")
	switch {
	case path == "":
		return "", nil
	case CheckKey(path) != nil:
		return "", fmt.Errorf("the backup store's path %.140q has an empty, \".\" or \"..\" part: remove it", path)
	}
	return path + "/", nil
}

// CheckVersion refuses what names no version. Without an ID, a server would act on the current one.
func CheckVersion(key, id string) error {
	if id == "" {
		return cmp.Or(CheckKey(key), fmt.Errorf("no version of %.140q was named", key))
	}
	return CheckKey(key)
}

// CommonPrefix is the longest prefix under which both keys are listed. They must be ASCII.
func CommonPrefix(a, b string) string {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return a[:n]
}
