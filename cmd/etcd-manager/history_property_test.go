package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup"
	"etcd-manager/backup/history"
	"etcd-manager/cmd/etcd-manager/internal/browse"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	bt "etcd-manager/test/backuptest"
)

// moment is what etcd itself answered at one revision.
type moment struct {
	// backup is the first of its history, which tells apart the revisions that a fork used twice.
	backup   string
	revision int64
	keys     map[string]bt.Entry
	// across says how it came from the moment before, if not by one transaction.
	across history.BreakKind
}

func (m moment) flags(side string) string {
	return fmt.Sprintf(" --%s-backup %s --%[1]s-revision %[3]d", side, m.backup, m.revision)
}

// life drives real etcds at random, while their backups are taken.
type life struct {
	*testOperator
	random  *rand.Rand
	repo    *backup.Repository
	moments []moment
}

func (l *life) op(key string, lease clientv3.LeaseID) clientv3.Op {
	switch l.random.IntN(6) {
	case 0, 1:
		return clientv3.OpDelete(key)
	case 2:
		return clientv3.OpPut(key, "", clientv3.WithLease(lease))
	}
	return clientv3.OpPut(key, strings.Repeat(fmt.Sprintln("line", l.random.IntN(3)), []int{1, 2, 900}[l.random.IntN(3)]))
}

// live records one history of a generation. Halfway, it calls midway with the backups stopped.
func (l *life) live(server *bt.Server, token model.Token, across history.BreakKind, midway func()) {
	t, ctx, keys := l.t, l.t.Context(), []string{"/a", "/a/1", "/a/2", "/b", "/c", "/d", "/e\x1b[2J"}
	duty := server.Duty()
	duty.Token = token
	known := bt.Must(l.repo.Names(ctx))
	k, stop := bt.Keep(t, l.repo, bt.Options(t), duty)
	var first string
	bt.Await(t, "the history's first snapshot", k, func(s model.BackupStatus) bool {
		first = s.Newest
		return !slices.Contains(known, first)
	})
	note := func() {
		revision := bt.Must(server.Get(ctx, "x")).Header.Revision
		if across != "" || len(l.moments) == 0 || revision != l.moments[len(l.moments)-1].revision {
			l.moments, across = append(l.moments, moment{first, revision, server.Dump(clientv3.WithRev(revision)), across}), ""
		}
		bt.AwaitLatest(t, l.repo, revision) // Else a compaction may rightly leave a gap.
	}
	note()
	lease := bt.Must(server.Grant(ctx, 9000)).ID
	for step := range 30 {
		l.random.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
		switch action := l.random.IntN(10); {
		case step == 15 && midway != nil:
			stop()
			midway()
			duty.Client, duty.Feed = server.Client, server.API.Feed
			k, stop = bt.Keep(t, l.repo, bt.Options(t), duty)
		case action < 4:
			bt.Must(server.Do(ctx, l.op(keys[0], lease)))
		case action < 7:
			bt.Must(server.Txn(ctx).Then(l.op(keys[0], lease), l.op(keys[1], lease), l.op(keys[2], lease)).Commit())
		case action == 7:
			bt.Must(server.Delete(ctx, "/a", clientv3.WithPrefix()))
		case action == 8:
			_, _ = server.Compact(ctx, l.moments[len(l.moments)-1].revision, clientv3.WithCompactPhysical()) // Twice at one revision fails.
		default:
			bt.Must(k.Snapshot(ctx, duty))
		}
		note()
	}
	stop()
}

func (l *life) decode(line string, into any) {
	l.t.Helper()
	l.must(json.Unmarshal([]byte(l.run(line+" --json", exitOK)), into))
}

func (l *life) same(what string, want, got any) {
	l.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		l.t.Fatalf("%s (-etcd +ours):\n%.3000s", what, diff)
	}
}

// differences lists, by key, what takes one state to another.
func differences(a, b moment, differ func(x, y bt.Entry) bool, each func(key string, kind history.Kind)) {
	both := maps.Clone(a.keys)
	maps.Copy(both, b.keys)
	for _, key := range slices.Sorted(maps.Keys(both)) {
		before, was := a.keys[key]
		switch after, is := b.keys[key]; {
		case !was:
			each(key, history.Created)
		case !is:
			each(key, history.Deleted)
		case differ(before, after):
			each(key, history.Changed)
		}
	}
}

