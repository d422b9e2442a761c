package undelete

import (
	"context"
	"fmt"

	"etcd-manager/backup"
	"etcd-manager/backup/history"
	"etcd-manager/internal/model"
)

// GatherUndo reads what a plan needs to take the keys that a script wrote back to what they
// were before. Without an outcome, any of them may have been written.
func (b Backups) GatherUndo(ctx context.Context, s *Script, outcome *Progress, overwrite bool) (Facts, error) {
	g := b.gatherer(overwrite)
	g.facts.Timed, g.facts.Undone = true, map[string]*Object{}
	var writes []Write
	for i, group := range s.Groups {
		if outcome == nil || outcome.Why(i) == "" {
			writes = append(writes, group.Writes...)
		}
	}
	replaced := map[string]bool{}
	for _, w := range writes {
		g.facts.Undone[string(w.Key)], replaced[string(w.Key)] = nil, w.Guard != 0
	}
	err := readVersions(ctx, b.Timeline, s, writes, func(e history.Entry) {
		put := g.object(&e)
		put.Essence, g.facts.Undone[e.Key] = g.essence(&e), put
	})
	if err != nil {
		return Facts{}, err
	}
	base, err := locate(ctx, b.Timeline, s.Base)
	if err != nil {
		return Facts{}, err
	}
	err = g.readPast(ctx, read{base, func(key string) Role {
		if replaced[key] {
			return Named
		}
		return Needed
	}})
	if err == nil {
		err = g.readLive(ctx)
	}
	return g.facts, err
}

// locate finds a pinned point again. Its snapshot may have been pruned while the log still reaches it.
func locate(ctx context.Context, t *history.Timeline, point model.RestorePoint) (history.Point, error) {
	p, err := t.At(ctx, backup.Request{Name: point.Backup, ToRevision: point.Revision})
	if backup.IsRefusal(err) && point.Revision != 0 {
		if other, otherErr := t.At(ctx, backup.Request{ToRevision: point.Revision}); otherErr == nil {
			return other, nil
		}
	}
	return p, err
}

// readVersions calls f with the version that each write puts back, and fails if one is not in the backups.
func readVersions(ctx context.Context, t *history.Timeline, s *Script, writes []Write, f func(history.Entry)) error {
	for i, source := range s.Sources {
		versions := map[string]int64{}
		for _, w := range writes {
			if !w.Remove && w.Source == i {
				versions[string(w.Key)] = w.Version
			}
		}
		if len(versions) == 0 {
			continue
		}
		at, err := locate(ctx, t, source)
		if err != nil {
			return err
		}
		missing, size := len(versions), 0
		err = t.Keys(ctx, at, history.Filter{Match: func(key string) bool { return versions[key] != 0 }}, func(e history.Entry) error {
			if size += len(e.Value); size > maxBytes {
				return backup.Refuse("the plan exceeds the limit of %d MiB", maxBytes>>20)
			}
			if e.ModRevision == versions[e.Key] {
				missing--
				f(e)
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("reading %s: %w", at, err)
		}
		if missing > 0 {
			return backup.Refuse("%s no longer holds the versions that the plan names: repeat the command", at)
		}
	}
	return nil
}
