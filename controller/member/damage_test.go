package member

import (
	"errors"
	"testing"
	"time"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
)

func TestOnlyAFailureAfterAPassedTrialBlamesTheData(t *testing.T) {
	crash, late := failure{}, failure{circumstances: circumstances{late: true}}
	hung := func(index uint64) failure { return failure{hang: unannounced, index: index} }
	for name, c := range map[string]struct {
		failures []failure
		trial    error
		damaged  bool
	}{
		"three crashes":                   {[]failure{crash, crash, crash}, nil, true},
		"three crashes after serving":     {[]failure{late, late, late}, nil, true},
		"two peers contradict it":         {[]failure{{outvoted: true}}, nil, true},
		"a cause that went away":          {[]failure{crash, crash}, nil, false},
		"an empty directory fails too":    {[]failure{crash, crash, crash, crash}, errors.New("a setting"), false},
		"a cause outside comes to light":  {[]failure{crash, crash, crash, {explained: true}}, nil, false},
		"it served in between":            {[]failure{crash, crash, crash, late}, nil, false},
		"two hangs at the start":          {[]failure{{hang: unopened}, {hang: unopened}}, nil, true},
		"it hangs while entries arrive":   {[]failure{hung(5), hung(8)}, nil, true},
		"it hangs, and no leader is near": {[]failure{hung(5), hung(5), hung(5)}, nil, false},
	} {
		var q inquiry
		now := time.Now()
		for _, f := range c.failures {
			now = now.Add(time.Second)
			f.time = now
			q = q.after(f)
			if q.wantsTrial(now) {
				q.tried, q.trial = now, c.trial
			}
		}
		if q.damaged != c.damaged {
			t.Errorf("%s: damaged is %t", name, q.damaged)
		}
	}
}

func TestTheMarkOfDamageEndsWhenEtcdRuns(t *testing.T) {
	now, state := time.Now(), model.State{Membership: &model.Membership{}}
	q := inquiry{damaged: true, last: failure{lived: time.Second}}
	running := func(a attempt) process { return process{handle: new(etcd.Process), attempt: a} }
	for name, c := range map[string]struct {
		run   process
		holds bool
	}{
		"it is down":            {process{}, true},
		"it is tried again":     {running(attempt{started: now}), true},
		"it answers":            {running(attempt{started: now, answered: true}), false},
		"it waits for a quorum": {running(attempt{started: now.Add(-5 * time.Second)}), false},
	} {
		if got := q.holds(state, c.run, now); got != c.holds {
			t.Errorf("%s: the mark holds: %t", name, got)
		}
	}
}
