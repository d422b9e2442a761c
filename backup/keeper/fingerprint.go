package keeper

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"etcd-manager/backup"
)

const (
	// cheapToRead is the size of database up to which etcd is asked, as a routine, for
	// something that reads all of it. Writes wait while it computes a hash.
	cheapToRead = 256 << 20
	// probeLimit and hashLimit are how long a fingerprint may hold a segment up.
	probeLimit = 500 * time.Millisecond
	hashLimit  = 5 * time.Second
	// A fingerprint is checked by reading the changes since its anchor, so the anchor
	// moves on after this many, though not more often than anchorPause.
	anchorRevisions = 10_000
	anchorPause     = time.Minute
)

// trailAt has etcd hash its keys at a revision, or at its current one for zero.
func (s *session) trailAt(ctx context.Context, revision int64) (*backup.Trail, error) {
	if revision == 0 { // etcd 3.5 does not say which revision it has hashed.
		status, err := s.status(ctx)
		if err != nil {
			return nil, err
		}
		revision = status.Header.Revision
	}
	r, err := etcdserverpb.NewMaintenanceClient(s.conn()).HashKV(ctx, &etcdserverpb.HashKVRequest{Revision: revision})
	if err != nil {
		return nil, fmt.Errorf("asking etcd for its hash at revision %d: %w", revision, rpctypes.Error(err))
	}
	return &backup.Trail{Compacted: max(r.CompactRevision, 0), Anchor: revision, Revision: revision, Hash: r.Hash, Anchored: time.Now()}, nil
}

// cheapTrailAt is trailAt, or nil where that is costly or fails. A backup without a
// fingerprint is whole, and only takes more work to go on from.
func (s *session) cheapTrailAt(ctx context.Context, revision int64) *backup.Trail {
	if !s.small(ctx) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, hashLimit)
	defer cancel()
	t, err := s.trailAt(ctx, revision)
	if err != nil {
		s.log.V(1).Info("Leaving a fingerprint out", "err", err)
	}
	return t
}

// small reports whether etcd answers, and has a database that is cheap to read.
func (s *session) small(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	status, err := s.status(ctx)
	return err == nil && status.DbSizeInUse <= cheapToRead
}

// extend returns the trail at the end of a batch, given the one before it. Either may be nil.
func (s *session) extend(ctx context.Context, before *backup.Trail, b *batch) *backup.Trail {
	if before == nil || before.Revision != b.First-1 {
		return s.cheapTrailAt(ctx, b.Last)
	}
	t := *before
	t.Revision = b.Last
	t.Changes.Merge(b.Digest)
	if t.Revision-t.Anchor > anchorRevisions && time.Since(t.Anchored) > anchorPause || s.compactedPast(ctx, t.Compacted) {
		if fresh := s.cheapTrailAt(ctx, b.Last); fresh != nil {
			return fresh
		}
	}
	return &t
}

func (s *session) compactedPast(ctx context.Context, revision int64) bool {
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	_, err := etcdserverpb.NewKVClient(s.conn()).Range(ctx, &etcdserverpb.RangeRequest{Key: []byte{0}, Revision: max(revision, 1), Serializable: true, CountOnly: true})
	return errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted)
}

var errReached = errors.New("the watch has reached its revision")

// retrace makes etcd's own fingerprint for the same revisions as a stored one. It is nil
// if etcd has compacted since.
func (s *session) retrace(ctx context.Context, stored *backup.Fingerprint) (*backup.Fingerprint, error) {
	t, err := s.trailAt(ctx, stored.Anchor)
	if err == nil && t.Compacted == stored.Compacted && t.Revision < stored.Revision {
		err = watch(ctx, s.conn(), t.Anchor, func(bool) {}, func(events []*mvccpb.Event, _ time.Time, _ bool) error {
			t.Changes.Add(events)
			t.Revision++
			if t.Revision == stored.Revision {
				return errReached
			}
			return nil
		})
	}
	switch {
	case errors.Is(err, rpctypes.ErrCompacted), errors.Is(err, errGap):
		return nil, nil
	case err != nil && !errors.Is(err, errReached):
		return nil, err
	case t.Compacted != stored.Compacted:
		return nil, nil
	}
	return t.Fingerprint(s.secret), nil
}
