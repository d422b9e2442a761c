package undelete

import (
	"testing"
	"time"

	"etcd-manager/backup/history"
	"etcd-manager/internal/kube"
)

func TestWhereTheLastDeletionBegan(t *testing.T) {
	at := func(seconds int64, e event) event {
		e.at, e.selected = history.Point{Revision: seconds, Time: time.Unix(seconds, 0)}, true
		return e
	}
	owner, dependent := event{uid: "owner"}, event{uid: "dependent", owners: []kube.Owner{{UID: "owner"}}}
	namespace, content := event{key: "ns", uid: "ns", contains: true}, event{uid: "content", within: []string{"ns"}}
	for name, c := range map[string]struct {
		events []event
		want   int
	}{
		"nothing":                       {nil, -1},
		"a pause ends it":               {[]event{at(1, event{}), at(10, event{}), at(11, event{}), at(13, event{})}, 1},
		"a slow collector":              {[]event{at(1, event{}), at(10, owner), at(40, dependent)}, 1},
		"an owner that was back":        {[]event{at(10, owner), at(20, event{uid: "owner", returned: true}), at(40, dependent)}, 2},
		"an owner's deletion long ago":  {[]event{at(10, owner), at(400, dependent)}, 1},
		"just before a namespace":       {[]event{at(9, content), at(10, namespace), at(15, content)}, 1},
		"two namespaces in one command": {[]event{at(9, event{key: "other", contains: true}), at(10, namespace), at(15, content)}, 0},
		"between two snapshots":         {[]event{at(9, event{coarse: true}), at(10, event{coarse: true}), at(10, event{coarse: true})}, 1},
	} {
		if got := lastDeletion(c.events); got != c.want {
			t.Errorf("%s: it began at event %d, want %d", name, got, c.want)
		}
	}
}

func TestOnlyItsOwnReturnMendsAnEarlierDeletion(t *testing.T) {
	for uid, want := range map[string]string{"old": "", "new": "ns"} {
		s := searcher{events: []event{
			{key: "ns", uid: "old", contains: true, selected: true},
			{key: "ns", uid: uid, returned: true},
			{key: "job", selected: true, at: history.Point{Time: time.Unix(600, 0)}},
		}}
		if got := s.earlier(2).EarlierKey; got != want {
			t.Errorf("with the %s namespace back, it names %q", uid, got)
		}
	}
}

func FuzzScript(f *testing.F) {
	f.Add([]byte(`{"format":1,"sources":[{"backup":"b"}],"groups":[{"writes":[{"key":"a\\xff"}]},{"writes":[{"key":"b","remove":true}],"after":[0]}]}`))
	f.Add([]byte(`{"format":1,"groups":[{"writes":[{"key":"a"}],"after":[3]}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := decodeScript(data)
		if err != nil {
			return
		}
		for r := (run{script: s, room: 4}); r.progress.Next < len(s.Groups); {
			next, err := r.compose(r.batchEnd(), nil)
			if err != nil || next.progress.Next <= r.progress.Next {
				t.Fatalf("it does not get past group %d: %v", r.progress.Next, err)
			}
			r.progress = next.progress
		}
	})
}
