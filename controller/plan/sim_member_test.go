package plan_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

// apply changes the member's state durably, and its data and etcd with it.
func (w *world) apply(n *node, s plan.Step) error {
	next, err := s.Apply(n.state, model.DiskID(w.fresh("disk")))
	if err != nil {
		return err
	}
	if next.Known.After(n.state.Known) {
		n.stage = model.Job{}
	}
	if s.Kind() == model.StepInstall {
		n.unborn = n.disk.clone()
		if w.serial%2 == 0 && n.disk.data == nil {
			n.unborn = &disk{state: model.State{Disk: n.state.Disk}}
		}
	}
	if s.Kind() == model.StepCondemn && n.damaged {
		w.checkCondemned(n)
	}
	n.state = next
	if s.Kind() == model.StepInstall || s.Kind() == model.StepRetire {
		n.etcd, n.disk.aside, n.disk.data, n.damaged = nil, n.disk.aside || n.disk.data != nil, nil, false
		n.compaction, n.inventory = model.Compaction{}, nil
	}
	if s.Kind() == model.StepInstall {
		w.checkFounding(next.Known.Generation)
		if next.Membership.Started {
			n.disk.data = w.founderData(n)
		}
	}
	n.save()
	if !w.shouldRun(n) {
		n.etcd = nil
	}
	return nil
}

func (w *world) shouldRun(n *node) bool {
	if w.bug.runs != nil {
		return w.bug.runs(w, n)
	}
	return n.state.Runs()
}

// work moves on what runs beside n's loop.
func (w *world) work(n *node) {
	if n.manager == nil {
		return
	}
	w.supervise(n)
	w.workDatabase(n)
	if n.outage != nil {
		w.workOutage(n)
	}
	if n.backup.Running() {
		switch {
		case w.store.down:
			n.backup = n.backup.End(w.now, errStoreDown)
		case !n.awake():
			n.backup = n.backup.End(w.now, errors.New("etcd does not answer"))
		default:
			n.backup = n.backup.End(w.now, nil)
			n.backup.Backup = w.backUp(n, n.disk.data.last)
		}
	}
	if offered := n.stage.Unproven; offered != nil {
		w.snapshots[offered.SHA256].unproven = false
		n.stage = n.stage.End(w.now, nil)
		n.stage.Snapshot = offered
	}
	if n.stage.Running() {
		s := w.makeSnapshot(n)
		if s == nil {
			n.stage = n.stage.End(w.now, errors.New(n.stage.Error))
			return
		}
		n.disk.staged = append(n.disk.staged, s)
		if n.staging.Source.Restore.Backup != "" {
			s.unproven, n.stage.Unproven = true, &s.Snapshot
			return
		}
		n.stage = n.stage.End(w.now, nil)
		n.stage.Snapshot = &s.Snapshot
	}
}

func (w *world) makeSnapshot(n *node) *snapshot {
	var last *entry
	switch from := n.staging.Source; {
	case from.Peer != "":
		s := w.snapshots[from.Snapshot.SHA256]
		if peer := w.node(from.Peer); w.calls(n, peer) && slices.Contains(peer.disk.staged, s) {
			return s
		}
		n.stage.Error = "the peer did not send it"
	case from.Restore.Backup != "":
		if from.Restore.Backup == "latest" {
			from.Restore.Backup = w.store.resolveLatest()
		}
		if i := slices.IndexFunc(w.store.backups, func(b simBackup) bool { return b.name == from.Restore.Backup }); w.store.down || w.store.backupsDenied {
			n.stage.Error = errStoreDown.Error()
		} else if i < 0 {
			n.stage.Error, n.stage.Refused = "there is no such backup", true
		} else {
			last = w.store.backups[i].last
		}
	case !n.state.Held():
		n.stage.Error = "etcd is not held"
	case n.disk.data == nil || n.disk.data.corrupt:
		n.stage.Error, n.stage.Refused = "its data cannot be read", true
	default:
		last = w.weigh(n, from.WithStore && !n.older)
	}
	if last == nil {
		return nil
	}
	s := &snapshot{last: last, Snapshot: model.Snapshot{
		SHA256: fmt.Sprint("snapshot-", len(w.snapshots)+1), Revision: last.revision, HighestRevision: last.revision, Time: w.now, EtcdVersion: n.staging.Version,
	}}
	w.snapshots[s.SHA256] = s
	return s
}

