package mounts

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/store"
)

// directoryOf is where a directory store lies. It reports false for any other store.
func directoryOf(s store.Store) (string, bool) { return strings.CutPrefix(s.String(), "file://") }

// CheckStore is Check for a directory store. It passes any other.
func (g Guard) CheckStore(s store.Store) error {
	root, ok := directoryOf(s)
	if !ok {
		return nil
	}
	if err := g.Check(root); err != nil {
		return fmt.Errorf("backup store %s: %w", root, err)
	}
	return nil
}

// Store makes a directory store fail while its mount is missing, where it would
// look empty and fill the disk beneath. It returns any other store as it is.
func (g Guard) Store(s store.Store) store.Store {
	root, ok := directoryOf(s)
	if !ok {
		return s
	}
	return &guardedStore{inner: s, guard: g, root: root}
}

type guardedStore struct {
	inner store.Store
	guard Guard
	root  string

	mu sync.Mutex
	// passed is the root when it last passed, so that most calls cost one stat.
	passed fs.FileInfo
}

func (s *guardedStore) check(ctx context.Context) error {
	now, statErr := os.Stat(s.root)
	s.mu.Lock()
	passed := s.passed
	s.mu.Unlock()
	if statErr == nil && passed != nil && os.SameFile(now, passed) {
		return nil
	}
	found, err := look(s.root)
	if err == nil {
		err = s.guard.check(found)
	}
	if err != nil {
		return fmt.Errorf("backup store %s: %w", s.root, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.passed = now
	if err := s.guard.remember(found); err != nil && statErr == nil {
		klog.FromContext(ctx).Error(err, "Cannot note the mounts of the backup store")
	}
	return nil
}

func (s *guardedStore) Put(ctx context.Context, key string, r io.Reader) error {
	if err := s.check(ctx); err != nil {
		return err
	}
	return s.inner.Put(ctx, key, r)
}

func (s *guardedStore) Create(ctx context.Context, key string, data []byte) error {
	if err := s.check(ctx); err != nil {
		return err
	}
	return s.inner.Create(ctx, key, data)
}

// Get checks afterwards too, since a mount that goes during the call makes the key seem absent.
func (s *guardedStore) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if err := s.check(ctx); err != nil {
		return nil, err
	}
	body, err := s.inner.Get(ctx, key)
	if err != nil {
		return nil, cmp.Or(s.check(ctx), err)
	}
	return body, nil
}

// List checks afterwards too, since a mount that goes during the call cuts the list short.
func (s *guardedStore) List(ctx context.Context, prefix string) ([]store.Object, error) {
	if err := s.check(ctx); err != nil {
		return nil, err
	}
	objects, err := s.inner.List(ctx, prefix)
	if err = cmp.Or(s.check(ctx), err); err != nil {
		return nil, err
	}
	return objects, nil
}

func (s *guardedStore) Delete(ctx context.Context, key string) error {
	if err := s.check(ctx); err != nil {
		return err
	}
	return s.inner.Delete(ctx, key)
}

func (s *guardedStore) Sweep(ctx context.Context, before time.Time) error {
	if err := s.check(ctx); err != nil {
		return err
	}
	return s.inner.Sweep(ctx, before)
}

// LastChange is only a hint, and needs no check.
func (s *guardedStore) LastChange(key string) time.Time {
	if hinter, ok := s.inner.(store.ChangeHinter); ok {
		return hinter.LastChange(key)
	}
	return time.Time{}
}

func (s *guardedStore) String() string { return s.inner.String() }
