package backup

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/segment"
	"etcd-manager/internal/model"
)

// FingerprintSecret is the purpose for which the key of fingerprints is derived from the cluster's CA.
const FingerprintSecret = "backup fingerprints"

// Fingerprint lets a later manager ask etcd whether it has the same history up to a
// revision, without reading or decrypting the backups. It can be checked until etcd
// next compacts.
type Fingerprint struct {
	// Sum covers etcd's hash of everything up to Anchor, when it was compacted at
	// Compacted, and each change from there to Revision.
	Compacted int64  `json:"compacted"`
	Anchor    int64  `json:"anchor"`
	Revision  int64  `json:"revision"`
	Sum       string `json:"sum"`
	// Secret tells apart the secrets with which sums are made.
	Secret string `json:"secret"`
}

// Trail is what a fingerprint is made from: etcd's hash at an anchor, and a digest of the changes since.
type Trail struct {
	Compacted, Anchor, Revision int64
	Hash                        uint32
	Changes                     segment.Digest
	Anchored                    time.Time
}

// Fingerprint is keyed, or a reader of an encrypted store could test guesses at a value.
func (t *Trail) Fingerprint(secret []byte) *Fingerprint {
	if t == nil {
		return nil
	}
	sum := func(text string) string {
		mac := hmac.New(sha256.New, secret)
		mac.Write([]byte(text))
		return hex.EncodeToString(mac.Sum(nil)[:16])
	}
	return &Fingerprint{Compacted: t.Compacted, Anchor: t.Anchor, Revision: t.Revision, Sum: sum(fmt.Sprintf("%d %x", t.Hash, t.Changes)), Secret: sum("")[:8]}
}

// Verdict says whether etcd goes on from where a history ends.
type Verdict int

// The verdicts. Unproven is neither shown nor disproved.
const (
	Unproven Verdict = iota
	Same
	Forked
)

// Ending is the end of a history in the store.
type Ending struct {
	History  model.Token
	Revision int64
	// Segment holds that revision, and is zero if only a snapshot does.
	Segment catalog.Segment
	// Note is that of the segment, or else has the snapshot's fingerprint.
	Note Note
	// AuthRevision is the newest snapshot's.
	AuthRevision uint64
}

// FingerprintWithin returns one that covers the end, and nothing after a revision; or nil.
func (e Ending) FingerprintWithin(revision int64) *Fingerprint {
	if f := e.Note.Fingerprint; f != nil && f.Anchor <= f.Revision && e.Revision <= f.Revision && f.Revision <= revision {
		return f
	}
	return nil
}

// Judge compares the end's fingerprint with another of the same revisions, which may be nil.
func (e Ending) Judge(other *Fingerprint) Verdict {
	switch stored := e.Note.Fingerprint; {
	case other == nil || other.Secret != stored.Secret:
	case *other == *stored:
		return Same
	case stored.Revision == e.Revision: // A snapshot's may cover more than the store holds.
		return Forked
	}
	return Unproven
}

// ReadEnding leaves out what is missing or damaged.
func (r *Repository) ReadEnding(ctx context.Context, c *catalog.Catalog, history model.Token) (Ending, error) {
	e := Ending{History: history}
	e.Revision, _ = c.End(history)
	newest, found := c.NewestOf(history)
	if found {
		f, err := getJSON[facts](ctx, r, newest.FactsKey())
		if err != nil && !IsRefusal(err) {
			return e, err
		}
		e.Note.Fingerprint, e.AuthRevision = f.Fingerprint, f.AuthRevision
	}
	if e.Revision == newest.Revision {
		return e, nil
	}
	segments, _ := c.Cover(history, e.Revision-1, e.Revision)
	e.Segment = segments[0]
	var err error
	if e.Note, err = r.readNote(ctx, e.Segment); IsRefusal(err) {
		return e, nil
	}
	return e, err
}
