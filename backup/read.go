package backup

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/dbstream"
	"etcd-manager/backup/internal/offline"
	"etcd-manager/backup/internal/segment"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/store"
)

const readBuffer = 256 << 10

// Download is a snapshot being read from the store, decrypted and uncompressed.
// Its errors are refusals only if the store itself did not fail.
type Download struct {
	name  string
	Size  int64 // Of the database, by its first page.
	plain *bufio.Reader
	body  *storeBody
}

type storeBody struct {
	io.ReadCloser
	watch *stallWatch
	err   error
}

func (b *storeBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if _, ended := b.watch.Write(nil); ended != nil {
		err = ended
	}
	if err != nil && err != io.EOF { //nolint:errorlint // A wrapped EOF is a connection that was cut, not the end.
		b.err = err
	}
	return n, err
}

// Download opens a snapshot, and checks how it starts.
func (r *Repository) Download(ctx context.Context, s catalog.Snapshot) (*Download, error) {
	ctx, watch := watchStalls(ctx)
	body, err := r.store.Get(ctx, s.DataKey())
	if err != nil {
		watch.stop()
		if errors.Is(err, store.ErrNotFound) {
			return nil, Refuse("%s is missing from the store: choose another backup", s.DataKey())
		}
		return nil, fmt.Errorf("reading backup %s: %w", s.Name, err)
	}
	d := &Download{name: s.Name, body: &storeBody{ReadCloser: body, watch: watch}}
	plain, err := r.Decrypt(bufio.NewReaderSize(d.body, readBuffer), s.Encrypted)
	if err == nil {
		err = d.start(plain)
	}
	if err != nil {
		d.Close()
		return nil, d.blame(err)
	}
	return d, nil
}

func (d *Download) start(compressed io.Reader) error {
	z, err := gzip.NewReader(compressed)
	if err != nil {
		return dbstream.Damage(err)
	}
	d.plain = bufio.NewReaderSize(z, readBuffer)
	first, err := d.plain.Peek(dbstream.HeadSize)
	if err != nil {
		return dbstream.Damage(err)
	}
	head, err := dbstream.ParseHead(first)
	d.Size = head.Size
	return err
}

func (d *Download) blame(err error) error {
	if d.body.err != nil {
		return fmt.Errorf("reading backup %s: %w", d.name, d.body.err)
	}
	return Refuse("backup %s cannot be used: %w", d.name, err)
}

// CopyTo writes the whole snapshot, verifies it, and returns its SHA-256.
// Hashing and writing overlap with decompression.
func (d *Download) CopyTo(w io.Writer) (sum string, err error) {
	const buffers = 3
	full, free := make(chan []byte, buffers), make(chan []byte, buffers)
	for range buffers {
		free <- make([]byte, 2*readBuffer)
	}
	var last bool
	var readErr error
	go func() {
		defer close(full)
		for buffer := range free {
			buffer, last, readErr = store.Fill(buffer[:0], d.plain)
			full <- buffer
			if last || readErr != nil {
				return
			}
		}
	}()
	checker := dbstream.NewChecker()
	for buffer := range full {
		if err != nil {
			continue
		}
		if _, err = io.MultiWriter(checker, w).Write(buffer); err != nil {
			close(free)
			d.body.watch.stop()
			continue
		}
		free <- buffer
	}
	if err != nil {
		return "", err
	}
	if readErr != nil {
		return "", d.blame(dbstream.Damage(readErr))
	}
	if sum, err = checker.Finish(); err != nil {
		return "", d.blame(err)
	}
	return sum, nil
}

// Close ends the transfer.
func (d *Download) Close() {
	_ = d.body.Close()
	d.body.watch.stop()
}

// fetchSegment returns a segment decrypted, but still compressed.
func (r *Repository) fetchSegment(ctx context.Context, s catalog.Segment) ([]byte, error) {
	data, err := r.get(ctx, s.Key(), segment.UsualSize)
	if errors.Is(err, fsutil.ErrTooLarge) {
		data, err = r.getLargeSegment(ctx, s)
	}
	if err != nil || !s.Encrypted {
		return data, err
	}
	plain, err := r.Decrypt(bytes.NewReader(data), true)
	if err == nil {
		data, err = io.ReadAll(plain)
	}
	if err != nil {
		return nil, Refuse("change log segment %s cannot be used: %w", s.Key(), err)
	}
	return data, nil
}

// getLargeSegment reads it twice, so that only a sound one is ever held.
func (r *Repository) getLargeSegment(ctx context.Context, s catalog.Segment) ([]byte, error) {
	err := r.stream(ctx, s.Key(), func(body io.Reader) error {
		plain, err := r.Decrypt(bufio.NewReaderSize(body, readBuffer), s.Encrypted)
		if err != nil {
			return fmt.Errorf("change log segment %s cannot be used: %w", s.Key(), err)
		}
		if err := offline.CheckSegment(s.Key(), plain); err != nil {
			return fmt.Errorf("%w; `etcd-manager verify-backup --all` marks it, so that no restore is planned on it", err)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return r.get(ctx, s.Key(), segment.MaxSize)
}

// SendSegments writes segments in order for an offline.Finish job, fetching a few ahead.
func (r *Repository) SendSegments(ctx context.Context, w io.Writer, segments []catalog.Segment, sent func(int)) error {
	return r.fetchSegments(ctx, segments, func(i int, data []byte) error {
		err := offline.WriteSegment(w, segments[i], data)
		if err == nil {
			sent(i + 1)
		}
		return err
	})
}

// ReadSegments calls f with the transactions of each segment in order, fetching a few ahead.
func (r *Repository) ReadSegments(ctx context.Context, segments []catalog.Segment, f func([]segment.Txn) error) error {
	return r.fetchSegments(ctx, segments, func(i int, data []byte) error {
		decoded, err := offline.DecodeSegment(segments[i].Key(), data)
		if err != nil {
			return refusal{err}
		}
		return f(decoded.Txns)
	})
}

func (r *Repository) fetchSegments(ctx context.Context, segments []catalog.Segment, use func(i int, data []byte) error) error {
	type fetched struct {
		data []byte
		err  error
	}
	ctx, cancel := context.WithCancel(ctx)
	var ahead []chan fetched
	defer func() {
		cancel()
		for _, result := range ahead {
			<-result
		}
	}()
	for i := range segments {
		for next := i + len(ahead); next < len(segments) && len(ahead) < parallelCalls; next++ {
			result := make(chan fetched, 1)
			ahead = append(ahead, result)
			go func() {
				data, err := r.fetchSegment(ctx, segments[next])
				result <- fetched{data, err}
			}()
		}
		f := <-ahead[0]
		ahead = ahead[1:]
		if f.err == nil {
			f.err = use(i, f.data)
		}
		if err := cmp.Or(f.err, ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}
