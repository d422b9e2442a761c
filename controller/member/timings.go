package member

import (
	"context"
	"time"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
)

// A reading costs etcd and the manager some milliseconds, so an idle member takes few.
const (
	busyReadings = 2*housekeepingInterval - 500*time.Millisecond
	idleReadings = 5 * time.Minute
	// etcd first times its peers 5 s after it has met them.
	earlyReadings, earlyPhase = 8 * time.Second, 20 * time.Second
	readingLimit              = 5 * time.Second
)

// timings follow one etcd process.
type timings struct {
	// committed is the Raft index at the last probe, and readAt that at the last reading.
	committed, readAt uint64
	read              time.Time
	reading           bool
	totals            etcd.Timings
	syncs             model.SyncHistory
	peer              time.Duration
}

func (t timings) latency(now time.Time) model.Latency {
	l := t.syncs.Latency(now)
	l.Peer = t.peer
	return l
}

func (p process) readingDue(peers bool) bool {
	t, pause := p.timings, idleReadings
	switch {
	case p.handle == nil || !p.answered || t.reading:
		return false
	case t.committed != t.readAt || p.silent: // A very slow disk fails the probes.
		pause = busyReadings
	case peers && t.peer == 0 && time.Since(p.started) < earlyPhase:
		pause = earlyReadings
	}
	return time.Since(t.read) >= pause
}

// readTimings takes a reading of etcd's own measures, if one is due.
func (m *Member) readTimings() {
	m.mu.Lock()
	defer m.mu.Unlock()
	run := m.run
	if !run.readingDue(len(m.members) > 1) {
		return
	}
	t := &m.run.timings
	t.read, t.readAt = time.Now(), t.committed
	t.reading = m.spawn(func() {
		ctx, cancel := context.WithTimeout(m.life, readingLimit)
		defer cancel()
		totals, err := run.config.ReadTimings(ctx, m.clientTLS)
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.run.handle != run.handle {
			return
		}
		t.reading = false
		if err != nil {
			m.log().V(2).Info("Cannot time etcd's disk", "err", err)
			return
		}
		t.note(totals, m.members)
	}) == nil
}

func (t *timings) note(totals etcd.Timings, members []model.EtcdMember) {
	if mean, ok := totals.Sync.MeanSince(t.totals.Sync); ok {
		t.syncs = t.syncs.With(time.Now(), mean)
	}
	// etcd times each peer at its own moment, so the figure is renewed once all have been timed.
	var farthest time.Duration
	timed := 0
	for _, member := range members {
		if mean, ok := totals.Peers[member.ID].MeanSince(t.totals.Peers[member.ID]); ok {
			farthest, timed = max(farthest, mean), timed+1
		}
	}
	t.totals.Sync = totals.Sync
	if timed >= len(members)-1 {
		t.peer, t.totals.Peers = farthest, totals.Peers
	}
}

// NoteYield records that the member has given up leadership for its slow disk.
func (m *Member) NoteYield() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.yielded = time.Now()
}
