// Package backup is the repository: the one place that reads and writes the stored format,
// which docs/reference/formats.md describes. Package keeper fills it, and package restore
// turns what it holds back into data directories.
package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"filippo.io/age"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/store"
)

const (
	// callLimit ends a call to a store that hangs, and a stream that makes no progress.
	callLimit = 2 * time.Minute
	listLimit = 5 * time.Minute
	// parallelCalls is how many small objects are fetched or deleted at once.
	parallelCalls = 8
	maxSmallFile  = 1 << 20
	// ClockSlack is by how much the clocks of nodes may differ and not count as wrong.
	ClockSlack = time.Minute
)

// Repository is the backups in one store.
type Repository struct {
	store      store.Store
	control    *controlfile.Files
	identities []age.Identity
	// keys are the public keys that were given, and identityKeys those of the identities.
	keys, identityKeys []string
	plain              bool
	// onStored, if set, hears of each key that put has written.
	onStored func(key string)
}

// Encryption is the keys of a Repository.
type Encryption struct {
	// Recipients are the public keys to which backups are encrypted. Without any, they are
	// encrypted to the identities; and without those, an encrypted store goes on with its keys.
	Recipients []string
	// IdentityFile holds the private keys that decrypt them.
	IdentityFile string
	// Off is the operator's explicit wish for plain backups.
	Off bool
}

// Open makes a Repository, with no network I/O.
func Open(s store.Store, e Encryption) (r *Repository, err error) {
	if e.Off && len(e.Recipients) > 0 {
		return nil, errors.New("--backup-unencrypted contradicts --backup-recipient: give only one of them")
	}
	r = &Repository{store: s, control: controlfile.New(s), plain: e.Off}
	if r.keys, err = publicKeys(e.Recipients); err != nil {
		return nil, err
	}
	if e.IdentityFile != "" {
		if r.identities, r.identityKeys, err = readIdentities(e.IdentityFile); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// Directory is where the store lies, if it is a directory.
func (r *Repository) Directory() (string, bool) { return store.Directory(r.store) }

type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// Refuse makes an error for which IsRefusal is true.
func Refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

// IsRefusal reports whether trying again cannot help: the backup is missing,
// corrupt, too new or undecryptable, its log has a gap, or the disk is too full.
// It is false for an outage of the store.
func IsRefusal(err error) bool {
	var failure *offline.Failure
	return errors.As(err, new(refusal)) || errors.As(err, &failure)
}

func (r *Repository) list(ctx context.Context, prefix string) ([]store.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, listLimit)
	defer cancel()
	objects, err := r.store.List(ctx, prefix)
	if err != nil {
		return nil, fmt.Errorf("listing backups: %w", err)
	}
	return objects, nil
}

// Snapshots reads the folders under a prefix, without the log.
func (r *Repository) Snapshots(ctx context.Context, prefix string) (*catalog.Catalog, error) {
	objects, err := r.list(ctx, prefix)
	return catalog.New(objects, nil), err
}

// Catalog lists the snapshots and the change log.
func (r *Repository) Catalog(ctx context.Context) (*catalog.Catalog, error) {
	// The log first: what follows a gap is written after the snapshot that bridges it.
	log, err := r.list(ctx, catalog.LogPrefix)
	if err != nil {
		return nil, err
	}
	snapshots, err := r.list(ctx, catalog.SnapshotPrefix)
	if err != nil {
		return nil, err
	}
	c := catalog.New(snapshots, log)
	if !c.Mixed() {
		return c, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	last, err := r.control.LastGeneration(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the generation records, which put backups in order: %w", err)
	}
	c.Arrange(last)
	return c, nil
}

func (r *Repository) open(ctx context.Context, key string) (io.ReadCloser, error) {
	body, err := r.store.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, Refuse("%s is missing from the store: %w", key, err)
	} else if err != nil {
		return nil, fmt.Errorf("reading %s: %w", key, err)
	}
	return body, nil
}

// stream has judge read as much of an object as it needs. Its error is a refusal, unless the store failed.
func (r *Repository) stream(ctx context.Context, key string, judge func(io.Reader) error) error {
	ctx, watch := watchStalls(ctx)
	defer watch.stop()
	object, err := r.open(ctx, key)
	if err != nil {
		return err
	}
	defer object.Close()
	body := &storeBody{ReadCloser: object, watch: watch}
	switch err := judge(body); {
	case body.err != nil:
		return fmt.Errorf("reading %s: %w", key, body.err)
	case err != nil:
		return refusal{err}
	}
	return nil
}

// get reads a whole object.
func (r *Repository) get(ctx context.Context, key string, limit int64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	body, err := r.open(ctx, key)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	data, err := fsutil.ReadAll(body, key, limit)
	if errors.Is(err, fsutil.ErrTooLarge) {
		return nil, refusal{err}
	} else if err != nil {
		return nil, fmt.Errorf("reading %s: %w", key, err)
	}
	return data, nil
}

func (r *Repository) put(ctx context.Context, key string, body io.Reader) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	if err := r.store.Put(ctx, key, body); err != nil {
		return fmt.Errorf("writing %s: %w", key, err)
	}
	if r.onStored != nil {
		r.onStored(key)
	}
	return nil
}

// getJSON reads one of our small files, and refuses one that is missing or damaged.
func getJSON[T any](ctx context.Context, r *Repository, key string) (none T, err error) {
	data, err := r.get(ctx, key, maxSmallFile)
	if err != nil {
		return none, err
	}
	value, err := fsutil.DecodeJSON[T](key, data)
	if err != nil {
		return none, refusal{err}
	}
	return value, nil
}

func putJSON[T any](ctx context.Context, r *Repository, key string, value T) error {
	data, err := fsutil.EncodeJSON(value)
	if err != nil {
		return err
	}
	return r.put(ctx, key, bytes.NewReader(data))
}

// delete removes keys in order, and stops at the first that stays.
func (r *Repository) delete(ctx context.Context, keys ...string) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	for _, key := range keys {
		if err := r.store.Delete(ctx, key); err != nil {
			return fmt.Errorf("deleting %s: %w", key, err)
		}
	}
	return nil
}
