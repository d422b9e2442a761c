package kube

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"
)

// fieldManager is an entry of managedFields.
type fieldManager struct {
	Manager, Operation, Subresource, APIVersion string
	// Time is that of the manager's last write, in whole seconds.
	Time time.Time
	// FieldsV1 lists what it owns. Only its length is used.
	FieldsV1 json.RawMessage
}

func readFieldManager(message []byte) (fieldManager, error) {
	f, err := firstFields(message)
	if err != nil {
		return fieldManager{}, err
	}
	m := fieldManager{Manager: string(f[1].bytes), Operation: string(f[2].bytes), APIVersion: string(f[3].bytes), FieldsV1: f[7].bytes, Subresource: string(f[8].bytes)}
	m.Time, err = readTime(f[4].bytes)
	return m, err
}

func (m fieldManager) same(other fieldManager) bool {
	return m.Manager == other.Manager && m.Operation == other.Operation && m.Subresource == other.Subresource && m.APIVersion == other.APIVersion
}

// newest takes the later of entries with equal times.
func newest(entries []fieldManager) (last fieldManager) {
	for _, entry := range entries {
		if !entry.Time.Before(last.Time) {
			last = entry
		}
	}
	return last
}

// Writer names the field manager that turned one version of an object into the next. Neither
// is encrypted, and before is nil for a creation. It is "" where Kubernetes keeps no record:
// for a write that only marks a deletion, removes fields, or binds a Pod.
func Writer(before, after []byte) string {
	meta, entries, err := readMeta(after)
	if err != nil {
		return ""
	}
	_, earlier, err := readMeta(before)
	if err != nil {
		return newest(entries).Manager
	}
	var wrote []fieldManager
	lost := len(entries) < len(earlier)
	for _, entry := range entries {
		i := slices.IndexFunc(earlier, entry.same)
		if i < 0 || !entry.Time.Equal(earlier[i].Time) || len(entry.FieldsV1) > len(earlier[i].FieldsV1) {
			wrote = append(wrote, entry)
		} else if len(entry.FieldsV1) < len(earlier[i].FieldsV1) {
			lost = true
		}
	}
	if len(wrote) > 0 {
		return newest(wrote).Manager
	}
	// No entry moves either if a manager changes its own fields twice in a second.
	last := newest(entries)
	tied := slices.ContainsFunc(entries, func(m fieldManager) bool { return m.Time.Equal(last.Time) && m.Manager != last.Manager })
	if lost || tied || meta.Kind == "Pod" || !meta.Deleted.IsZero() || bytes.Equal(before, after) {
		return ""
	}
	return last.Manager
}
