package backup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/etcd"
)

// copyOf stops a server, copies its data, and starts it again.
func copyOf(t *testing.T, s *server) (dataDir string) {
	t.Helper()
	_ = s.api.Close()
	s.process.Stop(t.Context())
	dataDir = filepath.Join(t.TempDir(), "data")
	check(os.CopyFS(dataDir, os.DirFS(s.dataDir)))
	*s = *startOn(t, s.binary, s.dataDir)
	return dataDir
}

func copyDir(t *testing.T, dir string) string {
	copied := filepath.Join(t.TempDir(), "copy")
	check(os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

func TestRecoveryAddsWhatOnlyTheStoreHolds(t *testing.T) {
	t.Parallel()
	live, s := start(t, etcd.BuiltIn()), newStore(t)
	must(NewKeeper(s.repo(), options(t)).Snapshot(t.Context(), live.duty()))
	live.fill("/shared/", 10, 10)
	survivor := copyOf(t, live)
	k, stop := keep(t, s.repo(), options(t), live.duty())
	end := live.fill("/further/", 30, 10)
	awaitLog(t, s.repo(), end)
	stop()
	want, logOnly := live.dump(), copyDir(t, s.dir)
	must(k.Snapshot(t.Context(), live.duty()))
	uncompacted, whole := copyDir(t, s.dir), copyOf(t, live)

	recovers := func(t *testing.T, dataDir, storeDir string) {
		t.Helper()
		w := workspace(t, live.binary)
		snapshot, err := storeAt(storeDir).repo().PrepareRecovery(t.Context(), dataDir, "first", w)
		if err != nil || snapshot.HighestRevision != end {
			t.Fatalf("got %+v and %v", snapshot, err)
		}
		sameKeys(t, found(t, w, snapshot).dump(), want)
	}
	mustChoose := func(t *testing.T, r *Repository, dataDir, cause string) {
		t.Helper()
		_, err := r.PrepareRecovery(t.Context(), dataDir, "first", workspace(t, live.binary))
		wantRefusal(t, err, cause)
		if wantRefusal(t, err, fmt.Sprint("the store, at revision ", end)); !errors.Is(err, ErrMustChoose) {
			t.Errorf("%v leaves no choice", err)
		}
	}
	withoutLog := func(dir string) string {
		check(os.RemoveAll(filepath.Join(dir, "changelog")))
		return dir
	}
	t.Run("from the log", func(t *testing.T) { recovers(t, survivor, logOnly) })
	t.Run("over an entry that was never committed", func(t *testing.T) {
		overruled := copyDir(t, survivor)
		logUncommitted(overruled, "/never")
		recovers(t, overruled, logOnly)
	})
	t.Run("from a later snapshot that holds the survivor's state", func(t *testing.T) { recovers(t, survivor, withoutLog(uncompacted)) })
	t.Run("nothing further", func(t *testing.T) { recovers(t, whole, logOnly) })
	t.Run("by the fingerprint alone", func(t *testing.T) {
		keyless := must(Open(newStore(t), Encryption{Recipients: []string{must(age.GenerateX25519Identity()).Recipient().String()}}))
		opts := options(t)
		opts.Secret = []byte("secret")
		lives := func(value string, logged bool) string {
			s := startOn(t, live.binary, copyDir(t, survivor))
			s.compact(5)
			stop := func() {}
			if logged {
				_, stop = keep(t, keyless, opts, s.duty())
				awaitLatest(t, keyless, s.put("/anchor", "x"))
			} else {
				s.put("/anchor", "x")
			}
			must(s.Txn(t.Context()).Then(clientv3.OpPut("/k", value), clientv3.OpDelete("/shared/000", clientv3.WithPrefix())).Commit())
			if last := s.put("/last", "x"); logged {
				awaitLatest(t, keyless, last)
			}
			stop()
			return copyOf(t, s)
		}
		must(keyless.PrepareRecovery(t.Context(), lives("one", true), "first", workspace(t, live.binary)))
		_, err := keyless.PrepareRecovery(t.Context(), lives("two", false), "first", workspace(t, live.binary))
		wantRefusal(t, err, "forked")
	})
	t.Run("a fork", func(t *testing.T) {
		other := startOn(t, live.binary, copyDir(t, survivor))
		other.put("/other", "x")
		mustChoose(t, storeAt(logOnly).repo(), copyOf(t, other), "forked")
		other.fill("/other/", 50, 1)
		mustChoose(t, storeAt(logOnly).repo(), copyOf(t, other), "forked")
	})
	t.Run("a later snapshot that shows nothing, or has no key", func(t *testing.T) {
		ahead := restore(t, s.repo(), Request{Name: Latest}, live.binary)
		end = ahead.put("/k", "v")
		must(ahead.Compact(t.Context(), end, clientv3.WithCompactPhysical()))
		for cause, e := range map[string]Encryption{"gap": {}, "--backup-identity-file": {Recipients: []string{must(age.GenerateX25519Identity()).Recipient().String()}}} {
			r := must(Open(newStore(t), e))
			must(NewKeeper(r, options(t)).Snapshot(t.Context(), ahead.duty()))
			mustChoose(t, r, survivor, cause)
		}
	})
	t.Run("an outage", func(t *testing.T) {
		away := storeAt(logOnly)
		away.down.Store(true)
		if _, err := away.repo().PrepareRecovery(t.Context(), survivor, "first", workspace(t, live.binary)); !errors.Is(err, errDown) || IsRefusal(err) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("a damaged survivor", func(t *testing.T) {
		damaged := copyDir(t, survivor)
		db := filepath.Join(damaged, "member", "snap", "db")
		data := must(os.ReadFile(db))
		clear(data[2*os.Getpagesize():])
		check(os.WriteFile(db, data, 0o600))
		if _, err := s.repo().PrepareRecovery(t.Context(), damaged, "first", workspace(t, live.binary)); !IsRefusal(err) || errors.Is(err, ErrMustChoose) {
			t.Errorf("got %v", err)
		}
	})
}
