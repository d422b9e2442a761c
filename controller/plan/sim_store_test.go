package plan_test

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
)

var errStoreDown = errors.New("the store answers 503")

type simStore struct {
	down, marker, paused bool
	backupsDenied        bool // Only its control files can be read.
	spec                 model.Spec
	quota                int64
	failed               time.Time // When it was last down.
	records              map[int]*model.Generation
	owner                string
	report               plan.StoredReport
	// log is the last entry of each generation's latest history that the store has.
	log      map[model.Token]*entry
	recovery *model.Command
	backups  []simBackup
	queue    []model.Command
	done     map[model.CommandID]model.CommandResult
}

type simBackup struct {
	name  string
	token model.Token
	last  *entry
}

func (s *simStore) empty() {
	*s = simStore{down: s.down, failed: s.failed, log: map[model.Token]*entry{}, records: map[int]*model.Generation{}, done: map[model.CommandID]model.CommandResult{}}
}

func (s *simStore) latest() (g *model.Generation) {
	for _, r := range s.records {
		if g == nil || r.Number() > g.Number() {
			g = r
		}
	}
	return g
}

func (s *simStore) newestBackup() string {
	if len(s.backups) == 0 {
		return ""
	}
	return s.backups[len(s.backups)-1].name
}

func (s *simStore) backUp(token model.Token, last *entry) string {
	s.backups = append(s.backups, simBackup{fmt.Sprint("backup-", len(s.backups)+1), token, last})
	if token != "" && !s.log[token].holds(last) {
		s.log[token] = last
	}
	return s.newestBackup()
}

// resolveLatest names the newest snapshot with all of its log.
func (s *simStore) resolveLatest() string {
	if len(s.backups) == 0 {
		return ""
	}
	if b := s.backups[len(s.backups)-1]; b.token != "" && s.log[b.token] != b.last {
		return s.backUp(b.token, s.log[b.token])
	}
	return s.newestBackup()
}

// read is the view of a manager that last read old, so long ago.
func (s *simStore) read(old plan.StoreView, ago time.Duration, survey bool) plan.StoreView {
	if s.down {
		old.Known, old.Error = false, errStoreDown.Error()
		return old
	}
	v := plan.StoreView{
		Known: true, Read: true, FirstLatest: old.FirstLatest, Owner: s.owner, Spec: s.spec, SpecMissing: s.spec.MemberCount == 0,
		Quota: s.quota, QuotaMissing: s.quota == 0,
		Created: s.marker, Paused: s.paused, Latest: s.latest(), Commands: slices.Clone(s.queue), Surveyed: survey,
	}
	if !old.Read {
		v.FirstLatest = len(v.Latest.Lineage())
	}
	if survey || s.owner == "" {
		v.Report = s.report
	}
	if old.Error == "" && v.Surveyed == old.Surveyed {
		v.Report = v.Report.Following(old.Report, ago)
	}
	if survey {
		v.Recovery, v.Backups = s.recovery, model.Holdings{Newest: s.newestBackup(), Spans: map[model.Token]model.Span{}}
		for token, last := range s.log {
			v.Backups.Spans[token] = model.Span{To: last.revision}
		}
	}
	return v
}

func (s *simStore) pending(id model.CommandID) int {
	return slices.IndexFunc(s.queue, func(c model.Command) bool { return c.ID == id })
}

// storeStep carries out a step that writes to the store.
func (w *world) storeStep(n *node, s plan.Step) error {
	store := w.store
	if store.down {
		return errStoreDown
	}
	n.viewVoid = true
	switch a := s.Action.(type) {
	case plan.ClaimStore:
		store.owner = cmp.Or(store.owner, w.policy.Cluster)
		if store.owner != w.policy.Cluster {
			return errors.New("the store has an owner")
		}
	case plan.Record:
		return w.record(n, a.Outcome)
	case plan.WriteSpec:
		if store.spec.MemberCount == 0 || a.Replace {
			store.spec = a.Spec
		}
	case plan.WriteQuota:
		store.quota = cmp.Or(store.quota, a.Bytes)
	case plan.Queue:
		c := a.Command
		if _, done := store.done[c.ID]; done || store.pending(c.ID) >= 0 {
			return errors.New("the command exists already")
		}
		c.Created = w.now
		if c.Kind == model.CommandRestore {
			c.Restore.Backup = store.resolveLatest()
		}
		w.asked[c.ID] = w.policy.AutoRecover
		w.noteAdvised(c.ID, n.since)
		store.queue = append(store.queue, c)
	case plan.ReportResult:
		i := store.pending(s.Command.ID)
		if i < 0 {
			return nil
		}
		store.queue[i].Result = &a.Result
		if a.Result.Done() {
			store.done[s.Command.ID] = a.Result
			if ended := store.queue[i]; a.Result.Cause != "" {
				store.recovery = &ended
			}
			store.queue = slices.Delete(store.queue, i, i+1)
			w.counts[fmt.Sprint(s.Command.Kind, " ", a.Result.State)]++
		}
	}
	return nil
}

// record is three writes, and the power may fail between any two.
func (w *world) record(n *node, outcome model.Outcome) error {
	g := outcome.Generation
	if w.store.records[g.Number()] == nil {
		w.checkFounding(g)
		w.store.records[g.Number()] = g
	}
	if w.powerFails(n) {
		return nil
	}
	w.store.marker = true
	if w.powerFails(n) {
		return nil
	}
	if held := w.store.records[g.Number()]; held.Token != g.Token {
		outcome = model.Outcome{Generation: held}
	}
	return w.apply(n, plan.Step{Action: plan.Learn{Outcome: outcome}})
}

func (w *world) powerFails(n *node) bool {
	if !w.chance(8) {
		return false
	}
	w.do("crash " + string(n.name))
	return true
}

// ask queues a command as the command line does.
func (w *world) ask(c model.Command) {
	c.ID, c.Created = model.CommandID(fmt.Sprint("c", len(w.asked)+1)), w.now
	if g := w.store.latest(); g != nil {
		c.Generation = g.Token
	}
	w.asked[c.ID] = true
	w.store.queue = append(w.store.queue, c)
}
