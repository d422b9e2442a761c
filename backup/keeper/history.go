package keeper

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

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/segment"
	"etcd-manager/backup/restore"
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

// chooseHistory sets the token under which a session's backups are filed. A cluster whose
// disks were all put back uses revisions for a second time, and a replay must never mix
// those with the first. So a history goes on only where etcd is shown to have it.
func (k *Keeper) chooseHistory(ctx context.Context, s *session, c *catalog.Catalog) (backup.Ending, error) {
	end, err := k.repo.ReadEnding(ctx, c, c.History(s.Token))
	if err != nil {
		return end, err
	}
	ctx, cancel := context.WithTimeout(ctx, judgeLimit)
	defer cancel()
	v, err := k.judge(ctx, s, c, end)
	if err != nil {
		return end, fmt.Errorf("comparing etcd with its backups: %w", err)
	}
	if v == backup.Same {
		s.history = end.History
		k.noteFork(c, s.Token)
		return end, nil
	}
	s.history = c.NextHistory(s.Token, v == backup.Unproven)
	if left := c.EndOf(end.History); v == backup.Forked && left != nil {
		k.locked(func() { k.fork = left })
		s.log.Error(nil, "etcd has gone back in time, so its backups start a new history; restore-backup with the name and --to-revision below brings the other back",
			"backup", left.Backup, "toRevision", left.Revision, "history", s.history)
	} else {
		k.noteFork(c, s.Token)
		s.log.Info("Nothing shows that etcd goes on from its last backup, so they go on from a new snapshot", "after", end.Revision, "history", s.history)
	}
	return backup.Ending{History: s.history}, nil
}

func (k *Keeper) noteFork(c *catalog.Catalog, generation model.Token) {
	fork, successor := c.LastFork(generation)
	if time.Since(successor.Time) > forkShown {
		fork = nil
	}
	k.locked(func() { k.fork = fork })
}

// judge tries each kind of evidence, the cheapest first.
func (k *Keeper) judge(ctx context.Context, s *session, c *catalog.Catalog, end backup.Ending) (backup.Verdict, error) {
	if end.Revision == 0 {
		return backup.Same, nil
	}
	revision, err := s.revision(ctx, end.Revision)
	if err != nil || revision < end.Revision {
		return backup.Forked, err
	}
	if stored := end.FingerprintWithin(revision); stored != nil {
		live, err := s.retrace(ctx, stored)
		if v := end.Judge(live); v != backup.Unproven || err != nil {
			return v, err
		}
	}
	if v, err := k.judgeByState(ctx, s, c, end); v != backup.Unproven || err != nil {
		return v, err
	}
	return k.judgeByKeys(ctx, s, end)
}

// judgeByState builds the store's last state, and compares its hash with etcd's.
func (k *Keeper) judgeByState(ctx context.Context, s *session, c *catalog.Catalog, end backup.Ending) (backup.Verdict, error) {
	newest, _ := c.NewestOf(end.History)
	if k.opts.WorkDir == "" || !k.repo.CanRead(newest.Encrypted || end.Segment.Encrypted) {
		return backup.Unproven, nil
	}
	live, err := s.trailAt(ctx, end.Revision)
	if errors.Is(err, rpctypes.ErrCompacted) {
		return backup.Unproven, nil
	} else if err != nil {
		return backup.Unproven, err
	}
	switch stored, err := restore.HashAt(ctx, k.repo, c, end.History, end.Revision, live.Compacted, k.opts.WorkDir); {
	case err != nil: // A new snapshot is safe, so backups need not stop for this.
		s.log.Error(err, "Cannot compare etcd with its last backup")
		return backup.Unproven, nil
	case stored.Compacted > live.Compacted:
		return backup.Unproven, nil
	case stored.Hash != live.Hash:
		return backup.Forked, nil
	}
	return backup.Same, nil
}

// judgeByKeys can only show a fork, but does so even after a compaction: by a key that
// etcd last changed at a revision at which the log has something else.
func (k *Keeper) judgeByKeys(ctx context.Context, s *session, end backup.Ending) (backup.Verdict, error) {
	if end.Segment.Last == 0 || !k.repo.CanRead(end.Segment.Encrypted) || !s.small(ctx) {
		return backup.Unproven, nil
	}
	txns, err := k.repo.ReadSegment(ctx, end.Segment)
	if backup.IsRefusal(err) {
		return backup.Unproven, nil
	} else if err != nil {
		return backup.Unproven, err
	}
	live, err := etcdserverpb.NewKVClient(s.conn()).Range(ctx, &etcdserverpb.RangeRequest{
		Key: []byte{0}, RangeEnd: []byte{0}, Serializable: true, MinModRevision: end.Segment.First, MaxModRevision: end.Segment.Last,
		SortTarget: etcdserverpb.RangeRequest_MOD, SortOrder: etcdserverpb.RangeRequest_DESCEND, Limit: sampledKeys,
	}, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return backup.Unproven, err
	}
	if slices.ContainsFunc(live.Kvs, func(kv *mvccpb.KeyValue) bool {
		return !slices.ContainsFunc(txns[kv.ModRevision-end.Segment.First].Changes, func(c segment.Change) bool { return c.Wrote(kv) })
	}) {
		return backup.Forked, nil
	}
	return backup.Unproven, nil
}