func (l *life) checkShow(m moment, flags string) {
	if len(m.keys) == 0 {
		l.run("show --prefix /"+flags, exitError)
		return
	}
	var list struct{ Items []browse.Value }
	l.decode("show --prefix /"+flags, &list)
	got := map[string]bt.Entry{}
	for _, v := range list.Items {
		got[v.Key] = bt.Entry{Value: *v.Text, Created: v.CreateRevision, Modified: v.ModRevision, Version: v.Version, Lease: v.Lease}
	}
	l.same("show"+flags, m.keys, got)
}

func (l *life) checkDiff(a, b moment) {
	var want, got []string
	differences(a, b, func(x, y bt.Entry) bool { return x.Value != y.Value }, func(key string, kind history.Kind) {
		want = append(want, fmt.Sprint(key, " ", kind, " ", a.keys[key].Modified, b.keys[key].Modified))
	})
	var listed []browse.Difference
	line := "diff" + a.flags("from") + b.flags("to")
	l.decode(line, &listed)
	for _, d := range listed {
		got = append(got, fmt.Sprint(d.Key, " ", d.Change, " ", d.FromRevision, d.ToRevision))
		if before, after := a.keys[d.Key].Value, b.keys[d.Key].Value; before != "" && after != "" {
			l.same("the lines that the hunks add", strings.Count(after, "\n")-strings.Count(before, "\n"), strings.Count(d.Hunks, "\n+")-strings.Count(d.Hunks, "\n-"))
		}
	}
	l.same(line, want, got)
	var stat browse.Stat
	l.decode(line+" --stat", &stat)
	l.same(line+" --stat", len(want), stat.Created+stat.Changed+stat.Deleted)
}

func (l *life) checkHistory() {
	want, got := map[string][]string{}, map[string][]string{}
	for i, m := range l.moments[1:] {
		differences(l.moments[i], m, func(x, y bt.Entry) bool { return x != y }, func(key string, kind history.Kind) {
			want[key] = append(want[key], fmt.Sprint(kind, " from ", l.moments[i].revision, " to ", m.revision, " ", m.across))
		})
	}
	var events []browse.Event
	l.decode("history", &events)
	for i, e := range events {
		got[e.Key] = append(got[e.Key], fmt.Sprint(e.Change, " from ", e.Before.Revision, " to ", e.After.Revision, " ", e.Across))
		if i > 0 && e.Time.Before(events[i-1].Time) {
			l.t.Fatalf("%+v is listed after %+v", e, events[i-1])
		}
	}
	l.same("history", want, got)
}

func TestShowDiffAndHistoryAgreeWithEtcd(t *testing.T) {
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			server := bt.Start(t, etcd.BuiltIn())
			l := &life{testOperator: newOperator(t), random: rand.New(rand.NewPCG(seed, 14))}
			l.repo = bt.StoreAt(l.dir).Repo()
			pick := func() moment { return l.moments[l.random.IntN(len(l.moments))] }

			l.live(server, "first", "", nil)
			server.Kill()
			server = bt.Restore(t, l.repo, backup.Request{Name: model.LatestBackup, ToRevision: pick().revision}, server.Binary)
			var disk string
			l.live(server, "second", history.Restore, func() { disk = bt.CopyOf(t, server) })
			server.Kill()
			l.live(bt.StartOn(t, server.Binary, disk), "second", history.Fork, nil)

			l.checkHistory()
			l.checkShow(l.moments[len(l.moments)-1], "")
			newest := map[int64]moment{}
			for _, m := range l.moments {
				newest[m.revision] = m
			}
			for range 20 {
				m := pick()
				l.checkShow(m, m.flags("to"))
				l.checkShow(newest[m.revision], fmt.Sprint(" --to-revision ", m.revision))
				l.checkDiff(m, pick())
			}
		})
	}
}
