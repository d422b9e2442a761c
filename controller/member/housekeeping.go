package member

import (
	"context"
	"os"
	"time"

	"etcd-manager/internal/wait"
)

const (
	housekeepingInterval = 2 * time.Second
	// counterInterval is how often the state's counter advances while the data changes. Peers
	// remember the counter, and so notice a disk that went further back in time.
	// etcd itself catches a shorter step back.
	counterInterval = 10 * time.Second
)

// keepHouse renews certificates, watches a silent etcd and times its disk, advances the counter and removes leftovers.
func (m *Member) keepHouse(ctx context.Context) {
	m.removeLeftovers()
	advanced, revision := time.Now(), m.State().Revision
	for wait.Tick(ctx, housekeepingInterval) == nil {
		if m.opts.Mounted() != nil {
			continue
		}
		if m.certs != nil {
			m.warn("certificates", m.certs.Renew())
		}
		m.warn("authority", m.opts.Authority.Problem())
		// Our own connection outlives a revocation list that goes bad, so no probe would tell.
		m.warn("revocation", m.process().config.CheckCRLs())
		m.tidyStaging()
		m.watchSilence(ctx)
		m.readTimings()
		if now := m.State().Revision; now != revision && time.Since(advanced) >= counterInterval {
			m.advanceCounter()
			advanced, revision = time.Now(), now
		}
	}
}

func (m *Member) advanceCounter() {
	m.change.Lock()
	defer m.change.Unlock()
	next := m.State()
	next.Counter++
	m.warn("state", m.save(next))
}

// removeLeftovers frees the space of work that a crash cut short.
func (m *Member) removeLeftovers() {
	m.change.Lock()
	defer m.change.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	_ = os.RemoveAll(m.dir.own("install"))
	if m.run.starts == 0 {
		_ = os.RemoveAll(m.dir.own("trial"))
	}
	if !m.stage.job.Running() {
		_ = os.RemoveAll(m.dir.own("work"))
	}
}
