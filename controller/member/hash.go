package member

import (
	"context"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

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
	if len(status.Alarms) == 0 {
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
