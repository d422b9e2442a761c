//go:build linux

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// exportPause spares the CPU while the change log is on its way to the store.
const exportPause = 300 * time.Millisecond

func (s *soak) backups(c *cluster) (all []backup.Info) {
	s.T.Helper()
	need.NoError(s.T, json.Unmarshal([]byte(c.Run("list-backups", "--json")), &all))
	return all
}

// export gives the state that a restore with the same arguments would.
func (s *soak) export(c *cluster, name string, flags ...string) (state, error) {
	file := filepath.Join(s.scratch, "exported.db")
	if _, err := c.Try(append([]string{"export-backup", name, file}, flags...)...); err != nil {
		return state{}, err
	}
	defer func() { _ = os.Remove(file) }() // A failed export leaves none.
	c.exported++
	return stateOfSnapshot(file)
}

// checkLatest waits until "latest" is the live history up to a revision. All the
// while it must be a state that the cluster had.
func (s *soak) checkLatest(c *cluster, revision int64) {
	s.T.Helper()
	s.checkLatestIn(c.Store, c, revision)
}

// checkCopy is checkLatest for the copy, which has no backup at first.
func (s *soak) checkCopy(c *cluster, revision int64) {
	s.T.Helper()
	if c.copy == "" {
		return
	}
	if s.rounds == 0 {
		rig.Try(s.T, "a backup in "+c.copy, func(context.Context) error {
			_, err := s.export(c, model.LatestBackup, "--backup-store="+c.copy)
			return err
		})
	}
	s.checkLatestIn(c.copy, c, revision)
}

func (s *soak) checkLatestIn(store string, c *cluster, revision int64) {
	s.T.Helper()
	need.Eventually(s.T, rig.Patience, fmt.Sprintf("the latest backup in %s to reach revision %d", store, revision), func(ctx context.Context) error {
		got, err := s.export(c, model.LatestBackup, "--backup-store="+store)
		need.NoError(s.T, err)
		live, err := c.states.judge(got)
		if err != nil && !errors.Is(err, errUnseen) {
			s.T.Fatalf("the latest backup in %s restores %v", store, err)
		}
		if live && got.revision >= revision {
			return nil
		}
		_ = wait.For(ctx, exportPause) // Eventually sees the same end.
		return fmt.Errorf("it restores %s; of the live history: %t", got, live)
	})
}

// checkEarlierPoint restores a random revision of a random backup.
func (s *soak) checkEarlierPoint(c *cluster, all []backup.Info) {
	s.T.Helper()
	if len(all) == 0 {
		s.T.Fatalf("%s has no backup", c.Name)
	}
	b := all[rand.N(len(all))]
	revision := b.Revision + rand.N(b.ToRevision-b.Revision+1)
	if c.states.record(); c.states.unseen[revision] {
		return
	}
	got, err := s.export(c, b.Name, fmt.Sprint("--to-revision=", revision))
	if err != nil && !slices.ContainsFunc(s.backups(c), func(still backup.Info) bool { return still.Name == b.Name && still.ToRevision >= revision }) {
		return // It was pruned meanwhile.
	}
	if err == nil {
		_, err = c.states.judge(got)
	}
	if err != nil || got.revision != revision {
		s.T.Fatalf("revision %d of the backup %s of %s restores revision %d: %v", revision, b.Name, c.Name, got.revision, err)
	}
}

// checkForks allows only the forks that the test has made.
func (s *soak) checkForks(c *cluster, all []backup.Info) {
	s.T.Helper()
	for _, b := range all {
		if b.Fork != nil && !b.Fork.Unproven && !slices.Contains(c.forks, b.Fork.Revision) {
			s.T.Fatalf("%s shows the fork %+v, and went back in time only from the revisions %v", c.Name, *b.Fork, c.forks)
		}
	}
}

// checkRestorable looks for a backup that restores one exact state.
func (s *soak) checkRestorable(c *cluster, want state) backup.Info {
	s.T.Helper()
	all := s.backups(c)
	for _, b := range slices.Backward(all) {
		if b.Revision <= want.revision && want.revision <= b.ToRevision {
			got, err := s.export(c, b.Name, fmt.Sprint("--to-revision=", want.revision))
			need.NoError(s.T, err)
			if got == want {
				return b
			}
		}
	}
	s.T.Fatalf("the store of %s held %s, and now no backup restores that: %+v", c.Name, want, all)
	return backup.Info{}
}
