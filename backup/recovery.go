package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/model"
)

// ErrMustChoose marks the refusal of a recovery that cannot keep both the survivor's
// writes and the store's: they have forked, or the store's cannot be read or joined.
var ErrMustChoose = errors.New("the operator must choose")

var errForked = refusal{errors.New("they have forked")}

// PrepareRecovery is PrepareSurvivor, and adds the further writes that the store holds
// of the generation. Where both cannot be kept, its refusal wraps ErrMustChoose.
func (r *Repository) PrepareRecovery(ctx context.Context, dataDir string, generation model.Token, w Workspace) (model.Snapshot, error) {
	c, err := r.catalog(ctx)
	if err != nil {
		return model.Snapshot{}, err
	}
	history := c.History(generation)
	return w.recover(dataDir, func(w *work) (model.Snapshot, error) {
		own, err := w.applyLog(ctx, dataDir, false)
		if err != nil {
			return model.Snapshot{}, err
		}
		snapshot, err := recovery{r, c, history, w, dataDir}.run(ctx, own)
		snapshot.HighestRevision = max(snapshot.Revision, own.Revision, c.HighestRevision())
		return snapshot, err
	})
}

// recovery weighs a survivor, whose database is the snapshot file, against a history.
type recovery struct {
	repo    *Repository
	catalog *catalog.Catalog
	history model.Token
	work    *work
	dataDir string
}

func (r recovery) run(ctx context.Context, own offline.Result) (model.Snapshot, error) {
	end, endTime := r.catalog.End(r.history)
	if end == 0 {
		return r.work.sealSurvivor(ctx, own)
	}
	choose := func(cause error) (model.Snapshot, error) {
		if !IsRefusal(cause) {
			return model.Snapshot{}, cause
		}
		return model.Snapshot{}, refuse("%w between the survivor, at revision %d of %s, and the store, at revision %d of %s: %w",
			ErrMustChoose, own.Revision, show(own.Time), end, show(endTime), cause)
	}
	sure, doubt := own, r.compare(ctx, own, min(own.Revision, end))
	if IsRefusal(doubt) && own.Unsure {
		// The store holds only what was committed, so it overrules the end of a log that it contradicts.
		var err error
		if sure, err = r.work.applyLog(ctx, r.dataDir, true); err != nil {
			return model.Snapshot{}, err
		}
		if errors.Is(doubt, errForked) {
			doubt = r.compare(ctx, sure, min(sure.Revision, end))
		} else if end <= sure.Revision {
			if sure, err = r.work.applyLog(ctx, r.dataDir, false); err != nil {
				return model.Snapshot{}, err
			}
		}
	}
	// A store that cannot be read holds nothing up, as long as it has nothing further.
	if end <= sure.Revision && (doubt == nil || IsRefusal(doubt) && !errors.Is(doubt, errForked)) {
		return r.work.sealSurvivor(ctx, sure)
	}
	if doubt != nil {
		return choose(doubt)
	}
	snapshot, err := r.join(ctx, sure, end)
	if err != nil {
		return choose(err)
	}
	if _, err := r.work.prove(ctx, snapshot.Revision); err != nil {
		return choose(err)
	}
	return snapshot, nil
}

// compare is nil if the survivor and the store are the same at a revision, errForked
// if they differ, and another refusal if neither can be shown.
func (r recovery) compare(ctx context.Context, own offline.Result, revision int64) error {
	if own.Compacted > revision {
		return refuse("the survivor has compacted revision %d", revision)
	}
	switch v, err := r.checkFingerprint(ctx, own); {
	case err != nil || v == same:
		return err
	case v == forked:
		return errForked
	}
	return r.repo.withState(ctx, r.catalog, r.history, revision, r.work.Dir, func(file string, compacted int64) error {
		job := offline.Hash{File: file, Revision: revision, Compacted: max(compacted, own.Compacted)}
		stored, err := offline.Run(ctx, offline.Job{Hash: &job}, nil)
		if err != nil {
			return err
		}
		job.File = r.work.file()
		survived, err := offline.Run(ctx, offline.Job{Hash: &job}, nil)
		if err == nil && survived.Hash != stored.Hash {
			return errForked
		}
		return err
	})
}

