//go:build linux

package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"etcd-manager/internal/model"
	"etcd-manager/test/rig"
)

// slowDisk delays one etcd's syncs.
func (s *soak) slowDisk(at target) func() {
	pid := at.node.EtcdPID(at.Cluster)
	if s.missed = pid == 0; s.missed {
		return nil
	}
	s.slowed[at.node.Daemon(at.Cluster)] = true
	return rig.SlowSyncs(s.T, pid, []time.Duration{60, 200, 400}[at.variant(3)]*time.Millisecond)
}

// changeQuota goes back and forth between two small quotas, each by a restart of every member.
func (s *soak) changeQuota(at target) func() {
	if at.quota > s.smallQuota() {
		at.quota = s.smallQuota()
	} else {
		at.quota = s.smallQuota() + 4<<20
	}
	return s.configure(at, fmt.Sprint("--quota=", at.quota))
}

func (c *cluster) hasItsQuota() rig.Condition {
	return rig.That("every voter has the quota", func(now model.Status) bool {
		return c.quota == 0 || !slices.ContainsFunc(now.Members, func(m model.MemberStatus) bool { return m.Role.Votes() && m.Quota != c.quota })
	})
}

// fillDatabase overwrites one key until etcd refuses, or has taken a quota's worth. The round's
// other faults strike while the managers make room.
func (s *soak) fillDatabase(at target) func() {
	value := strings.Repeat("x", 512<<10)
	for range s.smallQuota() / int64(len(value)) {
		at.states.record()
		ctx, cancel := context.WithTimeout(s.T.Context(), 5*time.Second)
		_, err := at.load.client.Put(ctx, "/overwritten", value)
		cancel()
		if err != nil {
			s.logf("  the database takes no more: %v", err)
			break
		}
	}
	// What history is left would have the managers compact at any moment of a later round.
	at.full, s.afterRound = true, append(s.afterRound, func() {
		at.full = false
		revision := rig.Put(s.T, at.load.client, "/overwritten", "")
		s.checkLatest(at.cluster, revision)
		at.states.record()
		rig.Try(s.T, "a compaction", func(ctx context.Context) error {
			if _, err := at.load.client.Compact(ctx, revision); !errors.Is(err, rpctypes.ErrCompacted) {
				return err
			}
			return nil
		})
		at.Run("backup", "--wait") // Else each check would replay all of that.
	})
	return nil
}
