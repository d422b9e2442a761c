package daemon

import (
	"testing"
	"time"

	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/volumes"
)

func TestOnlyWholeAndCurrentRecordsClearAVolume(t *testing.T) {
	now, v := time.Now(), volumes.Volume{ID: "id", Member: "vol-id"}
	serving := func(change func(*records)) records {
		r := records{
			view:   controlfile.View{Created: true, Latest: &model.Generation{Token: "T"}},
			status: model.Status{Cluster: "etcd", Time: now, Verdict: model.Degraded, Generation: "T"},
		}
		change(&r)
		return r
	}
	lastOn := func(volume string) records {
		return serving(func(r *records) {
			r.namesPass, r.status.Roster.Voters, r.view.Latest.Founders = true, []model.Name{v.Member}, []model.Founder{{Name: v.Member}}
			r.status.Members = []model.MemberStatus{{Name: v.Member, Location: model.Location{Volume: volume}}}
		})
	}
	for name, c := range map[string]struct {
		records
		clear bool
	}{
		"an empty store":               {records{}, true},
		"a cluster that waits":         {records{status: model.Status{Verdict: model.Down}}, true},
		"a marker":                     {records{view: controlfile.View{Created: true}}, false},
		"a record":                     {records{view: controlfile.View{Latest: &model.Generation{}}}, false},
		"a backup":                     {records{backup: "b"}, false},
		"another cluster's store":      {records{view: controlfile.View{Owner: "events"}}, false},
		"a quorum without it":          {serving(func(*records) {}), true},
		"no quorum":                    {serving(func(r *records) { r.status.Verdict = model.Down }), false},
		"an old report":                {serving(func(r *records) { r.status.Time = now.Add(-time.Hour) }), false},
		"a report from the future":     {serving(func(r *records) { r.status.Time = now.Add(time.Hour) }), false},
		"an older generation's":        {serving(func(r *records) { r.status.Generation = "S" }), false},
		"a voter":                      {serving(func(r *records) { r.status.Roster.Voters = []model.Name{v.Member} }), false},
		"a learner":                    {serving(func(r *records) { r.status.Members = []model.MemberStatus{{Name: v.Member}} }), false},
		"a namesake on another volume": {lastOn("old"), true},
		"a namesake on this volume":    {lastOn(v.ID), false},
		"a namesake never seen":        {lastOn(""), false},
		"a founder":                    {serving(func(r *records) { r.view.Latest.Founders = []model.Founder{{Name: v.Member}} }), false},
	} {
		if err := c.records.clear("etcd", v, now); (err == nil) != c.clear {
			t.Errorf("%s: %v", name, err)
		}
	}
}
