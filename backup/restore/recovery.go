package restore

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/internal/model"
)

// ErrMustChoose marks the refusal of a recovery that cannot keep both the survivor's
// writes and the store's: they have forked, or the store's cannot be read or joined.
var ErrMustChoose = errors.New("the operator must choose")

var errForked = backup.Refuse("they have forked")

// PrepareRecovery is PrepareSurvivor, and adds the further writes that the store holds
// of the generation. Where both cannot be kept, its refusal wraps ErrMustChoose.
func PrepareRecovery(ctx context.Context, r *backup.Repository, dataDir string, generation model.Token, w Workspace) (model.Snapshot, error) {
	c, err := r.Catalog(ctx)
	if err != nil {
		return model.Snapshot{}, err
	}
	return w.recover(ctx, dataDir, func(w *work, own offline.Result) (model.Snapshot, error) {
		snapshot, err := recovery{r, c, c.History(generation), w, dataDir}.run(ctx, own)
		snapshot.HighestRevision = max(snapshot.Revision, own.Revision, c.HighestRevision())
		return snapshot, err
	})
}

// recovery weighs a survivor, whose database is the snapshot file, against a history.
type recovery struct {
	repo    *backup.Repository
	catalog *catalog.Catalog
	history model.Token
	work    *work
	dataDir string
}

