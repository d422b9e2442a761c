package store

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode"
)

// partialPrefix starts the name of a file that is still being written, or of the
// note of an upload.
const partialPrefix = ".etcd-manager-partial-"

func isPartial(o Object) bool { return strings.HasPrefix(path.Base(o.Key), partialPrefix) }

func checkKey(key string) error {
	if !fs.ValidPath(key) || key == "." || len(key) > maxKeyLength || strings.ContainsFunc(key, unicode.IsControl) {
		return fmt.Errorf("%.140q is not a name inside the store", key)
	}
	return nil
}

// checkPrefix accepts whatever some key starts with.
func checkPrefix(prefix string) error {
	if checkKey(prefix+"x") != nil {
		return fmt.Errorf("%.140q is not a name inside the store", prefix)
	}
	return nil
}

func sortByKey(objects []Object) {
	slices.SortFunc(objects, func(a, b Object) int { return strings.Compare(a.Key, b.Key) })
}