// weigh is a survivor's last entry, or the store's if that follows from it.
func (w *world) weigh(n *node, withStore bool) *entry {
	own, stored := n.disk.data.last, w.store.log[n.disk.data.Token]
	switch {
	case !withStore:
	case w.store.down || w.store.backupsDenied:
		n.stage.Error = errStoreDown.Error()
		return nil
	case stored == nil || own.holds(stored.lastWrite()):
	case stored.holds(own.lastWrite()):
		return stored
	default:
		n.stage.Error, n.stage.Refused, n.stage.MustChoose = "its history and the store's have forked", true, true
		return nil
	}
	return own
}

func (w *world) backUp(n *node, last *entry) string {
	if w.store.owner != "" && w.store.owner != w.policy.Cluster {
		w.violate("rule 5", "%s backs up into the store of %s", n.name, w.store.owner)
	}
	return w.store.backUp(n.disk.data.Token, last)
}

func (w *world) workOutage(n *node) {
	o := n.outage
	s := o.step
	if o.begun {
		n.outage = nil
		if s.Kind() == model.StepRestart {
			w.supervise(n)
			w.answer(o.message, nil)
		} else if n.defrag.Ended = w.now; n.etcd != nil {
			n.etcd.paused, n.disk.data.size = false, n.disk.data.inUse
		}
		return
	}
	err := w.gate(n, s)
	if a, restarts := s.Action.(plan.Restart); restarts && err == nil {
		n.state = n.state.WithVersion(a.Version).WithQuota(a.Quota)
		n.save()
	}
	if err != nil {
		n.outage = nil
		w.answer(o.message, err)
		return
	}
	served := w.leaderOf(n) != nil
	if a, _ := s.Action.(plan.Defragment); !a.Full {
		w.handOver(n)
	}
	o.begun = true
	if s.Kind() == model.StepRestart {
		n.etcd = nil
	} else {
		n.defrag = (model.Job{ID: s.Action.(plan.Defragment).Job})
		if n.etcd != nil {
			n.etcd.paused = true
		}
		w.answer(o.message, nil)
		o.sender = nil
	}
	if d := n.disk.data; served && d.committed.voters() >= 3 {
		w.checkQuorumKept(n, d.group, s, w.upsets)
		w.checkOneOutage(n)
	}
}

// supervise starts etcd if the state says that it should run.
func (w *world) supervise(n *node) {
	if n.etcd != nil && n.etcd.answered {
		n.crashes, n.lastError = 0, ""
	}
	if n.etcd != nil || !w.shouldRun(n) || n.outage != nil && n.outage.begun && n.outage.step.Kind() == model.StepRestart {
		return
	}
	membership, d := *n.state.Membership, n.disk.data
	binary, found := model.Resolve(n.binaries, membership.Version)
	var err error
	switch {
	case n.broken || !found:
		err = errors.New("exit status 1")
	case d == nil && membership.Started, d != nil && d.corrupt:
		n.damaged = true
		w.exit(n, "the data is missing or corrupt", "")
		return
	case d == nil && membership.Joined:
		d, err = w.joinerData(n)
	case d == nil:
		d = w.founderData(n)
	}
	if err == nil {
		err = model.CanOpen(binary.Actual, cmp.Or(d.ran, binary.Actual), d.storage)
	}
	if err == nil && binary.Actual.CompareMinor(d.version) < 0 {
		err = fmt.Errorf("etcd %s is older than the cluster's version", binary.Actual)
	}
	if err != nil {
		w.exit(n, err.Error(), "")
		return
	}
	n.damaged = false
	membership.Started, membership.Ran, d.ran = true, binary, binary.Actual
	n.state.Membership, n.disk.data, n.etcd = &membership, d, &process{version: binary.Actual, trust: w.trust, quota: cmp.Or(n.state.Quota, simQuota), heard: w.now}
	n.save()
}

func (w *world) exit(n *node, message string, fault model.Fault) {
	n.etcd = nil
	if n.manager == nil {
		return
	}
	if message != n.lastError {
		w.logf("%s: etcd exited: %s", n.name, message)
	}
	n.crashes, n.lastError = n.crashes+1, message
	if fault == model.FaultRolledBack {
		w.upsets++
	}
	if fault != "" {
		_ = w.apply(n, plan.Step{Action: plan.Condemn{Fault: fault}}) // Condemning is never refused.
	}
}
