// Package controlfile reads and writes the small files under control/ in a store:
// the spec and marker that kOps' etcd-manager shares, and our own generation
// records, commands, results and status. docs/reference/formats.md has the formats.
package controlfile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/store"
)

const (
	root      = "control/"
	specKey   = root + "etcd-cluster-spec"
	markerKey = root + "etcd-cluster-created"

	ours           = root + "etcd-manager/"
	pausedKey      = ours + "paused.json"
	statusKey      = ours + "status.json"
	generationsDir = ours + "generations/"
	commandsDir    = ours + "commands/"
	progressDir    = ours + "progress/"
	resultsDir     = ours + "results/"

	smallFileLimit = 64 << 10 // The spec, commands and results.
	largeFileLimit = 1 << 20  // Generation records and the status.
)

// ErrInvalid matches the error for a file that was fetched but cannot be used,
// as opposed to a store that did not answer.
var ErrInvalid = errors.New("invalid control file")

type invalidError struct{ error }

func (e invalidError) Is(target error) bool { return target == ErrInvalid }
func (e invalidError) Unwrap() error        { return e.error }

// Files are the control files of one store. It is safe for concurrent use.
type Files struct {
	store store.Store
	now   func() time.Time

	mu     sync.Mutex
	cache  map[string]cached
	writes int // Counts our own writes, so that a Read beside one caches nothing stale.
	// crowded is true if the last Read took several pages. Requests is then what it listed of commandsDir.
	crowded  bool
	requests []store.Object
}

// New does no I/O.
func New(s store.Store) *Files {
	return &Files{store: s, now: time.Now, cache: map[string]cached{}}
}

// name is how messages refer to a key.
func (f *Files) name(key string) string { return strings.TrimSuffix(f.store.String(), "/") + "/" + key }

func sizeLimit(key string) int64 {
	if key == statusKey || strings.HasPrefix(key, reportsDir) || strings.HasPrefix(key, generationsDir) {
		return largeFileLimit
	}
	return smallFileLimit
}

func (f *Files) tooLarge(key string) error {
	return invalidError{fmt.Errorf("%s is larger than the limit of %d KiB", f.name(key), sizeLimit(key)>>10)}
}

func (f *Files) get(ctx context.Context, key string) ([]byte, error) {
	r, err := f.store.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data, err := fsutil.ReadAll(r, key, sizeLimit(key))
	if errors.Is(err, fsutil.ErrTooLarge) {
		return nil, f.tooLarge(key)
	} else if err != nil {
		return nil, fmt.Errorf("reading %s: %w", f.name(key), err)
	}
	if mayBeBuried(key) && string(data) == tombstone {
		return nil, fmt.Errorf("%s: %w", f.name(key), store.ErrNotFound)
	}
	return data, nil
}

func (f *Files) put(ctx context.Context, key string, data []byte) error {
	defer f.forget(key)
	return f.store.Put(ctx, key, bytes.NewReader(data))
}

func (f *Files) create(ctx context.Context, key string, data []byte) error {
	defer f.forget(key)
	return f.store.Create(ctx, key, data)
}

// save stores one of our files through put or create. It never writes what it
// would refuse to read.
func save[T any](ctx context.Context, f *Files, write func(context.Context, string, []byte) error, key string, value T) error {
	data, err := fsutil.EncodeJSON(value)
	if err != nil {
		return err
	}
	if int64(len(data)) > sizeLimit(key) {
		return f.tooLarge(key)
	}
	return write(ctx, key, data)
}

func load[T any](ctx context.Context, f *Files, key string) (value T, err error) {
	data, err := f.get(ctx, key)
	if err != nil {
		return value, err
	}
	return decode[T](f.name(key), data)
}

func decode[T any](name string, data []byte) (T, error) {
	value, err := fsutil.DecodeJSON[T](name, data)
	if err != nil {
		return value, invalidError{err}
	}
	return value, nil
}

// MarkCreated makes sure that the marker exists and is not empty: kOps'
// etcd-manager takes an empty one as leave to found a new cluster.
func (f *Files) MarkCreated(ctx context.Context) error {
	data, err := f.get(ctx, markerKey)
	switch {
	case len(data) > 0, errors.Is(err, ErrInvalid):
		return nil
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return err
	}
	return f.put(ctx, markerKey, fmt.Appendf(nil, `{"timestamp":%d}`, f.now().UnixNano()))
}

const ownerKey = ours + "owner.json"

// owner is the file that says to which cluster a store belongs.
type owner struct {
	Cluster string `json:"cluster"`
}

// Claim gives a store without an owner to the named cluster. It fails if another has it.
func (f *Files) Claim(ctx context.Context, cluster string) error {
	if err := save(ctx, f, f.create, ownerKey, owner{cluster}); err != nil && !errors.Is(err, store.ErrExists) {
		return err
	}
	o, err := load[owner](ctx, f, ownerKey)
	if err == nil && o.Cluster != cluster {
		err = fmt.Errorf("the store belongs to the cluster %.80q", o.Cluster)
	}
	return err
}

func (f *Files) readOwner(ctx context.Context, listed map[string]store.Object) (string, error) {
	object, found := listed[ownerKey]
	if !found {
		return "", nil
	}
	data, err := f.fetch(ctx, object, fileMaxAge)
	if err != nil {
		return "", err
	}
	o, err := decode[owner](f.name(ownerKey), data)
	if err == nil && o.Cluster == "" {
		err = invalidError{fmt.Errorf("%s names no cluster", f.name(ownerKey))}
	}
	if err != nil {
		return "", fmt.Errorf("%w: delete it, and the cluster whose generation is on record writes it again", err)
	}
	return o.Cluster, nil
}