func (r recovery) run(ctx context.Context, own offline.Result) (model.Snapshot, error) {
	end, endTime := r.catalog.End(r.history)
	if damaged := r.catalog.DamagedEnd(r.history); damaged > max(end, own.Revision) {
		return model.Snapshot{}, backup.Refuse("%w between the survivor, at revision %d, and the store, at revision %d: the store's further writes, up to revision %d, are in a damaged file",
			ErrMustChoose, own.Revision, end, damaged)
	}
	if end == 0 {
		return r.work.sealSurvivor(ctx, own)
	}
	choose := func(cause error) (model.Snapshot, error) {
		if !backup.IsRefusal(cause) {
			return model.Snapshot{}, cause
		}
		return model.Snapshot{}, backup.Refuse("%w between the survivor, at revision %d of %s, and the store, at revision %d of %s: %w",
			ErrMustChoose, own.Revision, own.Time.UTC().Format(time.RFC3339Nano), end, endTime.UTC().Format(time.RFC3339Nano), cause)
	}
	sure, doubt := own, r.compare(ctx, own, min(own.Revision, end))
	if backup.IsRefusal(doubt) && own.Unsure {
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
	if end <= sure.Revision && (doubt == nil || backup.IsRefusal(doubt) && !errors.Is(doubt, errForked)) {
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
		return backup.Refuse("the survivor has compacted revision %d", revision)
	}
	switch v, err := r.checkFingerprint(ctx, own); {
	case err != nil || v == backup.Same:
		return err
	case v == backup.Forked:
		return errForked
	}
	stored, err := HashAt(ctx, r.repo, r.catalog, r.history, revision, own.Compacted, r.work.Dir)
	if err != nil {
		return err
	}
	survived, err := offline.Run(ctx, offline.Job{Hash: &offline.Hash{File: r.work.file(), Revision: revision, Compacted: stored.Compacted}}, nil)
	if err == nil && survived.Hash != stored.Hash {
		return errForked
	}
	return err
}

// checkFingerprint can judge a survivor that has reached the history's end, with no
// download and no key.
func (r recovery) checkFingerprint(ctx context.Context, own offline.Result) (backup.Verdict, error) {
	end, err := r.repo.ReadEnding(ctx, r.catalog, r.history)
	stored := end.FingerprintWithin(own.Revision)
	if err != nil || stored == nil || own.Compacted > stored.Compacted {
		return backup.Unproven, err
	}
	job := offline.Hash{File: r.work.file(), Revision: stored.Anchor, Compacted: stored.Compacted, Through: stored.Revision}
	result, err := offline.Run(ctx, offline.Job{Hash: &job}, nil)
	if err != nil {
		return backup.Unproven, err
	}
	t := backup.Trail{Compacted: stored.Compacted, Anchor: stored.Anchor, Revision: stored.Revision, Hash: result.Hash, Changes: result.Changes}
	return end.Judge(t.Fingerprint(r.work.Secret)), nil
}

// join brings a survivor that is part of the history to the history's end.
func (r recovery) join(ctx context.Context, own offline.Result, end int64) (model.Snapshot, error) {
	job := offline.Finish{Target: r.work.Binary.Actual, ShrinkAbove: r.work.shrinkAbove()}
	segments, logged := r.catalog.Cover(r.history, own.Revision, end)
	// The log lacks users and roles, so the later of the survivor and the snapshot is the better start.
	if newest, _ := r.catalog.NewestOf(r.history); newest.Revision > own.Revision {
		snapshot, err := r.fromStore(ctx, newest, end, job)
		if !backup.IsRefusal(err) || !logged {
			return snapshot, err
		}
	}
	if !logged {
		return model.Snapshot{}, backup.Refuse("the change log has a gap between them")
	}
	job.File, job.Bare, job.Revision, job.Reserve = r.work.file(), true, end, r.work.reserve
	result, err := r.work.replay(ctx, r.repo, segments, job)
	return r.work.describe(result), err
}

// fromStore replaces the snapshot file, but only if it succeeds.
func (r recovery) fromStore(ctx context.Context, base catalog.Snapshot, end int64, job offline.Finish) (snapshot model.Snapshot, err error) {
	segments, err := backup.Cover(r.catalog, base, end)
	if err != nil {
		return snapshot, err
	}
	err = Workspace{Dir: filepath.Join(r.work.Dir, "stored"), Binary: r.work.Binary}.use(false, func(w *work) error {
		if snapshot, err = w.build(ctx, r.repo, backup.Recipe{Base: base, Revision: end, Segments: segments}, job); err != nil {
			return err
		}
		return os.Rename(w.file(), r.work.file())
	})
	return snapshot, err
}

// HashAt returns etcd's Hash of a history at a revision, as if it were compacted at least up to
// another, and in Compacted how far it was. It builds the state below dir, from a snapshot and the
// log after it, or from a later snapshot that still has it. Without either, it refuses.
func HashAt(ctx context.Context, r *backup.Repository, c *catalog.Catalog, history model.Token, revision, compacted int64, dir string) (hashed offline.Result, err error) {
	var recipes []backup.Recipe
	var later catalog.Snapshot
	for _, s := range slices.Backward(c.Snapshots) {
		if s.Token != history {
			continue
		}
		if s.Revision > revision {
			later = s
		} else if segments, whole := c.Cover(history, s.Revision, revision); whole && len(recipes) < 2 { // The second is for a damaged first.
			recipes = append(recipes, backup.Recipe{Base: s, Revision: revision, Segments: segments})
		}
	}
	if later.Name != "" {
		recipes = append(recipes, backup.Recipe{Base: later})
	}
	failure := backup.Refuse("the change log has a gap at revision %d, so nothing shows that they share a history", revision)
	for _, rec := range recipes {
		var found bool
		err := Workspace{Dir: filepath.Join(dir, "stored")}.use(false, func(w *work) error {
			built, err := w.assemble(ctx, r, rec, offline.Finish{})
			if err != nil || built.Compacted > revision {
				return err
			}
			job := offline.Hash{File: w.file(), Revision: revision, Compacted: max(compacted, built.Compacted)}
			hashed, err = offline.Run(ctx, offline.Job{Hash: &job}, nil)
			found, hashed.Compacted = true, job.Compacted
			return err
		})
		if found || err != nil && !backup.IsRefusal(err) {
			return hashed, err
		}
		if err != nil {
			failure = fmt.Errorf("the store cannot be read: %w", err)
		}
	}
	return hashed, failure
}
