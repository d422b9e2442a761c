package member

import (
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

const (
	probeLimit = 1500 * time.Millisecond
	// An etcd that waits for its first quorum takes connections and answers none.
	firstProbeLimit = 200 * time.Millisecond
)

// Report asks etcd how it is, and describes the member.
func (m *Member) Report(ctx context.Context) model.Report {
	before := m.State()
	status := m.probe(ctx)
	r := m.Describe(ctx)
	// An answer from before a change of seat must not pass for one from after it.
	if status != nil && r.State.Runs() && r.State.Disk == before.Disk && r.State.Known.Token() == before.Known.Token() {
		r.Etcd, r.Hash = status, m.currentHash(status)
	}
	return r
}

// Describe is Report without etcd's own answer.
func (m *Member) Describe(ctx context.Context) model.Report {
	r := model.Report{
		Name: m.opts.Name, Time: time.Now(), Boot: m.boot, Protocol: model.CurrentProtocol, BootBeat: m.bootBeat, Location: m.opts.Location,
		PeerURLs: m.urls.Peer, ClientURLs: m.urls.Client, Binaries: m.finder.Binaries(ctx), Quota: etcd.Quota(m.opts.Env),
	}
	m.mu.Lock()
	r.State, r.Position, r.Process, r.Busy = m.state, m.position, m.run.report(), m.busy
	r.Stage, r.Staged, r.Defrag = m.stage.job, m.stage.held, m.defrag
	r.Warnings = slices.Sorted(maps.Values(m.warnings))
	m.mu.Unlock()

	// What lies beneath a lost mount is not a blank disk.
	r.HasData = r.Process.Answered || m.dir.hasData() || m.opts.Mounted() != nil
	r.SetAside = m.dir.hasSetAside()
	r.FreeBytes, _, _ = fsutil.Space(string(m.dir))
	if seat := r.State.Seat; seat == nil {
		_, err := os.Stat(m.dir.createOrder())
		r.MayCreate = err == nil
	} else if seat.Joined && seat.ID == 0 {
		r.DataBytes = fsutil.Size(m.dir.data(seat.Token))
	}
	if m.certs != nil {
		r.TrustStale, r.CertExpiry = r.Process.Running && m.certs.TrustStale(), m.certs.Expiry()
	}
	return r
}

// probe returns etcd's status, or nil if it does not answer in time.
func (m *Member) probe(ctx context.Context) *model.EtcdStatus {
	m.mu.Lock()
	run := m.run
	m.mu.Unlock()
	if run.handle == nil {
		return nil
	}
	limit := firstProbeLimit
	if run.answered || time.Since(run.started) > stableAfter {
		limit = probeLimit
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	status, err := m.client.Status(ctx)

	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil || m.run.handle != run.handle {
		return nil
	}
	if !m.run.answered {
		m.opts.OnChange()
	}
	m.run.heard, m.run.answered = time.Now(), true
	return status
}
