package backup

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/backup/internal/segment"
	"etcd-manager/internal/model"
)

const (
	// judgeLimit bounds the comparison of etcd with the store, which may download a backup.
	judgeLimit = 10 * time.Minute
	// forkShown is how long the status tells of a fork.
	forkShown = 7 * 24 * time.Hour
	// sampledKeys is how many of etcd's keys are compared with the log's last segment.
	sampledKeys = 16
)

// verdict says whether etcd goes on from where a history ends.
type verdict int

const (
	unproven verdict = iota
	same
	forked
)

// ending is the end of a history in the store.
type ending struct {
	history  model.Token
	revision int64
	// segment holds that revision, and is zero if only a snapshot does.
	segment catalog.Segment
	// note is that of the segment, or else has the snapshot's fingerprint.
	note note
	// authRevision is the newest snapshot's.
	authRevision uint64
}

// fingerprintWithin returns one that covers the end, and nothing after a revision; or nil.
func (e ending) fingerprintWithin(revision int64) *fingerprint {
	if f := e.note.Fingerprint; f != nil && f.Anchor <= f.Revision && e.revision <= f.Revision && f.Revision <= revision {
		return f
	}
	return nil
}

// judge compares the end's fingerprint with another of the same revisions, which may be nil.
func (e ending) judge(other *fingerprint) verdict {
	switch stored := e.note.Fingerprint; {
	case other == nil || other.Secret != stored.Secret:
	case *other == *stored:
		return same
	case stored.Revision == e.revision: // A snapshot's may cover more than the store holds.
		return forked
	}
	return unproven
}

// readEnding leaves out what is missing or damaged.
func (r *Repository) readEnding(ctx context.Context, c *catalog.Catalog, history model.Token) (ending, error) {
	e := ending{history: history}
	e.revision, _ = c.End(history)
	newest, found := c.NewestOf(history)
	if found {
		f, err := r.readFacts(ctx, newest)
		if err != nil && !IsRefusal(err) {
			return e, err
		}
		e.note.Fingerprint, e.authRevision = f.Fingerprint, f.AuthRevision
	}
	if e.revision == newest.Revision {
		return e, nil
	}
	segments, _ := c.Cover(history, e.revision-1, e.revision)
	e.segment = segments[0]
	var err error
	if e.note, err = r.readNote(ctx, e.segment); IsRefusal(err) {
		return e, nil
	}
	return e, err
}

// chooseHistory sets the token under which a session's backups are filed. A cluster whose
// disks were all put back uses revisions for a second time, and a replay must never mix
// those with the first. So a history goes on only where etcd is shown to have it.
func (k *Keeper) chooseHistory(ctx context.Context, s *session, c *catalog.Catalog) (ending, error) {
	end, err := k.repo.readEnding(ctx, c, c.History(s.Token))
	if err != nil {
		return end, err
	}
	ctx, cancel := context.WithTimeout(ctx, judgeLimit)
	defer cancel()
	v, err := k.judge(ctx, s, c, end)
	if err != nil {
		return end, fmt.Errorf("comparing etcd with its backups: %w", err)
	}
	if v == same {
		s.history = end.history
		k.noteFork(c, s.Token)
		return end, nil
	}
	s.history = c.NextHistory(s.Token, v == unproven)
	if left := c.EndOf(end.history); v == forked && left != nil {
		k.locked(func() { k.fork = left })
		s.log.Error(nil, "etcd has gone back in time, so its backups start a new history; restore-backup with the name and --to-revision below brings the other back",
			"backup", left.Backup, "toRevision", left.Revision, "history", s.history)
	} else {
		k.noteFork(c, s.Token)
		s.log.Info("Nothing shows that etcd goes on from its last backup, so they go on from a new snapshot", "after", end.revision, "history", s.history)
	}
	return ending{history: s.history}, nil
}

func (k *Keeper) noteFork(c *catalog.Catalog, generation model.Token) {
	fork, successor := c.LastFork(generation)
	if time.Since(successor.Time) > forkShown {
		fork = nil
	}
	k.locked(func() { k.fork = fork })
}

// judge tries each kind of evidence, the cheapest first.
func (k *Keeper) judge(ctx context.Context, s *session, c *catalog.Catalog, end ending) (verdict, error) {
	if end.revision == 0 {
		return same, nil
	}
	revision, err := s.revision(ctx, end.revision)
	if err != nil || revision < end.revision {
		return forked, err
	}
	if stored := end.fingerprintWithin(revision); stored != nil {
		live, err := s.retrace(ctx, stored)
		if v := end.judge(live); v != unproven || err != nil {
			return v, err
		}
	}
	if v, err := k.judgeByState(ctx, s, c, end); v != unproven || err != nil {
		return v, err
	}
	return k.judgeByKeys(ctx, s, end)
}

// judgeByState builds the store's last state, and compares its hash with etcd's.
func (k *Keeper) judgeByState(ctx context.Context, s *session, c *catalog.Catalog, end ending) (v verdict, err error) {
	newest, _ := c.NewestOf(end.history)
	if k.opts.WorkDir == "" || !k.repo.canRead(newest.Encrypted || end.segment.Encrypted) {
		return unproven, nil
	}
	live, err := s.trailAt(ctx, end.revision)
	if errors.Is(err, rpctypes.ErrCompacted) {
		return unproven, nil
	} else if err != nil {
		return unproven, err
	}
	err = k.repo.withState(ctx, c, end.history, end.revision, k.opts.WorkDir, func(file string, compacted int64) error {
		if compacted > live.compacted {
			return nil
		}
		stored, err := offline.Run(ctx, offline.Job{Hash: &offline.Hash{File: file, Revision: end.revision, Compacted: live.compacted}}, nil)
		if v = forked; stored.Hash == live.hash {
			v = same
		}
		return err
	})
	if err != nil { // A new snapshot is safe, so backups need not stop for this.
		s.log.Error(err, "Cannot compare etcd with its last backup")
		return unproven, nil
	}
	return v, nil
}

// judgeByKeys can only show a fork, but does so even after a compaction: by a key that
// etcd last changed at a revision at which the log has something else.
func (k *Keeper) judgeByKeys(ctx context.Context, s *session, end ending) (verdict, error) {
	if end.segment.Last == 0 || !k.repo.canRead(end.segment.Encrypted) || !s.small(ctx) {
		return unproven, nil
	}
	txns, err := k.repo.readSegment(ctx, end.segment)
	if IsRefusal(err) {
		return unproven, nil
	} else if err != nil {
		return unproven, err
	}
	live, err := etcdserverpb.NewKVClient(s.conn()).Range(ctx, &etcdserverpb.RangeRequest{
		Key: []byte{0}, RangeEnd: []byte{0}, Serializable: true, MinModRevision: end.segment.First, MaxModRevision: end.segment.Last,
		SortTarget: etcdserverpb.RangeRequest_MOD, SortOrder: etcdserverpb.RangeRequest_DESCEND, Limit: sampledKeys,
	}, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return unproven, err
	}
	if slices.ContainsFunc(live.Kvs, func(kv *mvccpb.KeyValue) bool {
		return !slices.ContainsFunc(txns[kv.ModRevision-end.segment.First].Changes, func(c segment.Change) bool { return c.Wrote(kv) })
	}) {
		return forked, nil
	}
	return unproven, nil
}