// checkFingerprint can judge a survivor that has reached the history's end, with no
// download and no key.
func (r recovery) checkFingerprint(ctx context.Context, own offline.Result) (verdict, error) {
	end, err := r.repo.readEnding(ctx, r.catalog, r.history)
	stored := end.fingerprintWithin(own.Revision)
	if err != nil || stored == nil || own.Compacted > stored.Compacted {
		return unproven, err
	}
	job := offline.Hash{File: r.work.file(), Revision: stored.Anchor, Compacted: stored.Compacted, Through: stored.Revision}
	result, err := offline.Run(ctx, offline.Job{Hash: &job}, nil)
	if err != nil {
		return unproven, err
	}
	t := trail{compacted: stored.Compacted, anchor: stored.Anchor, revision: stored.Revision, hash: result.Hash, changes: result.Changes}
	var secret []byte
	if known := r.repo.secret.Load(); known != nil {
		secret = *known
	}
	return end.judge(t.fingerprint(secret)), nil
}

// join brings a survivor that is part of the history to the history's end.
func (r recovery) join(ctx context.Context, own offline.Result, end int64) (model.Snapshot, error) {
	job := offline.Finish{Target: r.work.Binary.Actual, ShrinkAbove: r.work.shrinkAbove()}
	segments, logged := r.catalog.Cover(r.history, own.Revision, end)
	// The log lacks users and roles, so the later of the survivor and the snapshot is the better start.
	if newest, _ := r.catalog.NewestOf(r.history); newest.Revision > own.Revision {
		snapshot, err := r.fromStore(ctx, newest, end, job)
		if !IsRefusal(err) || !logged {
			return snapshot, err
		}
	}
	if !logged {
		return model.Snapshot{}, refuse("the change log has a gap between them")
	}
	job.File, job.Bare, job.Revision, job.Reserve = r.work.file(), true, end, r.work.reserve
	result, err := r.repo.replay(ctx, segments, r.work, job)
	return r.work.describe(result), err
}

// fromStore replaces the snapshot file, but only if it succeeds.
func (r recovery) fromStore(ctx context.Context, base catalog.Snapshot, end int64, job offline.Finish) (snapshot model.Snapshot, err error) {
	segments, err := cover(r.catalog, base, end)
	if err != nil {
		return snapshot, err
	}
	err = Workspace{Dir: filepath.Join(r.work.Dir, "stored"), Binary: r.work.Binary}.use(false, func(w *work) error {
		if snapshot, err = r.repo.build(ctx, recipe{base: base, revision: end, segments: segments}, w, job); err != nil {
			return err
		}
		return os.Rename(w.file(), r.work.file())
	})
	return snapshot, err
}

// withState calls f with a database, below dir, that holds a history's state at a revision.
// It comes from a snapshot and the log after it, or from a later snapshot that is not
// compacted so far. Without either, the error is a refusal.
func (r *Repository) withState(ctx context.Context, c *catalog.Catalog, history model.Token, revision int64, dir string, f func(file string, compacted int64) error) error {
	var recipes []recipe
	var later catalog.Snapshot
	for _, s := range slices.Backward(c.Snapshots) {
		if s.Token != history {
			continue
		}
		if s.Revision > revision {
			later = s
		} else if segments, whole := c.Cover(history, s.Revision, revision); whole && len(recipes) < 2 { // The second is for a damaged first.
			recipes = append(recipes, recipe{base: s, revision: revision, segments: segments})
		}
	}
	if later.Name != "" {
		recipes = append(recipes, recipe{base: later})
	}
	failure := refuse("the change log has a gap at revision %d, so nothing shows that they share a history", revision)
	for _, rec := range recipes {
		var found bool
		err := Workspace{Dir: filepath.Join(dir, "stored")}.use(false, func(w *work) error {
			result, err := r.assemble(ctx, rec, w, offline.Finish{})
			if found = err == nil && result.Compacted <= revision; found {
				return f(w.file(), result.Compacted)
			}
			return err
		})
		if found || err != nil && !IsRefusal(err) {
			return err
		}
		if err != nil {
			failure = fmt.Errorf("the store cannot be read: %w", err)
		}
	}
	return failure
}
