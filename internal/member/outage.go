package member

import (
	"context"
	"errors"
	"time"

	"etcd-manager/internal/model"
)

const defragLimit = 10 * time.Minute

// Interrupt takes the member out of service for a restart or a defragmentation,
// beside the loop. It shows as busy before it asks permit, so that of two members
// that are told at once, at least one sees the other and declines.
func (m *Member) Interrupt(step model.Step, permit func() error) error {
	m.mu.Lock()
	busy := m.busy
	if busy == "" {
		m.busy = step.Kind
	}
	m.mu.Unlock()
	if busy != "" {
		return errors.New(model.BusyWith(m.opts.Name, busy))
	}
	err := permit()

	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil && step.Kind == model.StepDefrag {
		m.defrag = model.Job{ID: step.Job}
		err = m.spawn(m.defragment)
	} else if err == nil {
		err = m.spawn(func() { m.restart(step) })
	}
	if err != nil {
		m.busy = ""
	}
	return err
}

func (m *Member) restart(step model.Step) {
	m.change.Lock()
	defer m.change.Unlock()
	err := m.apply(m.life, step)
	if m.warn("state", err); err == nil {
		m.stopEtcd(true)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.busy = ""
}

func (m *Member) defragment() {
	m.handOver()
	ctx, cancel := context.WithTimeout(m.life, defragLimit)
	defer cancel()
	err := m.client.Defragment(ctx)
	if err != nil {
		m.log().Error(err, "Defragmentation failed")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.busy, m.defrag, m.run.heard = "", ended(m.defrag, err), time.Now()
}
