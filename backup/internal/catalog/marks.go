package catalog

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// A mark is an empty or small file whose key says something of a backup, so that a listing
// shows it. Each is written once, and is undone by another, since a key may be unable to delete.
const (
	markStem     = "etcd-manager"
	keepMark     = markStem + ".keep_"
	releasedMark = markStem + ".released_"
	filesMark    = markStem + ".files_"
	damagedMark  = ".damaged_"
	soundMark    = ".sound_"
)

// KeepKey marks the snapshot as kept under a label.
func (s Snapshot) KeepKey(label string) string { return s.Name + "/" + keepMark + label }

// ReleasedKey gives a kept snapshot back to retention.
func (s Snapshot) ReleasedKey() string { return s.Name + "/" + releasedMark + s.Kept }

// MarkKeys are the marks that belong to the snapshot in any store.
func (s Snapshot) MarkKeys() (keys []string) {
	for _, set := range s.FileSets() {
		keys = append(keys, s.Name+"/"+filesMark+string(set))
	}
	if s.Kept != "" {
		keys = append(keys, s.KeepKey(s.Kept))
	}
	return keys
}

// Subject is what the verdicts on a snapshot are filed under. That of any other file is its key.
func (s Snapshot) Subject() string { return s.Name + "/" + markStem }

// withMarks adds what the marks in a snapshot's folder say, and returns their keys too.
func (s Snapshot) withMarks(objects []store.Object) (_ Snapshot, keys []string) {
	var kept, released []string
	for _, o := range objects {
		file := strings.TrimPrefix(o.Key, s.Name+"/")
		if label, ok := strings.CutPrefix(file, keepMark); ok && model.CheckKeptName(label) == nil {
			kept = append(kept, label)
		} else if label, ok := strings.CutPrefix(file, releasedMark); ok && model.CheckKeptName(label) == nil {
			released = append(released, label)
		} else if id, ok := strings.CutPrefix(file, filesMark); ok && FileSet(id).valid() {
			s = s.With(FileSet(id))
		} else if subject, _, ok := parseVerdict(o.Key); !ok || subject != s.Subject() {
			continue
		}
		keys = append(keys, o.Key)
	}
	if i := slices.IndexFunc(kept, func(label string) bool { return !slices.Contains(released, label) }); i >= 0 {
		s.Kept = kept[i]
	}
	return s, keys
}

// Verdict is what the last check that found a change has noted of a file. They are
// numbered, so that no clock decides which is the last.
type Verdict struct {
	Number  int64
	Damaged bool
}

// Overturned is the verdict that undoes this one.
func (v Verdict) Overturned() Verdict { return Verdict{v.Number + 1, !v.Damaged} }

// Key is where the verdict on a subject lies.
func (v Verdict) Key(subject string) string {
	if v.Damaged {
		return fmt.Sprint(subject, damagedMark, v.Number)
	}
	return fmt.Sprint(subject, soundMark, v.Number)
}

func parseVerdict(key string) (subject string, v Verdict, ok bool) {
	for _, mark := range []string{damagedMark, soundMark} {
		if i := strings.LastIndex(key, mark); i > 0 {
			v = Verdict{number(key[i+len(mark):]), mark == damagedMark}
			if v.Number > 0 && v.Key(key[:i]) == key {
				return key[:i], v, true
			}
		}
	}
	return "", Verdict{}, false
}

// Verdicts has the last verdict on each subject that has any.
type Verdicts map[string]Verdict

func verdictsIn(listings ...[]store.Object) Verdicts {
	all := Verdicts{}
	for _, objects := range listings {
		for _, o := range objects {
			if subject, v, ok := parseVerdict(o.Key); ok && v.Number > all[subject].Number {
				all[subject] = v
			}
		}
	}
	return all
}

// addOrphanedVerdicts makes leftovers of the verdicts on segments that are gone.
func (c *Catalog) addOrphanedVerdicts(log []store.Object) {
	for _, o := range log {
		subject, _, ok := parseVerdict(o.Key)
		if !ok {
			continue
		}
		_, ours := parseSegment(subject)
		_, there := slices.BinarySearchFunc(log, subject, func(o store.Object, key string) int { return strings.Compare(o.Key, key) })
		if ours && !there {
			c.Leftovers = append(c.Leftovers, Leftover{Name: path.Dir(o.Key), Touched: o.Modified, Keys: []string{o.Key}})
		}
	}
}

// DamagedLogEnd is the highest revision in a history's damaged segments, or zero.
func (c *Catalog) DamagedLogEnd(history model.Token) (end int64) {
	for _, s := range c.DamagedSegments {
		if s.Token == history {
			end = max(end, s.Last)
		}
	}
	return end
}

// DamagedEnd is the highest revision in any of a history's damaged files, or zero.
func (c *Catalog) DamagedEnd(history model.Token) int64 {
	end := c.DamagedLogEnd(history)
	for _, s := range c.Damaged {
		if s.Token == history {
			end = max(end, s.Revision)
		}
	}
	return end
}

// KeptAs lists the snapshots that are kept under a label, damaged ones first and the newest last.
func (c *Catalog) KeptAs(label string) []Snapshot {
	return slices.DeleteFunc(slices.Concat(c.Damaged, c.Snapshots), func(s Snapshot) bool { return label == "" || s.Kept != label })
}
