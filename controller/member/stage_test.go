package member

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
)

// copyFromPeer has the member fetch a snapshot from a peer that sends something, and returns the job.
func copyFromPeer(t *testing.T, m *Member, content, sent string) model.Job {
	t.Helper()
	s := &model.Snapshot{SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(content))), Size: int64(len(content))}
	peer := func(context.Context, model.Name, string) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader(sent)), nil
	}
	need.NoError(t, m.Stage(model.JobID(s.SHA256), model.Source{Peer: "b", Snapshot: s}, model.Version{}, Sources{Peer: peer}))
	m.jobs.Wait()
	return m.stage.job
}

func TestASnapshotThatWasNeverProposedMakesRoomForTheNext(t *testing.T) {
	m := mustOpen(t, t.TempDir())
	copyFromPeer(t, m, "first", "first")
	job := copyFromPeer(t, m, "second", "second")
	if job.Snapshot == nil || !slices.Equal(m.dir.staged(), []string{job.Snapshot.SHA256}) {
		t.Errorf("after %+v the member holds %v", job, m.dir.staged())
	}
}

func TestARefusalToCopyDoesNotFailALaterCommand(t *testing.T) {
	m := mustOpen(t, t.TempDir())
	copyFromPeer(t, m, "sound", "wrong")
	if m.tidyStaging(); !m.stage.job.Hopeless() {
		t.Fatalf("the coordinator would miss the refusal: %+v", m.stage.job)
	}
	m.stage.job.Ended = m.stage.job.Ended.Add(-refusalLifetime)
	if m.tidyStaging(); m.stage.job.Hopeless() {
		t.Errorf("the refusal still stands: %+v", m.stage.job)
	}
}
