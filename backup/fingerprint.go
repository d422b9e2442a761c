package backup

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"etcd-manager/backup/internal/segment"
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

// fingerprint lets a later manager ask etcd whether it has the same history up to a
// revision, without reading or decrypting the backups. It can be checked until etcd
// next compacts.
type fingerprint struct {
	// Sum covers etcd's hash of everything up to Anchor, when it was compacted at
	// Compacted, and each change from there to Revision.
	Compacted int64  `json:"compacted"`
	Anchor    int64  `json:"anchor"`
	Revision  int64  `json:"revision"`
	Sum       string `json:"sum"`
	// Secret tells apart the secrets with which sums are made.
	Secret string `json:"secret"`
}

// trail is what a fingerprint is made from.
type trail struct {
	compacted, anchor, revision int64
	hash                        uint32
	changes                     segment.Digest
	anchored                    time.Time
}

// fingerprint is keyed, or a reader of an encrypted store could test guesses at a value.
func (t *trail) fingerprint(secret []byte) *fingerprint {
	if t == nil {
		return nil
	}
	sum := func(text string) string {
		mac := hmac.New(sha256.New, secret)
		mac.Write([]byte(text))
		return hex.EncodeToString(mac.Sum(nil)[:16])
	}
	return &fingerprint{Compacted: t.compacted, Anchor: t.anchor, Revision: t.revision, Sum: sum(fmt.Sprintf("%d %x", t.hash, t.changes)), Secret: sum("")[:8]}
}

// trailAt has etcd hash its keys at a revision, or at its current one for zero.
func (s *session) trailAt(ctx context.Context, revision int64) (*trail, error) {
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
	return &trail{compacted: max(r.CompactRevision, 0), anchor: revision, revision: revision, hash: r.Hash, anchored: time.Now()}, nil
}

// cheapTrailAt is trailAt, or nil where that is costly or fails. A backup without a
// fingerprint is whole, and only takes more work to go on from.
func (s *session) cheapTrailAt(ctx context.Context, revision int64) *trail {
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
func (s *session) extend(ctx context.Context, before *trail, b *batch) *trail {
	if before == nil || before.revision != b.First-1 {
		return s.cheapTrailAt(ctx, b.Last)
	}
	t := *before
	t.revision = b.Last
	t.changes.Merge(b.Digest)
	if t.revision-t.anchor > anchorRevisions && time.Since(t.anchored) > anchorPause || s.compactedPast(ctx, t.compacted) {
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
func (s *session) retrace(ctx context.Context, stored *fingerprint) (*fingerprint, error) {
	t, err := s.trailAt(ctx, stored.Anchor)
	if err == nil && t.compacted == stored.Compacted && t.revision < stored.Revision {
		err = watch(ctx, s.conn(), t.anchor, func(bool) {}, func(events []*mvccpb.Event, _ time.Time, _ bool) error {
			t.changes.Add(events)
			if t.revision++; t.revision == stored.Revision {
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
	case t.compacted != stored.Compacted:
		return nil, nil
	}
	return t.fingerprint(s.secret), nil
}
