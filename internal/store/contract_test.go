package store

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

	"etcd-manager/test/need"
)

func open(t testing.TB, location string) Store {
	t.Helper()
	s, err := Open(location)
	need.NoError(t, err)
	return s
}

func put(t testing.TB, s Store, key, text string) {
	t.Helper()
	need.NoError(t, s.Put(t.Context(), key, strings.NewReader(text)))
}

func get(t testing.TB, s Store, key string) string {
	t.Helper()
	r, err := s.Get(t.Context(), key)
	need.NoError(t, err)
	defer r.Close()
	data, err := io.ReadAll(r)
	need.NoError(t, err)
	return string(data)
}

func wantKeys(t testing.TB, s Store, prefix string, want ...string) {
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

// wantFailure requires an error with the text, which nobody could take for an answer.
func wantFailure(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || errors.Is(err, ErrNotFound) || errors.Is(err, ErrExists) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want a failure that says %q", err, text)
	}
}

func noise(size int) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), int64(size)) }

func roundTrip(t testing.TB, s Store, size int) {
	t.Helper()
	need.NoError(t, s.Put(t.Context(), "a/blob", noise(size)))
	want, _ := io.ReadAll(noise(size))
	if got := get(t, s, "a/blob"); got != string(want) {
		t.Fatalf("stored %d bytes, and read %d that differ", size, len(got))
	}
}

// everyCall returns the error of each method on one key.
func everyCall(ctx context.Context, s Store, key string) []error {
	r, getErr := s.Get(ctx, key)
	if getErr == nil {
		_ = r.Close()
	}
	_, listErr := s.List(ctx, key)
	return []error{getErr, listErr, s.Create(ctx, key, nil), s.Put(ctx, key, strings.NewReader("x")), s.Delete(ctx, key)}
}

// contract is what every store must do. Each case gets an empty one.
var contract = map[string]func(*testing.T, Store){
	"empty": func(t *testing.T, s Store) {
		wantKeys(t, s, "")
		wantKeys(t, s, "control/")
		if _, err := s.Get(t.Context(), "a/b"); !errors.Is(err, ErrNotFound) {
			t.Fatalf("Get: %v", err)
		}
		need.NoError(t, s.Delete(t.Context(), "a/b"))
		need.NoError(t, s.Sweep(t.Context(), time.Now()))
	},
	"sizes around each buffer": func(t *testing.T, s Store) {
		for _, size := range []int{0, 1, 64 << 10, 64<<10 + 1, partSize, partSize + 1, 4*partSize + 5} {
			roundTrip(t, s, size)
			objects, err := s.List(t.Context(), "")
			need.NoError(t, err)
			if len(objects) != 1 || objects[0].Size != int64(size) || time.Since(objects[0].Modified).Abs() > time.Hour {
				t.Fatalf("after storing %d bytes: %+v", size, objects)
			}
		}
	},
	"listing": func(t *testing.T, s Store) {
		keys := []string{"2026-12-25T09:37:32Z-000002/etcd.backup.gz", "a-b", "a/b/c", "a/d", "a0", "é +%20&<x>"}
		for _, key := range slices.Backward(keys) {
			put(t, s, key, key)
		}
		wantKeys(t, s, "", keys...)
		wantKeys(t, s, "a", "a-b", "a/b/c", "a/d", "a0")
		wantKeys(t, s, "a/", "a/b/c", "a/d")
		wantKeys(t, s, "a/b", "a/b/c")
		wantKeys(t, s, "a0/")
		for _, key := range []string{"a", "a0/x"} {
			if _, err := s.Get(t.Context(), key); !errors.Is(err, ErrNotFound) {
				t.Fatalf("Get(%q): %v", key, err)
			}
			need.NoError(t, s.Delete(t.Context(), key))
		}
		for _, key := range keys {
			if got := get(t, s, key); got != key {
				t.Fatalf("%q holds %q", key, got)
			}
			need.NoError(t, s.Delete(t.Context(), key))
		}
		wantKeys(t, s, "")
	},
	"a failed source stores nothing": func(t *testing.T, s Store) {
		put(t, s, "old", "kept")
		for _, size := range []int{10, partSize + 10} {
			for key, cause := range map[string]error{"old": io.ErrUnexpectedEOF, "new/key": fmt.Errorf("cut: %w", io.EOF)} {
				if err := s.Put(t.Context(), key, io.MultiReader(noise(size), iotest.ErrReader(cause))); !errors.Is(err, cause) {
					t.Fatalf("Put: %v, want %v", err, cause)
				}
			}
		}
		wantKeys(t, s, "", "old")
		if got := get(t, s, "old"); got != "kept" {
			t.Fatalf("old holds %d other bytes", len(got))
		}
	},
	"an unfinished put is hidden, and outlives a sweep": func(t *testing.T, s Store) {
		r, w := io.Pipe()
		defer w.Close()
		done := make(chan error, 1)
		go func() { done <- s.Put(t.Context(), "a/slow", r); _ = r.Close() }()
		_, err := io.Copy(w, noise(partSize+1))
		need.NoError(t, err)
		wantKeys(t, s, "")
		need.NoError(t, s.Sweep(t.Context(), time.Now().Add(-time.Hour)))
		need.NoError(t, w.Close())
		need.NoError(t, <-done)
		wantKeys(t, s, "", "a/slow")
	},
	"one of many creators wins": func(t *testing.T, s Store) {
		for round := range 5 {
			key, errs := fmt.Sprint("race/", round), make([]error, 6)
			var wg sync.WaitGroup
			for i := range errs {
				wg.Go(func() { errs[i] = s.Create(t.Context(), key, fmt.Append(nil, i)) })
			}
			wg.Wait()
			winner := get(t, s, key)
			for i, err := range errs {
				if won := fmt.Sprint(i) == winner; won && err != nil || !won && !errors.Is(err, ErrExists) {
					t.Fatalf("%s won, and the errors are %v", winner, errs)
				}
			}
			if err := s.Create(t.Context(), key, []byte(winner)); !errors.Is(err, ErrExists) {
				t.Fatalf("creating the same again: %v", err)
			}
		}
	},
	"puts beside deletes in one folder": func(t *testing.T, s Store) {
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
	"keys stay inside": func(t *testing.T, s Store) {
		for _, key := range []string{"../x", "a/../../x", "/x", "a//b", "./a", "a\x00b", "a\nb", strings.Repeat("a/", 600) + "a"} {
			for _, err := range everyCall(t.Context(), s, key) {
				wantFailure(t, err, "not a name inside the store")
			}
		}
	},
	"an ended context": func(t *testing.T, s Store) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for i, err := range everyCall(ctx, s, "a") {
			if !errors.Is(err, context.Canceled) {
				t.Errorf("call %d: %v", i, err)
			}
		}
		wantKeys(t, s, "")
	},
}
