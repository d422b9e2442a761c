package storetest

import (
	"context"
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/test/need"
)

// RunVersioned holds a store.Versioner to its contract. The store is empty, and its bucket keeps versions.
func RunVersioned(t *testing.T, s store.Store) {
	v := s.(store.Versioner)
	Put(t, s, "a/é +%", "first")
	Put(t, s, "a/é +%", "second")
	Put(t, s, "a/gone", "deleted")
	Put(t, s, "b", "other")
	need.NoError(t, s.Delete(t.Context(), "a/gone"))
	WantKeys(t, s, "a/", "a/é +%")
	all := wantVersions(t, v, "a/", "a/gone=deleted", "a/é +%=first", "a/é +%=second (current)")

	// A deletion shows either as a current marker or as the end of the last content.
	if marked := all[1].Marker && all[1].Current && all[1].Key == "a/gone"; !marked && all[0].Ended.IsZero() {
		t.Fatalf("nothing says when a/gone was deleted: %+v", all)
	}
	need.NoError(t, s.Create(t.Context(), "a/gone", []byte("again")))
	all = wantVersions(t, v, "a/", "a/gone=deleted", "a/gone=again (current)", "a/é +%=first", "a/é +%=second (current)")

	for _, old := range slices.DeleteFunc(all, func(v store.Version) bool { return v.Current }) {
		for range 2 {
			need.NoError(t, v.DeleteVersion(t.Context(), old.Key, old.ID))
		}
		if _, err := v.GetVersion(t.Context(), old.Key, old.ID); !errors.Is(err, store.ErrNotFound) {
			t.Fatalf("reading the deleted %+v: %v", old, err)
		}
	}
	wantOneVersionEach(t, s, "a/gone=again (current)", "a/é +%=second (current)", "b=other (current)")
}

// RunUnversioned holds a store.Versioner to its contract. The store is empty, and its bucket keeps no versions.
func RunUnversioned(t *testing.T, s store.Store) {
	Put(t, s, "a", "first")
	Put(t, s, "a", "second")
	Put(t, s, "gone", "deleted")
	need.NoError(t, s.Delete(t.Context(), "gone"))
	wantOneVersionEach(t, s, "a=second (current)")
}

func wantOneVersionEach(t *testing.T, s store.Store, want ...string) {
	t.Helper()
	v := s.(store.Versioner)
	all := wantVersions(t, v, "", want...)
	if len(all) != len(want) {
		t.Fatalf("markers are left: %+v", all)
	}
	// With no ID, a server would take the request for one about the current version.
	WantFailure(t, v.DeleteVersion(t.Context(), all[0].Key, ""), "version")
	for _, err := range everyVersionCall(t.Context(), v, "../x", all[0].ID) {
		WantFailure(t, err, "not a name inside the store")
	}
	wantVersions(t, v, "", want...)
}

func everyVersionCall(ctx context.Context, v store.Versioner, key, id string) []error {
	_, listErr := v.Versions(ctx, key)
	_, getErr := v.GetVersion(ctx, key, id)
	return []error{listErr, getErr, v.DeleteVersion(ctx, key, id)}
}

// wantVersions requires these contents in this order, and returns them with the markers among them.
func wantVersions(t *testing.T, v store.Versioner, prefix string, want ...string) []store.Version {
	t.Helper()
	all, err := v.Versions(t.Context(), prefix)
	need.NoError(t, err)
	var got []string
	for _, version := range all {
		if version.ID == "" || time.Since(version.Modified).Abs() > time.Hour || version.Current && !version.Ended.IsZero() {
			t.Fatalf("a version is %+v", version)
		}
		if version.Marker {
			continue
		}
		r, err := v.GetVersion(t.Context(), version.Key, version.ID)
		need.NoError(t, err)
		data, err := io.ReadAll(r)
		need.NoError(t, errors.Join(err, r.Close()))
		if version.Size != int64(len(data)) {
			t.Fatalf("%+v holds %q", version, data)
		}
		text := version.Key + "=" + string(data)
		if version.Current {
			text += " (current)"
		}
		got = append(got, text)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("Versions(%q) = %q, want %q", prefix, got, want)
	}
	return all
}
