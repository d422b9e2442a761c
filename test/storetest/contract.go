// Package storetest is the contract that every kind of store must keep, and the helpers of its tests.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/test/need"
)

// Put stores a text.
func Put(t testing.TB, s store.Store, key, text string) {
	t.Helper()
	need.NoError(t, s.Put(t.Context(), key, strings.NewReader(text)))
}

// Get reads a text.
func Get(t testing.TB, s store.Store, key string) string {
	t.Helper()
	r, err := s.Get(t.Context(), key)
	need.NoError(t, err)
	defer r.Close()
	data, err := io.ReadAll(r)
	need.NoError(t, err)
	return string(data)
}

// WantKeys requires exactly these keys under a prefix.
func WantKeys(t testing.TB, s store.Store, prefix string, want ...string) {
	t.Helper()
	objects, err := s.List(t.Context(), prefix)
	need.NoError(t, err)
	var got []string
	for _, o := range objects {
		got = append(got, o.Key)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("List(%q) = %q, want %q", prefix, got, want)
	}
}

// WantFailure requires an error with the text, which nobody could take for an answer.
func WantFailure(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrExists) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want a failure that says %q", err, text)
	}
}

// Noise is the same random bytes each time.
func Noise(size int) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), int64(size)) }

// RoundTrip stores a/blob, and reads it back.
func RoundTrip(t testing.TB, s store.Store, size int) {
	t.Helper()
	need.NoError(t, s.Put(t.Context(), "a/blob", Noise(size)))
	want, _ := io.ReadAll(Noise(size))
	if got := Get(t, s, "a/blob"); got != string(want) {
		t.Fatalf("stored %d bytes, and read %d that differ", size, len(got))
	}
}

// EveryCall returns the error of each method on one key.
func EveryCall(ctx context.Context, s store.Store, key string) []error {
	r, getErr := s.Get(ctx, key)
	if getErr == nil {
		_ = r.Close()
	}
	_, listErr := s.List(ctx, key)
	return []error{getErr, listErr, s.Create(ctx, key, nil), s.Put(ctx, key, strings.NewReader("x")), s.Delete(ctx, key)}
}

// partSize is where a store may begin to upload in parts.
const partSize = 8 << 20

// Run holds a kind of store to the contract. Each call of open makes an empty store.
func Run(t *testing.T, open func(*testing.T) store.Store) {
	for name, check := range contract {
		t.Run(name, func(t *testing.T) { check(t, open(t)) })
	}
}

