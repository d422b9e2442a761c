package plan_test

import (
	"cmp"
	"slices"
	"time"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

// The model of a database's size, and of a disk's speed.

func (n *node) quota() int64 {
	if n.etcd != nil {
		return n.etcd.quota
	}
	return cmp.Or(n.state.Quota, simQuota)
}

// fill is one write, or under the alarm one deletion. Neither is made without a leader.
func (w *world) fill(inUse, live int64) {
	g, leader := w.newest, w.leader()
	if leader == nil {
		return
	}
	w.commit(leader, func(e *entry) { e.revision++ })
	g.inUse, g.live, g.filled = max(g.inUse, inUse), live, g.committed.revision
}

func (w *world) backupStatus(n *node) *model.BackupStatus {
	if !n.duties.KeepsBackingUp || n.disk.data == nil {
		return nil
	}
	b := &model.BackupStatus{LogFailing: w.store.down}
	if last := w.store.log[n.disk.data.Token]; last != nil {
		b.Logged = last.revision
	}
	return b
}

// compact follows the design's one rule: history that the store lacks goes only while
// the store is down and writes have stopped.
func (w *world) compact(n *node, a plan.Compact) {
	d := n.disk.data
	stored := w.store.log[d.Token] != nil && w.store.log[d.Token].revision >= a.Revision
	excused := slices.Contains(d.alarms, model.AlarmNoSpace) && (w.store.down || w.now.Sub(w.store.failed) <= 2*storePoll)
	if !stored && !excused && n.since == w.upsets {
		w.violate("history", "%s compacts to revision %d, which the store lacks", n.name, a.Revision)
	}
	n.compaction = model.Compaction{Job: model.Job{ID: a.Job}, Revision: a.Revision}
}

// workDatabase ends a compaction, and times the disk with some noise.
func (w *world) workDatabase(n *node) {
	if c, d := &n.compaction, n.disk.data; c.Running() && d != nil {
		if c.Revision >= d.filled {
			d.inUse = d.live
		}
		d.compacted = max(d.compacted, c.Revision)
		c.Job, c.Live = c.End(w.now, nil), d.inUse
	}
	if n.sync >= 25*time.Millisecond {
		n.slowed = w.now
	}
	if p := n.etcd; p != nil && w.now.Unix()%4 == 0 {
		noise := (w.now.Unix()/4*int64(n.address+2) + int64(n.address)) % 7
		p.syncs = p.syncs.With(w.now, n.sync/2+n.sync*time.Duration(noise)/5)
	}
}

// checkYield follows a leader that leaves its disk.
func (w *world) checkYield(from, to *node) {
	if w.now.Sub(from.slowed) > 2*time.Minute {
		w.violate("slow disk", "%s gives up leadership, although its disk is fast", from.name)
	}
	if to != nil && to.manager != nil && w.now.Sub(to.yielded) < 10*time.Minute && from.since == w.upsets {
		w.violate("slow disk", "%s hands leadership back to %s", from.name, to.name)
	}
	if to != nil && w.follows(to, from) {
		from.yielded = w.now
	}
}

// doDuties stores the log for a compaction that waits, and takes an inventory.
func (w *world) doDuties(n *node) {
	d := n.disk.data
	if d == nil {
		return
	}
	if n.duties.HurriesLog && n.duties.BacksUp && !w.store.down {
		w.backUp(n, d.committed)
	}
	if n.duties.TakesInventory {
		n.inventory = &model.Inventory{Bytes: d.live, Revision: d.last.revision, Began: w.now, Ended: w.now, Largest: []model.Share{{Name: "secrets"}}}
	}
}
