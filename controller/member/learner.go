package member

import (
	"context"
	"path/filepath"
	"time"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/wait"
)

const (
	// snapshotPatience is a little less than the 7 s after which etcd announces itself again, unaided.
	// A database that takes longer to arrive also takes long to open for a second time.
	snapshotPatience = 5500 * time.Millisecond
	snapshotPoll     = 10 * time.Millisecond
	// announceGrace is how long a learner may stay silent once it has its snapshot.
	announceGrace = 50 * time.Millisecond
)

// restartSilentLearner watches a learner's first start. etcd answers only once it has
// announced itself through Raft, and taking in the leader's snapshot drops the
// connection that carries that message. A restart sends it again at once, and
// costs nothing, since a learner neither votes nor serves.
func (m *Member) restartSilentLearner(handle *etcd.Process, dataDir string) {
	for began := time.Now(); !adoptedSnapshot(dataDir); {
		if wait.For(m.life, snapshotPoll) != nil || time.Since(began) > snapshotPatience || m.process().answered {
			return
		}
	}
	ctx, cancel := context.WithTimeout(m.life, announceGrace)
	defer cancel()
	if m.probe(ctx) != nil {
		return
	}
	m.change.Lock()
	defer m.change.Unlock()
	if run := m.process(); run.handle == handle && !run.answered {
		m.log().Info("Restarting the learner, so that it announces itself without etcd's delay")
		m.stopEtcd(false)
		m.reconcile.Send()
	}
}

func adoptedSnapshot(dataDir string) bool {
	taken, _ := filepath.Glob(filepath.Join(dataDir, "member/snap/*.snap"))
	arriving, _ := filepath.Glob(filepath.Join(dataDir, "member/snap/*.snap.db"))
	return len(taken) > 0 && len(arriving) == 0
}