var contract = map[string]func(*testing.T, store.Store){
	"empty": func(t *testing.T, s store.Store) {
		WantKeys(t, s, "")
		WantKeys(t, s, "control/")
		if _, err := s.Get(t.Context(), "a/b"); !errors.Is(err, store.ErrNotFound) {
			t.Fatalf("Get: %v", err)
		}
		need.NoError(t, s.Delete(t.Context(), "a/b"))
		need.NoError(t, s.Sweep(t.Context(), time.Now()))
	},
	"sizes around each buffer": func(t *testing.T, s store.Store) {
		for _, size := range []int{0, 1, 64 << 10, 64<<10 + 1, partSize, partSize + 1, 4*partSize + 5} {
			RoundTrip(t, s, size)
			objects, err := s.List(t.Context(), "")
			need.NoError(t, err)
			if len(objects) != 1 || objects[0].Size != int64(size) || time.Since(objects[0].Modified).Abs() > time.Hour {
				t.Fatalf("after storing %d bytes: %+v", size, objects)
			}
		}
	},
	"listing": func(t *testing.T, s store.Store) {
		keys := []string{"2026-12-25T09:37:32Z-000002/etcd.backup.gz", "a-b", "a/b/c", "a/d", "a0", "é +%20&<x>"}
		for _, key := range slices.Backward(keys) {
			Put(t, s, key, key)
		}
		WantKeys(t, s, "", keys...)
		WantKeys(t, s, "a", "a-b", "a/b/c", "a/d", "a0")
		WantKeys(t, s, "a/", "a/b/c", "a/d")
		WantKeys(t, s, "a/b", "a/b/c")
		WantKeys(t, s, "a0/")
		for _, key := range []string{"a", "a0/x"} {
			if _, err := s.Get(t.Context(), key); !errors.Is(err, store.ErrNotFound) {
				t.Fatalf("Get(%q): %v", key, err)
			}
			need.NoError(t, s.Delete(t.Context(), key))
		}
		for _, key := range keys {
			if got := Get(t, s, key); got != key {
				t.Fatalf("%q holds %q", key, got)
			}
			need.NoError(t, s.Delete(t.Context(), key))
		}
		WantKeys(t, s, "")
	},
	"a failed source stores nothing": func(t *testing.T, s store.Store) {
		Put(t, s, "old", "kept")
		for _, size := range []int{10, partSize + 10} {
			for key, cause := range map[string]error{"old": io.ErrUnexpectedEOF, "new/key": fmt.Errorf("cut: %w", io.EOF)} {
				if err := s.Put(t.Context(), key, io.MultiReader(Noise(size), iotest.ErrReader(cause))); !errors.Is(err, cause) {
					t.Fatalf("Put: %v, want %v", err, cause)
				}
			}
		}
		WantKeys(t, s, "", "old")
		if got := Get(t, s, "old"); got != "kept" {
			t.Fatalf("old holds %d other bytes", len(got))
		}
	},
	"an unfinished put is hidden, and outlives a sweep": func(t *testing.T, s store.Store) {
		r, w := io.Pipe()
		defer w.Close()
		done := make(chan error, 1)
		go func() { done <- s.Put(t.Context(), "a/slow", r); _ = r.Close() }()
		_, err := io.Copy(w, Noise(partSize+1))
		need.NoError(t, err)
		WantKeys(t, s, "")
		need.NoError(t, s.Sweep(t.Context(), time.Now().Add(-time.Hour)))
		need.NoError(t, w.Close())
		need.NoError(t, <-done)
		WantKeys(t, s, "", "a/slow")
	},
	"one of many creators wins": func(t *testing.T, s store.Store) {
		for round := range 5 {
			key, errs := fmt.Sprint("race/", round), make([]error, 6)
			var wg sync.WaitGroup
			for i := range errs {
				wg.Go(func() { errs[i] = s.Create(t.Context(), key, fmt.Append(nil, i)) })
			}
			wg.Wait()
			winner := Get(t, s, key)
			for i, err := range errs {
				if won := fmt.Sprint(i) == winner; won && err != nil || !won && !errors.Is(err, store.ErrExists) {
					t.Fatalf("%s won, and the errors are %v", winner, errs)
				}
			}
			if err := s.Create(t.Context(), key, []byte(winner)); !errors.Is(err, store.ErrExists) {
				t.Fatalf("creating the same again: %v", err)
			}
		}
	},
	"puts beside deletes in one folder": func(t *testing.T, s store.Store) {
		var wg sync.WaitGroup
		for _, key := range []string{"a/b/1", "a/b/2"} {
			wg.Go(func() {
				for range 20 {
					if err := errors.Join(s.Put(t.Context(), key, bytes.NewReader(nil)), s.Delete(t.Context(), key)); err != nil {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
	},
	"keys stay inside": func(t *testing.T, s store.Store) {
		for _, key := range []string{"../x", "a/../../x", "/x", "a//b", "./a", "a\x00b", "a\nb", strings.Repeat("a/", 600) + "a"} {
			for _, err := range EveryCall(t.Context(), s, key) {
				WantFailure(t, err, "not a name inside the store")
			}
		}
	},
	"a probe stores nothing": func(t *testing.T, s store.Store) {
		need.NoError(t, s.Probe(t.Context()))
		WantKeys(t, s, "")
	},
	"an ended context": func(t *testing.T, s store.Store) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for i, err := range EveryCall(ctx, s, "a") {
			if !errors.Is(err, context.Canceled) {
				t.Errorf("call %d: %v", i, err)
			}
		}
		WantKeys(t, s, "")
	},
}

// WantTooMany expects every kind of listing to be refused for its length, with no part of it returned.
func WantTooMany(t testing.TB, s store.Store) {
	t.Helper()
	if objects, err := s.List(t.Context(), ""); len(objects) > 0 || !errors.Is(err, store.ErrTooMany) {
		t.Errorf("listed %d objects, %v", len(objects), err)
	}
	if bucket, ok := s.(store.Versioner); ok {
		if versions, err := bucket.Versions(t.Context(), ""); len(versions) > 0 || !errors.Is(err, store.ErrTooMany) {
			t.Errorf("listed %d versions, %v", len(versions), err)
		}
	}
}
