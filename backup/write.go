package backup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/pgzip"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/dbstream"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	// gzipLevel and the blocks in flight keep compression fast, and its memory fixed.
	gzipLevel     = 2
	gzipBlockSize = 512 << 10
	gzipBlocks    = 4
	// finishLimit is for what a store does after the last byte, such as Swift's copy into place.
	finishLimit = 15 * time.Minute
	// cleanupLimit bounds what is still written once the caller has given up.
	cleanupLimit = 2 * time.Second
)

// Source is a snapshot on its way to the store.
type Source struct {
	Token model.Token
	Spec  model.Spec
	// Open starts the stream. It sets the snapshot's Version and Time, and a
	// Revision that it is known to have reached.
	Open func(context.Context, *catalog.Snapshot) (io.ReadCloser, error)
	// Room, if set, fails when the store must take no more.
	Room func() error
	// Fingerprint, if set, is called once the stream is open, and runs beside it.
	Fingerprint  func(context.Context) *Fingerprint
	AuthRevision uint64
	// Files is the set of included files, which is stored already, or empty.
	Files catalog.FileSet
}

// Write stores a backup: a mark that the folder is ours, the data, our facts,
// and last the metadata that makes it exist.
func (r *Repository) Write(ctx context.Context, src Source) (catalog.Snapshot, error) {
	c, err := r.Snapshots(ctx, catalog.SnapshotPrefix)
	if err != nil {
		return catalog.Snapshot{}, err
	}
	to, err := r.RecipientsFor(ctx, c, src.Token != "")
	if err != nil {
		return catalog.Snapshot{}, err
	}
	s := catalog.Snapshot{Name: catalog.NewName(time.Now()), Token: src.Token, Encrypted: len(to) > 0}
	if err := r.markPending(ctx, s); err != nil {
		return s, err
	}
	f, err := r.upload(ctx, &s, src, to)
	if err != nil {
		// What stays is found later, by its mark.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupLimit)
		defer cancel()
		_ = r.newEraser().eraseInFolder(ctx, s.Name, s.DataKey(), s.PendingKey())
		return s, err
	}
	s = inheritFiles(c, s, src.Files)
	s.Order = c.OrderAfter(s.Time)
	if err := r.publish(ctx, s, f, src.Spec); err != nil {
		return s, err
	}
	_ = r.delete(ctx, s.PendingKey()) // The backup is whole without this, and pruning tries again.
	return s, nil
}

func (r *Repository) markPending(ctx context.Context, s catalog.Snapshot) error {
	return r.put(ctx, s.PendingKey(), strings.NewReader(fmt.Sprintf("{\"format\": %d}\n", model.Format)))
}

func (r *Repository) publish(ctx context.Context, s catalog.Snapshot, f facts, spec model.Spec) error {
	if err := putJSON(ctx, r, s.FactsKey(), f); err != nil {
		return err
	}
	if !s.Order.Equal(s.Time) {
		if err := r.put(ctx, s.OrderKey(), strings.NewReader("")); err != nil {
			return err
		}
	}
	for _, key := range s.MarkKeys() {
		if err := r.put(ctx, key, strings.NewReader("")); err != nil {
			return err
		}
	}
	spec.EtcdVersion = cmp.Or(spec.EtcdVersion, s.Version)
	theirs, err := json.MarshalIndent(meta{EtcdVersion: s.Version, Timestamp: s.Time.Unix(), ClusterSpec: spec}, "", "  ")
	if err != nil {
		return err
	}
	return r.put(ctx, s.MetaKey(), bytes.NewReader(theirs))
}

// upload streams the snapshot to the store, which keeps it only if its checksum holds.
func (r *Repository) upload(ctx context.Context, s *catalog.Snapshot, src Source, to Recipients) (facts, error) {
	// A stalled stream holds a transaction open in etcd, which blocks defragmentation.
	ctx, watch := watchStalls(ctx)
	defer watch.stop()
	in, err := src.Open(ctx, s)
	if err != nil {
		return facts{}, fmt.Errorf("taking a snapshot: %w", err)
	}
	defer in.Close()
	var hashing sync.WaitGroup
	defer hashing.Wait()
	var hashed *Fingerprint
	if src.Fingerprint != nil {
		hashing.Go(func() { wait.LogPanic(ctx, func() { hashed = src.Fingerprint(ctx) }) })
	}

	pipe, out := io.Pipe()
	stored := make(chan error, 1)
	go func() {
		err := wait.Contain(func() error { return r.store.Put(ctx, s.DataKey(), pipe) })
		_ = pipe.Close()
		stored <- err
	}()
	checker, tracker := dbstream.NewChecker(), dbstream.NewTracker(s.Revision)
	sink := &sink{w: out, room: src.Room, fail: watch.cancel}
	sealed := sha256.New()
	if s.Encrypted {
		sink.w = io.MultiWriter(sealed, out)
	}
	var sum string
	packErr := pack(sink, to, func(w io.Writer) error {
		if _, err := io.Copy(io.MultiWriter(watch, checker, tracker, w), in); err != nil {
			return err
		}
		sum, err = checker.Finish()
		return err
	})
	packErr = cmp.Or(sink.err, packErr)
	_ = out.CloseWithError(packErr)
	if packErr == nil {
		watch.timer.Reset(finishLimit)
	}
	switch putErr := <-stored; {
	case errors.Is(context.Cause(ctx), errStalled):
		return facts{}, fmt.Errorf("writing %s: %w", s.DataKey(), errStalled)
	case packErr != nil && !errors.Is(packErr, io.ErrClosedPipe):
		return facts{}, fmt.Errorf("taking a snapshot: %w", packErr)
	case putErr != nil || packErr != nil:
		return facts{}, fmt.Errorf("writing %s: %w", s.DataKey(), cmp.Or(putErr, packErr))
	}
	s.Revision, s.Size = tracker.Revision(), sink.size
	hashing.Wait()
	f := facts{
		Generation: s.Token, Revision: s.Revision, Time: s.Time, EtcdVersion: s.Version,
		Size: checker.Size(), SHA256: sum, StoredSize: s.Size, Fingerprint: hashed, AuthRevision: src.AuthRevision,
	}
	if s.Encrypted {
		f.StoredSHA256 = hex.EncodeToString(sealed.Sum(nil))
	}
	return f, nil
}

// pack compresses, and perhaps encrypts, what fill writes.
func pack(out io.Writer, to Recipients, fill func(io.Writer) error) error {
	sealed, err := to.encrypt(out)
	if err != nil {
		return err
	}
	z, err := pgzip.NewWriterLevel(sealed, gzipLevel)
	if err != nil {
		return err
	}
	if err := z.SetConcurrency(gzipBlockSize, min(gzipBlocks, runtime.GOMAXPROCS(0)+1)); err != nil {
		return err
	}
	return cmp.Or(fill(z), z.Close(), sealed.Close())
}

// sink counts what it passes on. It reports its first error through fail and then
// discards, because pgzip leaves goroutines behind once a write has failed.
type sink struct {
	w    io.Writer
	room func() error
	fail func(error)
	size int64
	err  error
}

func (s *sink) Write(p []byte) (int, error) {
	if s.err == nil && s.room != nil {
		s.err = s.room()
	}
	if s.err == nil {
		_, s.err = s.w.Write(p)
	}
	if s.err != nil {
		s.fail(s.err)
	}
	s.size += int64(len(p))
	return len(p), nil
}
