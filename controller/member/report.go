package member

import (
	"context"
	"errors"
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
	if status != nil {
		m.keepUser(ctx, status)
	}
	r := m.Describe(ctx)
	// An answer about one disk or generation must not be reported with the state of the next.
	if status != nil && r.State.Runs() && r.State.Disk == before.Disk && r.State.Known.Token() == before.Known.Token() {
		r.Etcd, r.Hash, r.Growth = status, m.currentHash(status), m.noteSize(status.DBInUse)
	}
	return r
}

// Describe is Report without etcd's own answer.
func (m *Member) Describe(ctx context.Context) model.Report {
	r := model.Report{
		Name: m.opts.Name, Time: time.Now(), Boot: m.boot, Protocol: model.CurrentProtocol, BootCounter: m.bootCounter, Location: m.opts.Location,
		PeerURLs: m.urls.Peer, ClientURLs: m.urls.Client, Binaries: m.finder.Binaries(ctx),
	}
	m.mu.Lock()
	r.State, r.Position, r.Process, r.Busy = m.state, m.position, m.run.report(), m.busy
	r.Stage, r.Staged, r.Defrag = m.stage.job, m.stage.held, m.defrag
	r.Quota, r.Compaction, r.Inventory = m.quota(), m.space.compaction, m.space.inventory
	r.Latency, r.Yielded = m.run.timings.latency(r.Time), m.yielded
	r.Warnings = slices.Sorted(maps.Values(m.warnings))
	m.mu.Unlock()

	r.Process.Damaged = m.damaged()
	// What lies beneath a lost mount is not a blank disk.
	r.HasData = r.Process.Answered || m.hasData() || m.opts.Mounted() != nil
	r.SetAside = m.dir.hasSetAside()
	if r.SetAside {
		r.Prunable = m.prunable(r.State.Known.Generation)
	}
	r.FreeBytes, r.DiskBytes, _ = fsutil.Space(string(m.dir))
	if membership := r.State.Membership; membership == nil {
		_, err := os.Stat(m.dir.createOrder())
		r.MayCreate = err == nil
	} else if membership.Joined && membership.ID == 0 {
		r.DataBytes = fsutil.Size(m.dataDir(membership.Token))
	}
	if m.certs != nil {
		r.TrustStale, r.CertExpiry = r.Process.Running && m.certs.TrustStale(), m.certs.Expiry()
	} else {
		r.CertExpiry = m.opts.Authority.Expiry()
	}
	return r
}

// probe returns etcd's status, or nil if it does not answer in time.
func (m *Member) probe(ctx context.Context) *model.EtcdStatus {
	run := m.process()
	if run.handle == nil {
		return nil
	}
	limit := firstProbeLimit
	if run.answered || time.Since(run.started) > stableAfter {
		limit = probeLimit
	}
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	status, err := m.client.Status(limited)
	if err != nil && ctx.Err() != nil {
		return nil // The caller gave up, which says nothing about etcd.
	}
	refusal := run.config.Refusal(err)

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.run.handle != run.handle {
		return nil
	}
	if err != nil {
		m.noteFailedProbe(err, refusal)
		return nil
	}
	if !m.run.answered {
		m.opts.OnChange()
	}
	m.run.attempt = attempt{config: run.config, started: run.started, heard: time.Now(), answered: true, probeErr: status.QuorumError, user: m.run.user, hang: m.run.hang}
	m.run.timings.committed = status.Committed
	return status
}

// noteFailedProbe tells a refusal, which is an answer, from silence. The caller holds m.mu.
func (m *Member) noteFailedProbe(err error, refusal string) {
	// An etcd that ends a handshake may close the connection before we have read why.
	if refusal == "" && !errors.Is(err, context.DeadlineExceeded) && time.Since(m.run.heard) < stableAfter {
		refusal = m.run.refusal
	} else if refusal != "" {
		m.run.heard, m.run.activity = time.Now(), etcd.Activity{}
	}
	if refusal != "" && m.run.refusal == "" {
		m.log().Error(err, "etcd refuses the manager", "fix", refusal)
		m.opts.OnChange()
	}
	m.run.probeErr, m.run.refusal, m.run.silent = err.Error(), refusal, refusal == ""
}

const hashLimit = 2 * time.Minute

// hashCache holds the keyspace's hash, which is too slow to take for each report.
type hashCache struct {
	value   *model.KVHash
	alarms  []model.AlarmKind
	applied uint64
	running bool
	next    time.Time
}

// currentHash returns a hash taken under the present alarms, and renews it in the
// background when entries were applied since.
func (m *Member) currentHash(status *model.EtcdStatus) *model.KVHash {
	m.mu.Lock()
	defer m.mu.Unlock()
	h := &m.hash
	if !slices.Equal(h.alarms, status.Alarms) {
		h.value, h.alarms = nil, status.Alarms
	}
	// A coordinator of the first release reads from the hash how far a full database is compacted.
	if len(status.Alarms) == 0 || !m.olderPeers && !slices.Contains(status.Alarms, model.AlarmCorrupt) {
		return nil
	}
	if (h.value == nil || h.applied != status.Applied) && !h.running && time.Now().After(h.next) {
		h.running = m.spawn(func() { m.takeHash(status) }) == nil
	}
	if h.value == nil || h.value.Revision != status.Revision {
		return nil
	}
	return h.value
}

func (m *Member) takeHash(status *model.EtcdStatus) {
	ctx, cancel := context.WithTimeout(m.life, hashLimit)
	defer cancel()
	began := time.Now()
	hash, err := m.client.Hash(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hash.running, m.hash.next = false, time.Now().Add(time.Second+2*time.Since(began))
	if err == nil && slices.Equal(m.hash.alarms, status.Alarms) {
		m.hash.value, m.hash.applied = &hash, status.Applied
	}
}
