package member

import (
	"context"
	"errors"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const defragLimit = 10 * time.Minute

// Interrupt takes the member out of service for a restart or a defragmentation,
// beside the loop. It shows as busy before it asks permit, so that of two members
// that are told at once, at least one sees the other and declines. The
// function that permit returns is called when the work has ended.
func (m *Member) Interrupt(step model.Step, permit func() (done func(), err error)) error {
	m.mu.Lock()
	busy := m.busy
	if busy == "" {
		m.busy = step.Kind
	}
	m.mu.Unlock()
	if busy != "" {
		return errors.New(model.BusyWith(m.opts.Name, busy))
	}
	var done func()
	err := wait.Contain(func() (err error) {
		done, err = permit()
		return err
	})

	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		work := func() { m.restart(step) }
		if step.Kind == model.StepDefrag {
			m.defrag, work = model.Job{ID: step.Job}, m.defragment
		}
		if err = m.spawn(func() { defer done(); work() }); err != nil {
			done()
		}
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
	m.busy, m.defrag, m.run.heard = "", m.defrag.End(time.Now(), err), time.Now()
}
