package member

import (
	"context"
	"errors"
	"time"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/kube"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	compactLimit   = 10 * time.Minute
	inventoryLimit = 10 * time.Minute
	// sharesShown is how many of the largest parts an inventory names.
	sharesShown = 3
)

// space is what is known of the room in one generation's database.
type space struct {
	trend      model.Trend
	compaction model.Compaction
	inventory  *model.Inventory
	counting   bool
}

// env is the daemon's environment, with the cluster's quota if one is configured.
func (m *Member) env(state model.State) []string { return etcd.WithQuota(m.opts.Env, state.Quota) }

// quota is that of the running etcd, or else of the next. The caller holds m.mu.
func (m *Member) quota() int64 {
	if m.run.handle != nil {
		return m.run.quota
	}
	return etcd.Quota(m.env(m.state))
}

// noteSize returns the growth of the size in use.
func (m *Member) noteSize(inUse int64) (perHour int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.space.trend.Note(time.Now(), inUse)
	return m.space.trend.PerHour()
}

// Compact drops the history before a revision, beside the loop.
func (m *Member) Compact(id model.JobID, revision int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	c := &m.space.compaction
	if c.Running() {
		return errors.New("another compaction is under way")
	}
	err := m.spawn(func() {
		ctx, cancel := context.WithTimeout(m.life, compactLimit)
		defer cancel()
		var live int64
		err := wait.Contain(func() (err error) {
			live, err = m.client.Compact(ctx, revision)
			return err
		})
		if err != nil {
			m.log().Error(err, "Compaction failed")
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		if c.ID == id { // Else the generation has ended.
			c.Job, c.Live = c.End(time.Now(), err), live
		}
	})
	if err == nil {
		*c = model.Compaction{Job: model.Job{ID: id}, Revision: revision}
	}
	return err
}

// TakeInventory reads every key beside the loop, unless it is at that already.
func (m *Member) TakeInventory() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.space.counting {
		return
	}
	m.space.counting = m.spawn(func() {
		ctx, cancel := context.WithTimeout(m.life, inventoryLimit)
		defer cancel()
		inventory, tally := model.Inventory{Began: time.Now()}, kube.NewTally()
		if revision, err := m.client.Sizes(ctx, tally.Add); err != nil {
			m.log().Error(err, "Cannot tell what fills the database")
		} else {
			inventory.Revision, inventory.Bytes, inventory.Largest = revision, tally.Bytes(), tally.Largest(sharesShown)
		}
		inventory.Ended = time.Now()
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.space.counting { // Else the generation has ended.
			m.space.inventory, m.space.counting = &inventory, false
		}
	}) == nil
}
