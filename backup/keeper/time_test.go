package keeper_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"etcd-manager/backup"
	"etcd-manager/backup/restore"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	. "etcd-manager/test/backuptest"
	"etcd-manager/test/need"
)

func TestRestoreToATime(t *testing.T) {
	t.Parallel()
	live, r := Start(t, etcd.BuiltIn()), NewStore(t).Repo()
	before := time.Now()
	opts := Options(t)
	opts.LogInterval = time.Hour // So that the times fall inside one segment.
	k, stop := Keep(t, r, opts, live.Duty())
	moments := map[int64]time.Time{}
	for range 3 {
		revision := live.Set("/k", "v")
		need.Eventually(t, Patience, "the change to be seen", func(context.Context) (err error) {
			if k.Recorded() < revision {
				err = errors.New("not yet")
			}
			return err
		})
		moments[revision] = time.Now()
	}
	stop()
	at := func(to time.Time) backup.Resolved {
		return Must(r.Resolve(t.Context(), backup.Request{Name: model.LatestBackup, ToTime: to}))
	}
	for revision, moment := range moments {
		if got := at(moment); got.Point.Revision != revision || got.Time.After(moment) {
			t.Errorf("%s resolved to %+v, want revision %d", moment, got, revision)
		}
	}
	if got := at(time.Now()); got.Revision != 4 || !strings.Contains(got.Warning, "no change is recorded after") {
		t.Errorf("a time after the last change resolved to %+v", got)
	}

	// Changes that nobody watched are dated when they are found.
	live.Set("/k", "unwatched")
	unwatched := time.Now()
	last := live.Set("/k", "too late")
	Keep(t, r, Options(t), live.Duty())
	AwaitLog(t, r, last)
	if got := at(unwatched); got.Revision != 4 || !strings.Contains(got.Warning, "recorded late") {
		t.Errorf("a time with no log resolved to %+v", got)
	}
	for _, outside := range []time.Time{before, time.Now().Add(time.Minute)} {
		_, err := r.Resolve(t.Context(), backup.Request{Name: model.LatestBackup, ToTime: outside})
		WantRefusal(t, err, "outside the span")
	}
}

func TestWhoeverHasTheKeyResolvesATime(t *testing.T) {
	t.Parallel()
	live, s, key := Start(t, etcd.BuiltIn()), NewStore(t), Must(age.GenerateHybridIdentity())
	daemon, opts := Must(backup.Open(s, backup.Encryption{IdentityFile: IdentityFile(t, key)})), Options(t)
	opts.LogInterval = time.Hour // So that the time falls inside one segment.
	k, stop := Keep(t, daemon, opts, live.Duty())
	seen := func(revision int64) time.Time {
		Await(t, "the change to be seen", k, func(model.BackupStatus) bool { return k.Recorded() == revision })
		return time.Now()
	}
	moment, want := seen(live.Fill("/before/", 15, 1)), live.Dump()
	seen(live.Fill("/after/", 5, 1))
	stop()

	point, w := Must(s.Repo().Resolve(t.Context(), backup.Request{Name: model.LatestBackup, ToTime: moment})).Point, Workspace(t, live.Binary)
	SameKeys(t, Found(t, w, Must(restore.Prepare(t.Context(), daemon, point, w))).Dump(), want)
	_, err := restore.Verify(t.Context(), s.Repo(), point, w)
	WantRefusal(t, err, "--backup-identity-file")
	WantRefusal(t, restore.Export(t.Context(), s.Repo(), point, io.Discard, w), "--backup-identity-file")
}
