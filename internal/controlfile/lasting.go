package controlfile

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// Where a store shows that it is one. Only ours has a key under OwnPrefix.
const (
	OwnPrefix    = ours
	SharedPrefix = root + "etcd-cluster-"
)

// File is a control file, as stored.
type File struct {
	Key  string
	Data []byte
	// Replaced is true of a setting, and false of what is written once.
	Replaced bool
}

// Lasting is the control files that a copy of a store holds. Requests, their progress and
// results, the pause and the status are not among them: a withdrawn reset would come alive there.
type Lasting struct {
	// Files are in the order in which to write them: first whose store it is, and last the
	// spec, without which no cluster is founded.
	Files  []File
	Owner  string
	Marker string
	Latest *model.Generation
	// Damaged has an error for each file that was left out. Anonymous is true if one of
	// those would have said whose store it is.
	Damaged   []error
	Anonymous bool
}

// Lasting reads the files that a copy holds.
func (f *Files) Lasting(ctx context.Context) (l Lasting, err error) {
	records, err := f.store.List(ctx, generationsDir)
	if err != nil {
		return l, err
	}
	var keys []string
	for _, o := range records {
		if generationNumber(o.Key) > 0 {
			keys = append(keys, o.Key)
		}
	}
	for _, key := range append(keys, markerKey, ownerKey, quotaKey, specKey) {
		file := File{Key: key, Replaced: key == quotaKey || key == specKey}
		if file.Data, err = f.get(ctx, key); err == nil {
			err = f.learn(&l, file)
		}
		switch {
		case err == nil:
			l.Files = append(l.Files, file)
		case errors.Is(err, ErrInvalid):
			l.Damaged, l.Anonymous = append(l.Damaged, err), l.Anonymous || !file.Replaced
		case !errors.Is(err, store.ErrNotFound):
			return Lasting{}, err
		}
	}
	return l, nil
}

func (f *Files) learn(l *Lasting, file File) (err error) {
	switch file.Key {
	case markerKey:
		l.Marker = strings.TrimSpace(string(file.Data))
	case ownerKey:
		var o owner
		if o, err = decode[owner](f.name(ownerKey), file.Data); err == nil && o.Cluster == "" {
			err = invalidError{fmt.Errorf("%s names no cluster", f.name(ownerKey))}
		}
		l.Owner = o.Cluster
	case quotaKey:
		_, err = f.decodeQuota(file.Data)
	case specKey:
		_, err = f.decodeSpec(file.Data)
	default:
		var g model.Generation
		if g, err = f.decodeGeneration(file.Key, file.Data); err == nil {
			l.Latest = &g
		}
	}
	return err
}

// Reported tells whether a manager has stored its status here, as it does in its --backup-store alone.
func (f *Files) Reported(ctx context.Context) (bool, error) {
	switch _, err := f.Status(ctx); {
	case errors.Is(err, store.ErrNotFound):
		return false, nil
	case err == nil, errors.Is(err, ErrInvalid):
		return true, nil
	default:
		return false, err
	}
}
