package backup

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"

	"filippo.io/age"
	"github.com/klauspost/compress/gzip"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/dbstream"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/backup/internal/segment"
)

// depth is how far a file could be checked.
type depth int

const (
	headerOnly depth = iota
	byChecksum
	decoded
)

// reading is one pass over a stored object.
type reading struct {
	depth  depth
	bytes  int64
	sha256 string
}

func (r *reading) Write(p []byte) (int, error) {
	r.bytes += int64(len(p))
	return len(p), nil
}

// examine reads an object to its end, and has decode judge its plain content if there is a key.
// It refuses only bytes that the store has delivered whole. Size is the listed one, or negative for a segment.
func (r *Repository) examine(ctx context.Context, key string, size int64, encrypted bool, decode func(io.Reader) error) (read reading, err error) {
	ctx, watch := watchStalls(ctx)
	defer watch.stop()
	object, err := r.store.Get(ctx, key)
	if err != nil {
		return read, err
	}
	defer object.Close()
	body, sum := &storeBody{ReadCloser: object, watch: watch}, sha256.New()
	tee := io.Writer(&read)
	if encrypted {
		tee = io.MultiWriter(&read, sum)
	}
	in := bufio.NewReaderSize(io.TeeReader(io.LimitReader(body, max(size, segment.MaxSize)+1), tee), 64<<10)
	plain, problem := r.Decrypt(in, encrypted)
	if errors.Is(problem, ErrNoIdentity) {
		_, problem = age.Decrypt(in, &noteFinder{})
		if _, onlyLacksKey := errors.AsType[*age.NoIdentityMatchError](problem); onlyLacksKey {
			problem = ErrNoIdentity
		} else {
			problem = errors.New("its age header is damaged")
		}
	}
	if problem == nil {
		read.depth, problem = decoded, decode(plain)
	}
	_, err = io.Copy(io.Discard, in)
	read.sha256 = hex.EncodeToString(sum.Sum(nil))
	switch err = cmp.Or(body.err, err); {
	case err != nil:
		return read, err
	case size < 0 && read.bytes > segment.MaxSize:
		return read, refusal{segment.ErrTooLarge}
	case size >= 0 && read.bytes != size:
		return read, fmt.Errorf("the store lists %d bytes, and sent %d", size, read.bytes)
	case problem != nil && !lacksKey(problem):
		return read, refusal{problem}
	}
	return read, nil
}

func (r *Repository) examineSnapshot(ctx context.Context, s catalog.Snapshot) (read reading, err error) {
	var f facts
	if _, err = r.readMeta(ctx, s); err == nil && !s.Foreign() {
		f, err = getJSON[facts](ctx, r, s.FactsKey())
	}
	if err != nil {
		return read, err
	}
	read, err = r.examine(ctx, s.DataKey(), s.Size, s.Encrypted, func(compressed io.Reader) error {
		z, err := gzip.NewReader(compressed)
		checker := dbstream.NewChecker()
		if err == nil {
			_, err = io.Copy(checker, z)
		}
		if err != nil {
			return dbstream.Damage(err)
		}
		sum, err := checker.Finish()
		if err == nil && f.SHA256 != "" && sum != f.SHA256 {
			err = errors.New("it is another snapshot than the one that was stored")
		}
		return err
	})
	switch {
	case err != nil:
	case s.Size < f.StoredSize:
		err = Refuse("it is truncated, to %d of %d bytes", s.Size, f.StoredSize)
	case read.depth == decoded || f.StoredSHA256 == "":
	case read.sha256 != f.StoredSHA256:
		err = Refuse("it is corrupt: the SHA-256 of its stored bytes does not match")
	default:
		read.depth = byChecksum
	}
	return read, err
}

func (r *Repository) examineSegment(ctx context.Context, s catalog.Segment) (reading, error) {
	return r.examine(ctx, s.Key(), -1, s.Encrypted, func(compressed io.Reader) error {
		err := offline.CheckSegment(s.Key(), compressed)
		return cmp.Or(errors.Unwrap(err), err) // The finding names the file.
	})
}

func (r *Repository) examineSet(ctx context.Context, s catalog.StoredSet) (reading, error) {
	return r.examine(ctx, s.Set.Key(), s.Size, true, func(compressed io.Reader) error {
		if _, err := unpackSet(compressed); err != nil {
			return dbstream.Damage(err)
		}
		return nil
	})
}
