package member

import (
	"path/filepath"
	"time"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/wait"
)

const (
	// announceRetry is when etcd announces itself again, unaided.
	announceRetry = 7 * time.Second
	// announceGrace is how long a learner may stay silent once it has its snapshot.
	announceGrace = 700 * time.Millisecond
	announcePoll  = 100 * time.Millisecond
)

// restartSilentLearner watches a learner's first start. etcd answers only once it has
// announced itself through Raft, and taking in the leader's snapshot drops the
// connection that carries that message. A restart sends it again at once, and
// costs nothing, since a learner neither votes nor serves.
func (m *Member) restartSilentLearner(handle *etcd.Process, dataDir string) {
	var silent time.Duration
	for began := time.Now(); silent < announceGrace; {
		if wait.For(m.life, announcePoll) != nil || time.Since(began) > announceRetry-2*announceGrace {
			return
		}
		taken, _ := filepath.Glob(filepath.Join(dataDir, "member/snap/*.snap"))
		arriving, _ := filepath.Glob(filepath.Join(dataDir, "member/snap/*.snap.db"))
		if len(taken) > 0 && len(arriving) == 0 {
			silent += announcePoll
		}
	}
	if m.probe(m.life) != nil {
		return
	}
	m.change.Lock()
	defer m.change.Unlock()
	m.mu.Lock()
	waiting := m.run.handle == handle && !m.run.answered
	m.mu.Unlock()
	if waiting {
		m.log().Info("Restarting the learner, so that it announces itself without etcd's delay")
		m.stopEtcd(false)
		m.reconcile.Send()
	}
}
