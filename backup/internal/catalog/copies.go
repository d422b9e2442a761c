package catalog

import (
	"path"
	"strings"
)

// ParseSegment reads a segment's key.
func ParseSegment(key string) (Segment, bool) { return parseSegment(key) }

// IsMetaKey reports whether a key is the one that makes a backup exist.
func IsMetaKey(key string) bool {
	name, file := path.Split(key)
	_, ok := ParseName(strings.TrimSuffix(name, "/"))
	return ok && (file == plainMeta || file == encryptedMeta)
}

// IsKeepKey reports whether a key marks a backup as kept.
func IsKeepKey(key string) bool { return strings.HasPrefix(path.Base(key), keepMark) }

// Keys lists the snapshot's files in the order in which to copy them. The facts come first,
// since they mark an unfinished folder as ours, and the metadata last.
func (s Snapshot) Keys() (keys []string) {
	if !s.Foreign() {
		keys = append(keys, s.FactsKey())
	}
	if !s.Order.Equal(s.Time) {
		keys = append(keys, s.OrderKey())
	}
	return append(append(keys, s.MarkKeys()...), s.DataKey(), s.MetaKey())
}
