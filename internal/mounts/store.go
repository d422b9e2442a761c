package mounts

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"k8s.io/klog/v2"

	"etcd-manager/internal/store"
)

// CheckStore is Check for a directory store. It passes any other.
func (g Guard) CheckStore(s store.Store) error {
	root, ok := store.Directory(s)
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
	root, ok := store.Directory(s)
	if !ok {
		return s
	}
	return store.Guard(s, (&storeCheck{guard: g, root: root}).check)
}

type storeCheck struct {
	guard Guard
	root  string

	mu sync.Mutex
	// passed is the root when it last passed, so that most calls cost one stat.
	passed fs.FileInfo
}

func (s *storeCheck) check(ctx context.Context) error {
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
