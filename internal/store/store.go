// Package store is the interface to the place where backups and control files are kept, and what
// all its kinds share. Each kind is a package below this one, and package stores opens them.
package store

import (
	"context"
	"errors"
	"io"
	"strings"
	"time"
)

var (
	// ErrNotFound means that the store answered, and has no such key.
	ErrNotFound = errors.New("not found")
	// ErrExists means that Create found the key taken.
	ErrExists = errors.New("already exists")
)

// Object describes one stored blob.
type Object struct {
	Key      string
	Size     int64
	Modified time.Time
}

// Store is a flat namespace of keys, which are clean relative paths with "/"
// between their parts. A key that would leave the store is refused.
type Store interface {
	// Put streams r to key in bounded memory. Readers see all of it or none:
	// if r fails, nothing is stored.
	Put(ctx context.Context, key string, r io.Reader) error
	// Create stores data only if key is free, and else fails with ErrExists.
	Create(ctx context.Context, key string, data []byte) error
	// Get opens key, or fails with ErrNotFound.
	Get(ctx context.Context, key string) (io.ReadCloser, error)
	// List returns, in key order, every object whose key starts with prefix,
	// or an error. It never returns a partial list.
	List(ctx context.Context, prefix string) ([]Object, error)
	// Delete removes key. A key that is already gone is no error.
	Delete(ctx context.Context, key string) error
	// Sweep removes what our own interrupted Puts left behind before the time.
	Sweep(ctx context.Context, before time.Time) error
	// Probe finds out whether this process may list, read, write and delete. It stores nothing.
	// If only the last is refused, it fails with ErrNoDeletes.
	Probe(ctx context.Context) error
	// String is the store's URL, without any secret.
	String() string
}

// ChangeHinter is a Store that can tell, for next to nothing, that a key or a folder has changed.
type ChangeHinter interface {
	// LastChange returns when a key was last written, or one added to or removed from a folder,
	// or zero if it cannot tell. It is only a hint: a change may leave the time as it was.
	LastChange(key string) time.Time
}

// Directory is where a store lies that is a directory. It reports false for any other.
func Directory(s Store) (string, bool) { return strings.CutPrefix(s.String(), "file://") }

// ContextReader is r, failing once the context has ended.
func ContextReader(ctx context.Context, r io.Reader) io.Reader { return contextReader{ctx, r} }

type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}

// Fill reads up to buf's capacity. Unlike io.ReadFull, it tells the end of r
// from a source that fails with io.ErrUnexpectedEOF.
func Fill(buf []byte, r io.Reader) (data []byte, last bool, err error) {
	for len(buf) < cap(buf) && err == nil {
		var n int
		n, err = r.Read(buf[len(buf):cap(buf)])
		buf = buf[:len(buf)+n]
	}
	if err == io.EOF { //nolint:errorlint // A wrapped EOF is a source's failure, not its end.
		return buf, true, nil
	}
	return buf, false, err
}

// FirstPart is Fill for the start of an upload. Most objects are small, and do not cost a whole part's memory.
func FirstPart(r io.Reader, partSize int) (data []byte, last bool, err error) {
	data, last, err = Fill(make([]byte, 0, min(64<<10, partSize)), r)
	if err != nil || last {
		return data, last, err
	}
	return Fill(append(make([]byte, 0, partSize), data...), r)
}
