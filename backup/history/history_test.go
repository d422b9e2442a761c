package history_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"etcd-manager/backup"
	"etcd-manager/backup/history"
	"etcd-manager/internal/etcd"
	. "etcd-manager/test/backuptest"
)

func TestMain(m *testing.M) { Main(m) }

func open(t *testing.T, r *backup.Repository) *history.Timeline {
	timeline := Must(history.Open(t.Context(), r, history.Options{TempDir: t.TempDir()}))
	timeline.SetMemory(2000)
	return timeline
}

func keysAt(t *testing.T, timeline *history.Timeline, p history.Point) map[string]Entry {
	all := map[string]Entry{}
	Check(timeline.Keys(t.Context(), p, history.Filter{}, func(e history.Entry) error {
		all[e.Key] = Entry{Value: string(e.Value), Created: e.CreateRevision, Modified: e.ModRevision, Version: e.Version, Lease: e.Lease}
		return nil
	}))
	return all
}

func wantChanges(t *testing.T, timeline *history.Timeline, want ...string) {
	t.Helper()
	var got []string
	span := history.Span{From: timeline.Oldest(), To: timeline.Newest(), Existing: true}
	Check(timeline.Changes(t.Context(), span, history.Filter{Match: func(key string) bool { return len(key) == 2 }}, func(c history.Change) error {
		got = append(got, strings.TrimSpace(fmt.Sprint(c.Kind, " ", c.Key, " ", c.Across)))
		return nil
	}))
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

// One encrypted store loses more and more of its log.
func TestReadsGoOnThroughSnapshotsAndNameGaps(t *testing.T) {
	ctx, live, s := t.Context(), Start(t, etcd.BuiltIn()), NewStore(t)
	r := Must(backup.Open(s, backup.Encryption{IdentityFile: IdentityFile(t, Must(age.GenerateX25519Identity()))}))
	live.Fill("/filler/", 200, 3000)
	live.Set("/a", "0")
	k, stop := Keep(t, r, Options(t), live.Duty())
	logged := func(revision int64) int64 { AwaitLog(t, r, revision); return revision }
	remove := func(key string) int64 { return Must(live.Delete(ctx, key)).Header.Revision }
	logged(live.Set("/a", "1"))
	lost := logged(live.Set("/b", "brief"))
	during := time.Now()
	logged(remove("/b"))
	live.CompactTo(logged(remove("/a")))
	Must(k.Snapshot(ctx, live.Duty()))
	afterSnapshot := logged(live.Set("/a", "2"))
	logged(live.Set("/c", ""))
	stop()
	dropSegment := func(revision int64) {
		Check(os.Remove(s.Path(s.Keys(fmt.Sprintf("changelog/first/%019d-", revision))[0])))
	}

	timeline := open(t, r)
	SameKeys(t, keysAt(t, timeline, Must(timeline.At(ctx, backup.Request{}))), live.Dump())
	wantChanges(t, timeline, "existing /a", "changed /a", "created /b", "deleted /b", "deleted /a", "created /a", "created /c")
	if p := Must(timeline.At(ctx, backup.Request{ToTime: during})); p.Revision != lost || keysAt(t, timeline, p)["/b"].Value != "brief" {
		t.Errorf("the state of a time is %v, want revision %d", p, lost)
	}
	if back := timeline.Back(timeline.Newest()); len(back) != 2 || back[0].From != back[1].To || back[1].From != timeline.Oldest() {
		t.Errorf("the way back is %v", back)
	}
	for cause, req := range map[string]backup.Request{
		"outside what is kept, which runs from revision 202": {ToRevision: 3},
		"revision 999 is outside":                            {ToRevision: 999},
		"2001-09-09T01:46:40.000Z is outside":                {ToTime: time.Unix(1e9, 0)},
		"in the future":                                      {ToTime: time.Now().Add(time.Minute)},
	} {
		_, err := timeline.At(ctx, req)
		WantRefusal(t, err, cause)
	}
	keyless := open(t, s.Repo())
	WantRefusal(t, keyless.Keys(ctx, keyless.Newest(), history.Filter{}, nil), "--backup-identity-file")

	dropSegment(lost)
	timeline = open(t, r)
	wantChanges(t, timeline, "existing /a", "changed /a", "deleted /a gap", "created /a", "created /c")
	for _, req := range []backup.Request{{ToRevision: lost}, {ToTime: during}} {
		_, err := timeline.At(ctx, req)
		WantRefusal(t, err, "the change log has a gap between revision 203")
	}

	for _, revision := range []int64{lost - 1, lost + 1, lost + 2} { // As retention does.
		dropSegment(revision)
	}
	timeline = open(t, r)
	wantChanges(t, timeline, "existing /a", "deleted /a snapshots", "created /a", "created /c")
	if p := Must(timeline.At(ctx, backup.Request{ToTime: during})); p.Revision != 202 || !strings.Contains(p.Warning, "only snapshots are kept") {
		t.Errorf("a time between snapshots is %+v", p)
	}

	Check(os.Truncate(s.Path(s.Keys(fmt.Sprintf("changelog/first/%019d-", afterSnapshot+1))[0]), 10))
	Must(r.Check(ctx, backup.CheckOptions{Parallel: 1}))
	WantRefusal(t, open(t, r).Whole(), "no snapshot follows it")

	dropSegment(afterSnapshot)
	_, err := open(t, r).At(ctx, backup.Request{})
	WantRefusal(t, err, "no snapshot follows it")

	data := s.Path(timeline.Oldest().Backup + "/etcd.backup.gz.age")
	Check(os.Truncate(data, Must(os.Stat(data)).Size()-1))
	WantRefusal(t, timeline.Keys(ctx, timeline.Oldest(), history.Filter{}, nil), "cannot be used")
}
