package plan

import (
	"testing"
	"time"

	"etcd-manager/internal/model"
)

func TestSetAsideDataIsNeverPrunedAsTheLastCopy(t *testing.T) {
	const week = 7 * 24 * time.Hour
	now := time.Now()
	for name, c := range map[string]struct {
		token                 model.Token
		age, backedUp         time.Duration
		diskLow, ailing, want bool
	}{
		"young":                                {token: "T", age: time.Hour},
		"old, and backed up since":             {token: "T", age: 2 * week, want: true},
		"old, and newer than the last backup":  {token: "old", age: 2 * week, backedUp: 3 * week},
		"a copy of the running data, no space": {token: "T", age: time.Hour, diskLow: true, want: true},
		"old, while a voter is missing":        {token: "T", age: 2 * week, ailing: true},
		"another generation's, no space":       {token: "old", age: time.Hour, diskLow: true},
	} {
		members := []model.EtcdMember{{ID: 1, Name: "a"}}
		if c.ailing {
			members = append(members, model.EtcdMember{ID: 2, Name: "b"})
		}
		o := Observation{Now: now, Policy: Policy{SetAsideRetention: week}, Self: model.Report{
			Name: "a", DiskBytes: 100 << 30, FreeBytes: 50 << 30, Backups: &model.BackupStatus{Taken: now.Add(-c.backedUp)},
			State:    model.State{Known: model.Outcome{Generation: &model.Generation{Token: "T"}}, Membership: &model.Membership{Token: "T", ID: 1}},
			Etcd:     &model.EtcdStatus{ID: 1, Leader: 1, Quorum: true, Members: members},
			Prunable: []model.SetAsideData{{Folder: "f", Token: c.token, Time: now.Add(-c.age)}},
		}}
		if c.diskLow {
			o.Self.FreeBytes = 1 << 30
		}
		if s := Next(o); (s.Action == Prune{"f"}) != c.want {
			t.Errorf("%s: the step is %+v", name, s)
		}
	}
}
