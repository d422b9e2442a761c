// Package backup takes snapshots of etcd, records every change between them,
// prunes both, and turns them back into data directories. The stored formats are
// in docs/reference/formats.md.
package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"filippo.io/age"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/store"
)

const (
	// callLimit ends a call to a store that hangs, and a stream that makes no progress.
	callLimit = 2 * time.Minute
	listLimit = 5 * time.Minute
	// parallelCalls is how many small objects are fetched or deleted at once.
	parallelCalls = 8
	maxSmallFile  = 1 << 20
)

// IsChild reports whether this process was started to work on a snapshot. A
// program that restores must ask first, with os.Args, and then call RunChild.
func IsChild(args []string) bool { return offline.IsChild(args) }

// RunChild does the child's work, and exits.
func RunChild() { offline.Main() }

// Repository is the backups in one store.
type Repository struct {
	store      store.Store
	control    *controlfile.Files
	identities []age.Identity
	// keys are the public keys that were given, and identityKeys those of the identities.
	keys, identityKeys []string
	plain              bool
	// secret is that of its Keeper, with which a recovery checks fingerprints.
	secret atomic.Pointer[[]byte]
}

// Encryption is the keys of a Repository.
type Encryption struct {
	// Recipients are the public keys to which backups are encrypted. Without any, they are
	// encrypted to the identities and to the keys that the store remembers.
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

type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func refuse(format string, args ...any) error { return refusal{fmt.Errorf(format, args...)} }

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

// snapshots reads the folders under a prefix, without the log.
func (r *Repository) snapshots(ctx context.Context, prefix string) (*catalog.Catalog, error) {
	objects, err := r.list(ctx, prefix)
	return catalog.New(objects, nil), err
}

func (r *Repository) catalog(ctx context.Context) (*catalog.Catalog, error) {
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

// get reads a whole object.
func (r *Repository) get(ctx context.Context, key string, limit int64) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	body, err := r.store.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, refuse("%s is missing from the store: %w", key, err)
	} else if err != nil {
		return nil, fmt.Errorf("reading %s: %w", key, err)
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, limit+1))
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", key, err)
	}
	if int64(len(data)) > limit {
		return nil, refuse("%s is larger than the limit of %d bytes", key, limit)
	}
	return data, nil
}

func (r *Repository) put(ctx context.Context, key string, body io.Reader) error {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	if err := r.store.Put(ctx, key, body); err != nil {
		return fmt.Errorf("writing %s: %w", key, err)
	}
	return nil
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
