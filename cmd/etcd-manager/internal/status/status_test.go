package status

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"
	"unicode"

	"etcd-manager/internal/model"
	"etcd-manager/test/golden"
)

var now = time.Date(2026, 3, 1, 3, 0, 0, 0, time.UTC)

func ago(seconds int) time.Time { return now.Add(-time.Duration(seconds) * time.Second) }

func healthy() model.Status {
	version := model.Version{Major: 3, Minor: 6, Patch: 18}
	s := model.Status{
		Cluster: "main", Time: ago(12), ReportedBy: "vol-1", Verdict: model.Healthy, Summary: "3 of 3 members serve",
		Generation: "xkvWDb8PQJGO", Spec: model.Spec{MemberCount: 3, EtcdVersion: version},
		Current: model.Activity{Time: ago(7200), Step: model.StepWait, Rule: "steady", Reason: "nothing to do"},
		Recent:  []model.Activity{{Time: ago(7300), Step: "found", Rule: "create", Reason: "3 blank members, and no sign of an earlier cluster"}},
		Backup: model.BackupStatus{Newest: "2026-03-01T02:55:00Z-000009", Taken: ago(300), Size: 9 << 20,
			From: ago(7200), To: ago(15), Verified: ago(7000)},
	}
	for i := 1; i <= 3; i++ {
		s.Members = append(s.Members, model.MemberStatus{
			Name:     model.Name(fmt.Sprint("vol-", i)),
			Location: model.Location{Machine: fmt.Sprint("cp-", i), Address: netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}), Volume: fmt.Sprint("5f0", i)},
			Role:     model.RoleVoter, Answers: true, Healthy: true, Version: version, DBSize: 48 << 20, CertExpiry: now.AddDate(1, 0, 0),
		})
	}
	s.Members[0].Role = model.RoleLeader
	return s
}

func TestGolden(t *testing.T) {
	for name, change := range map[string]func(*model.Status){
		"healthy": func(*model.Status) {},
		"waiting-for-a-volume": func(s *model.Status) {
			*s = model.Status{Cluster: "main", Time: now, Verdict: model.Down, Summary: "this node has no volume yet",
				Current: model.Activity{Time: ago(95), Step: model.StepWait, Rule: "volume", Reason: "etcd-1-main is still attached to cp-old"}}
		},
		"healing": func(s *model.Status) {
			s.Verdict, s.Summary = model.Degraded, "2 of 3 members serve"
			m := &s.Members[2]
			m.Role, m.Healthy, m.Lag, m.DBSize = model.RoleLearner, false, 5120, 12<<20
			s.Current = model.Activity{Time: ago(4), Step: model.StepWait, Rule: "catch-up", Reason: "vol-3 is 5120 entries behind"}
			s.Recent = append(s.Recent,
				model.Activity{Time: ago(11), Step: "remove", Rule: "blank-disk", Reason: "vol-3 came back with a blank disk"},
				model.Activity{Time: ago(10), Step: "add-learner", Rule: "grow", Reason: "vol-3 is a spare", Error: "etcdserver: unhealthy cluster"},
				model.Activity{Time: ago(5), Step: "add-learner", Rule: "grow", Reason: "vol-3 is a spare"})
		},
		"crowded-and-slow": func(s *model.Status) {
			s.Verdict, s.Summary = model.Degraded, "live data takes 87% of the quota, above all configmaps in namespace shop"
			s.Space = model.Space{Size: 48 << 20, Live: 42 << 20, Quota: 48 << 20, Configured: 96 << 20, Growth: 2 << 20, SecondsLeft: new(int64(3 * 3600)),
				Largest: []model.Share{{Name: "configmaps", Namespace: "shop", Keys: 80, Bytes: 39 << 20}, {Name: "secrets", Keys: 1, Bytes: 900}}}
			s.Members[0].SyncSeconds, s.Members[0].PeerSeconds = 0.0021, 0.0008
			s.Members[1].SyncSeconds, s.Members[1].SlowDisk = 0.401, true
		},
		"no-quorum": func(s *model.Status) {
			s.Verdict, s.Summary = model.Down, "no quorum: 1 of 3 voters answers"
			s.Members[0].Role, s.Members[0].Healthy = model.RoleVoter, false
			s.Members[1] = model.MemberStatus{Name: "vol-2", Role: model.RoleVoter, Problem: "its volume is on no machine"}
			s.Members[2] = model.MemberStatus{Name: "vol-3", Role: model.RoleVoter}
			s.Current = model.Activity{Time: ago(240), Step: model.StepWait, Rule: "no-quorum",
				Reason: "start vol-2 or vol-3; if both are gone for good, run `etcd-manager recover --lost vol-2 --lost vol-3`"}
		},
		"restoring": func(s *model.Status) {
			s.Verdict, s.Summary, s.Paused = model.Degraded, "a restore is being prepared", true
			s.Current = model.Activity{Time: ago(20), Step: "prepare", Rule: "restore", Reason: "restoring 2026-03-01T02:55:00Z-000009: 40%"}
			s.Backup.Error, s.Warnings = "writing the change log: access denied", []string{"the store is read-only"}
		},
	} {
		s := healthy()
		change(&s)
		golden.Check(t, "testdata/"+name+".txt", Render([]Answer{NewAnswer(s, FromNode, now)}, now))
	}
}

func TestAnOldReportIsNeverHealthy(t *testing.T) {
	for seconds, want := range map[int]model.Verdict{45: model.Healthy, 600: model.Degraded, -600: model.Degraded} {
		s := healthy()
		s.Time = ago(seconds)
		answers := []Answer{NewAnswer(s, FromStore, now)}
		if got := Worst(answers); got != want {
			t.Errorf("%d s old is %s, want %s", seconds, got, want)
		}
		if seconds == 600 {
			golden.Check(t, "testdata/stale.txt", Render(answers, now))
		}
	}
}

func TestWorst(t *testing.T) {
	of := func(verdicts ...model.Verdict) (answers []Answer) {
		for _, v := range verdicts {
			answers = append(answers, Answer{Status: model.Status{Verdict: v}})
		}
		return answers
	}
	if Worst(of(model.Degraded, model.Healthy)) != model.Degraded || Worst(of(model.Down, model.Degraded)) != model.Down || Worst(of("")) != model.Down {
		t.Error("a better verdict hid a worse one")
	}
}

func TestOutsideTextHasNoControlCharacters(t *testing.T) {
	const evil = "\x1b[2J\r\n\t\u009b\xffx"
	s := healthy()
	s.Cluster, s.Summary, s.Generation, s.Warnings = evil, evil, evil, []string{evil}
	s.Members[0].Name, s.Members[0].Machine, s.Members[0].Problem = evil, evil, evil
	s.Current.Reason, s.Recent[0].Error, s.Backup.Newest = evil, evil, evil
	out := Render([]Answer{NewAnswer(s, FromStore, now)}, now)
	if strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && unicode.IsControl(r) }) || strings.Count(out, "[2J") != 9 {
		t.Errorf("%q", out)
	}
}
