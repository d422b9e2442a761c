package restore_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup"
	"etcd-manager/backup/keeper"
	"etcd-manager/backup/restore"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	. "etcd-manager/test/backuptest"
)

func TestRecoveryAddsWhatOnlyTheStoreHolds(t *testing.T) {
	t.Parallel()
	live, s := Start(t, etcd.BuiltIn()), NewStore(t)
	Must(keeper.New(s.Repo(), Options(t)).Snapshot(t.Context(), live.Duty()))
	live.Fill("/shared/", 10, 10)
	survivor := CopyOf(t, live)
	k, stop := Keep(t, s.Repo(), Options(t), live.Duty())
	end := live.Fill("/further/", 30, 10)
	AwaitLog(t, s.Repo(), end)
	stop()
	want, logOnly := live.Dump(), CopyDir(t, s.Dir)
	Must(k.Snapshot(t.Context(), live.Duty()))
	uncompacted, whole := CopyDir(t, s.Dir), CopyOf(t, live)

	recovers := func(t *testing.T, dataDir, storeDir string) {
		t.Helper()
		w := Workspace(t, live.Binary)
		snapshot, err := restore.PrepareRecovery(t.Context(), StoreAt(storeDir).Repo(), dataDir, "first", w)
		if err != nil || snapshot.HighestRevision != end {
			t.Fatalf("got %+v and %v", snapshot, err)
		}
		SameKeys(t, Found(t, w, snapshot).Dump(), want)
	}
	mustChoose := func(t *testing.T, r *backup.Repository, dataDir, cause string) {
		t.Helper()
		_, err := restore.PrepareRecovery(t.Context(), r, dataDir, "first", Workspace(t, live.Binary))
		WantRefusal(t, err, cause)
		WantRefusal(t, err, fmt.Sprint("the store, at revision ", end))
		if !errors.Is(err, restore.ErrMustChoose) {
			t.Errorf("%v leaves no choice", err)
		}
	}
	withoutLog := func(dir string) string {
		Check(os.RemoveAll(filepath.Join(dir, "changelog")))
		return dir
	}
	t.Run("from the log", func(t *testing.T) { recovers(t, survivor, logOnly) })
	t.Run("over an entry that was never committed", func(t *testing.T) {
		overruled := CopyDir(t, survivor)
		logUncommitted(overruled, "/never")
		recovers(t, overruled, logOnly)
	})
	t.Run("from a later snapshot that holds the survivor's state", func(t *testing.T) { recovers(t, survivor, withoutLog(uncompacted)) })
	t.Run("nothing further", func(t *testing.T) { recovers(t, whole, logOnly) })
	t.Run("by the fingerprint alone", func(t *testing.T) {
		keyless := Must(backup.Open(NewStore(t), backup.Encryption{Recipients: []string{Must(age.GenerateX25519Identity()).Recipient().String()}}))
		opts := Options(t)
		opts.Secret = []byte("secret")
		lives := func(value string, logged bool) string {
			s := StartOn(t, live.Binary, CopyDir(t, survivor))
			s.CompactTo(5)
			stop := func() {}
			if logged {
				_, stop = Keep(t, keyless, opts, s.Duty())
				AwaitLatest(t, keyless, s.Set("/anchor", "x"))
			} else {
				s.Set("/anchor", "x")
			}
			Must(s.Txn(t.Context()).Then(clientv3.OpPut("/k", value), clientv3.OpDelete("/shared/000", clientv3.WithPrefix())).Commit())
			if last := s.Set("/last", "x"); logged {
				AwaitLatest(t, keyless, last)
			}
			stop()
			return CopyOf(t, s)
		}
		w := Workspace(t, live.Binary)
		w.Secret = opts.Secret
		Must(restore.PrepareRecovery(t.Context(), keyless, lives("one", true), "first", w))
		_, err := restore.PrepareRecovery(t.Context(), keyless, lives("two", false), "first", w)
		WantRefusal(t, err, "forked")
	})
	t.Run("a fork", func(t *testing.T) {
		other := StartOn(t, live.Binary, CopyDir(t, survivor))
		other.Set("/other", "x")
		mustChoose(t, StoreAt(logOnly).Repo(), CopyOf(t, other), "forked")
		other.Fill("/other/", 50, 1)
		mustChoose(t, StoreAt(logOnly).Repo(), CopyOf(t, other), "forked")
	})
	t.Run("a later snapshot that shows nothing, or has no key", func(t *testing.T) {
		ahead := Restore(t, s.Repo(), backup.Request{Name: model.LatestBackup}, live.Binary)
		end = ahead.Set("/k", "v")
		Must(ahead.Compact(t.Context(), end, clientv3.WithCompactPhysical()))
		for cause, e := range map[string]backup.Encryption{"gap": {}, "--backup-identity-file": {Recipients: []string{Must(age.GenerateX25519Identity()).Recipient().String()}}} {
			r := Must(backup.Open(NewStore(t), e))
			Must(keeper.New(r, Options(t)).Snapshot(t.Context(), ahead.Duty()))
			mustChoose(t, r, survivor, cause)
		}
	})
	t.Run("an outage", func(t *testing.T) {
		away := StoreAt(logOnly)
		away.Down.Store(true)
		if _, err := restore.PrepareRecovery(t.Context(), away.Repo(), survivor, "first", Workspace(t, live.Binary)); !errors.Is(err, ErrDown) || backup.IsRefusal(err) {
			t.Errorf("got %v", err)
		}
	})
	t.Run("a damaged survivor", func(t *testing.T) {
		damaged := CopyDir(t, survivor)
		db := filepath.Join(damaged, "member", "snap", "db")
		data := Must(os.ReadFile(db))
		clear(data[2*os.Getpagesize():])
		Check(os.WriteFile(db, data, 0o600))
		if _, err := restore.PrepareRecovery(t.Context(), s.Repo(), damaged, "first", Workspace(t, live.Binary)); !backup.IsRefusal(err) || errors.Is(err, restore.ErrMustChoose) {
			t.Errorf("got %v", err)
		}
	})
}
