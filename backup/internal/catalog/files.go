package catalog

import (
	"slices"
	"strings"
	"time"

	"etcd-manager/internal/store"
)

// FilesPrefix is where the included files lie.
const FilesPrefix = "files/"

const (
	filesSuffix   = ".tar.gz.age"
	partialSuffix = "-partial"
	// FileSetDigits is the number of hexadecimal digits in a FileSet.
	FileSetDigits = 32
)

// FileSet names one state of the included files.
type FileSet string

// NewFileSet names a set by its digits. A partial one lacks a path that could not be read.
func NewFileSet(digits string, partial bool) FileSet {
	if partial {
		digits += partialSuffix
	}
	return FileSet(digits)
}

// Partial reports whether the set lacks a path.
func (f FileSet) Partial() bool { return strings.HasSuffix(string(f), partialSuffix) }

// Key is where the set lies.
func (f FileSet) Key() string { return FilesPrefix + string(f) + filesSuffix }

func (f FileSet) valid() bool {
	digits := strings.TrimSuffix(string(f), partialSuffix)
	return len(digits) == FileSetDigits && strings.Trim(digits, "0123456789abcdef") == ""
}

// With is the snapshot with a set in the place that fits it.
func (s Snapshot) With(set FileSet) Snapshot {
	if set.Partial() {
		s.PartialFiles = set
	} else {
		s.Files = set
	}
	return s
}

// FileSets are those that the snapshot names, the whole one first.
func (s Snapshot) FileSets() []FileSet {
	return slices.DeleteFunc([]FileSet{s.Files, s.PartialFiles}, func(f FileSet) bool { return f == "" })
}

// FileKeys are the keys of its FileSets.
func (s Snapshot) FileKeys() (keys []string) {
	for _, set := range s.FileSets() {
		keys = append(keys, set.Key())
	}
	return keys
}

// StoredSet is a FileSet in a listing.
type StoredSet struct {
	Set     FileSet
	Size    int64
	Stored  time.Time
	Verdict Verdict
	// Keys are its own and those of its verdicts.
	Keys []string
}

// StoredSets reads a listing of FilesPrefix, and returns the sets, oldest first.
func StoredSets(objects []store.Object) (sets []StoredSet) {
	verdicts := verdictsIn(objects)
	for _, o := range objects {
		set := FileSet(strings.TrimSuffix(strings.TrimPrefix(o.Key, FilesPrefix), filesSuffix))
		if set.valid() && set.Key() == o.Key {
			sets = append(sets, StoredSet{Set: set, Size: o.Size, Stored: o.Modified, Verdict: verdicts[o.Key], Keys: []string{o.Key}})
		} else if subject, _, ok := parseVerdict(o.Key); ok && len(sets) > 0 && sets[len(sets)-1].Set.Key() == subject {
			last := &sets[len(sets)-1]
			last.Keys = append(last.Keys, o.Key)
		}
	}
	slices.SortStableFunc(sets, func(a, b StoredSet) int { return a.Stored.Compare(b.Stored) })
	return sets
}

// SetsFor returns the files that go with a snapshot. One that names none, as an older manager's
// or an import, gets the last that were stored before it, or else the first.
func SetsFor(s Snapshot, stored []StoredSet) []FileSet {
	if own := s.FileSets(); len(own) > 0 || len(stored) == 0 {
		return own
	}
	s = s.With(stored[0].Set)
	for _, set := range stored {
		if !set.Stored.After(s.Time) {
			s.PartialFiles = ""
			s = s.With(set.Set)
		}
	}
	return s.FileSets()
}

// UnusedSets returns the sets that no snapshot needs, but never the last one stored.
func (c *Catalog) UnusedSets(stored []StoredSet) []StoredSet {
	if len(c.Snapshots) == 0 || len(stored) == 0 {
		return nil
	}
	used := map[FileSet]bool{stored[len(stored)-1].Set: true}
	for _, s := range slices.Concat(c.Snapshots, c.Damaged) {
		for _, set := range SetsFor(s, stored) {
			used[set] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(stored), func(s StoredSet) bool { return used[s.Set] })
}

// Losses names what is marked as damaged, and what a backup needs and the store lacks.
func (c *Catalog) Losses(stored []StoredSet) []string {
	names, seen := slices.Clone(c.Hollow), map[FileSet]bool{}
	for _, s := range c.Damaged {
		names = append(names, s.Name)
	}
	for _, s := range c.DamagedSegments {
		names = append(names, s.Key())
	}
	for _, s := range stored {
		seen[s.Set] = true
		if s.Verdict.Damaged {
			names = append(names, s.Set.Key())
		}
	}
	for _, s := range slices.Concat(c.Snapshots, c.Damaged) {
		for _, set := range s.FileSets() {
			if !seen[set] {
				seen[set], names = true, append(names, set.Key())
			}
		}
	}
	return names
}

// FreesFiles reports whether a plan removes the last snapshot that names some set.
func (c *Catalog) FreesFiles(plan Plan) bool {
	freed := map[FileSet]bool{}
	for _, s := range plan.Snapshots {
		for _, set := range s.FileSets() {
			freed[set] = true
		}
	}
	for _, s := range c.Snapshots {
		if plan.Keep[s.Name] != "" {
			delete(freed, s.Files)
			delete(freed, s.PartialFiles)
		}
	}
	return len(freed) > 0
}
