package catalog

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

func listing(keys []string) (objects []store.Object) {
	slices.Sort(keys)
	for _, key := range keys {
		objects = append(objects, store.Object{Key: key, Size: 1})
	}
	return objects
}

// TestRetention reads lines of "snapshot AGE [TOKEN REVISION]" and "segment AGE
// TOKEN FIRST LAST". Regenerate the verdicts with -rewrite.
func TestRetention(t *testing.T) {
	now := time.Date(2026, 6, 10, 12, 30, 0, 0, time.UTC)
	datadriven.RunTest(t, filepath.Join("testdata", "retention.txt"), func(t *testing.T, d *datadriven.TestData) string {
		duration := func(text string) time.Duration {
			span, err := time.ParseDuration(text)
			if err != nil {
				t.Fatal(err)
			}
			return span
		}
		arg := func(key, value string) string {
			if d.HasArg(key) {
				d.ScanArgs(t, key, &value)
			}
			return value
		}
		policy := Policy{
			Hourly: duration(arg("hourly", "168h")), Daily: duration(arg("daily", "17520h")), Log: duration(arg("log", "24h")),
			Current: model.Token(arg("current", "a")), Verified: NewName(now.Add(-duration(arg("verified", "-1h")))),
		}
		var snapshots, log, ids []string
		lines := strings.Split(d.Input, "\n")
		for _, line := range lines {
			f := append(strings.Fields(line), "", "")
			at := now.Add(-duration(f[1]))
			if f[0] == "segment" {
				s := Segment{Token: model.Token(f[2]), First: number(f[3]), Last: number(f[4]), FirstTime: at, LastTime: at}
				log, ids = append(log, s.Key()), append(ids, s.Key())
				continue
			}
			s := Snapshot{Name: NewName(at), Time: at, Token: model.Token(f[2]), Revision: number(f[3])}
			snapshots, ids = append(snapshots, s.DataKey(), s.MetaKey(), s.FactsKey()), append(ids, s.Name)
		}
		c := New(listing(snapshots), listing(log))
		plan := c.Retain(policy, now)
		if again := c.Without(plan).Retain(policy, now); len(again.Snapshots)+len(again.Segments) > 0 {
			t.Errorf("pruning again removes %+v", again)
		}
		var out strings.Builder
		for i, id := range ids {
			verdict := strings.TrimSuffix("keep: "+string(plan.Keep[id]), ": ")
			if slices.ContainsFunc(plan.Snapshots, func(s Snapshot) bool { return s.Name == id }) ||
				slices.ContainsFunc(plan.Segments, func(s Segment) bool { return s.Key() == id }) {
				verdict = "remove"
			}
			fmt.Fprintf(&out, "%-24s%s\n", lines[i], verdict)
		}
		return out.String()
	})
}

func TestCoverWithTwoWriters(t *testing.T) {
	var keys []string
	for _, span := range [][2]int64{{2, 10}, {2, 4}, {5, 7}, {8, 15}, {11, 12}, {16, 16}, {18, 20}} {
		keys = append(keys, Segment{Token: "a", First: span[0], Last: span[1], FirstTime: time.Unix(1, 0), LastTime: time.Unix(1, 0)}.Key())
	}
	c := New(nil, listing(keys))
	for _, want := range []struct {
		token       model.Token
		after, upTo int64
		cover       string
	}{
		{"a", 1, 16, "2-4 2-10 8-15 16-16 true"},
		{"a", 10, 11, "8-15 true"},
		{"a", 15, 18, "16-16 false"},
		{"a", 17, 20, "18-20 true"},
		{"a", 30, 30, "true"},
		{"b", 1, 2, "false"},
	} {
		segments, whole := c.Cover(want.token, want.after, want.upTo)
		got := ""
		for _, s := range segments {
			got += fmt.Sprintf("%d-%d ", s.First, s.Last)
		}
		got += fmt.Sprint(whole)
		if got != want.cover {
			t.Errorf("got %s, want %+v", got, want)
		}
	}
}

func TestLatestBesideKops(t *testing.T) {
	at := func(minute int) time.Time { return time.Date(2026, 6, 10, 12, minute, 0, 0, time.UTC) }
	own := Snapshot{Name: NewName(at(0)), Time: at(0), Token: "a", Revision: 5}
	theirs := Snapshot{Name: NewName(at(10))}
	snapshots := listing([]string{own.DataKey(), own.MetaKey(), own.FactsKey(), theirs.DataKey(), theirs.MetaKey()})
	for logEnd, want := range map[int]string{9: theirs.Name, 11: own.Name} {
		log := listing([]string{Segment{Token: "a", First: 6, Last: 9, FirstTime: at(1), LastTime: at(logEnd)}.Key()})
		if got, _ := New(snapshots, log).Latest(); got.Name != want {
			t.Errorf("with a log to minute %d the latest is %s, want %s", logEnd, got.Name, want)
		}
	}
}

func FuzzName(f *testing.F) {
	for _, seed := range []string{"2026-12-25T09:37:32Z-000002", "../6-12-25T09:37:32Z-000002", "2026-12-25T09:37:32Z-0/../2", "latest"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if at, ok := ParseName(name); ok && (strings.ContainsAny(name, `/\.`) || NewName(at)[:21] != name[:21]) {
			t.Errorf("%q is taken for a backup of %s", name, at)
		}
	})
}

// FuzzKeys checks that no stray key makes retention delete another.
func FuzzKeys(f *testing.F) {
	s := Snapshot{Name: "2026-12-25T09:37:32Z-000002", Token: "a_b-c", Revision: 7, Time: time.Unix(1, 2), Version: model.Version{Major: 3, Minor: 6}}
	f.Add(s.FactsKey(), s.DataKey())
	f.Add(s.PendingKey(), Segment{Token: "a", First: 2, Last: 3, FirstTime: s.Time, LastTime: s.Time, Encrypted: true}.Key())
	f.Fuzz(func(t *testing.T, a, b string) {
		objects := listing([]string{a, b})
		c := New(objects, objects)
		var doomed []string
		for _, l := range c.Leftovers {
			doomed = append(doomed, l.Keys...)
		}
		for _, s := range c.Retain(Policy{}, time.Unix(1<<40, 0)).Segments {
			doomed = append(doomed, s.Key())
		}
		for _, key := range doomed {
			if key != a && key != b {
				t.Errorf("%q would be deleted", key)
			}
		}
	})
}
