package etcd

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
)

func TestHasData(t *testing.T) {
	for file, want := range map[string]bool{dbFile: true, walFile: true, "member/wal.tmp/0.wal": false, "notes": false} {
		dir := t.TempDir()
		path := filepath.Join(dir, file)
		need.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600)))
		if got, err := HasData(dir); got != want || err != nil {
			t.Errorf("with %s: %v, %v", file, got, err)
		}
		if _, err := HasData(path); err == nil {
			t.Error("what cannot be listed passed for empty")
		}
	}
	if got, err := HasData(filepath.Join(t.TempDir(), "absent")); got || err != nil {
		t.Errorf("absent: %v, %v", got, err)
	}
}

func TestLogPosition(t *testing.T) {
	dir := t.TempDir()
	w, err := wal.Create(zap.NewNop(), filepath.Join(dir, "member/wal"), []byte("member"))
	need.NoError(t, err)
	defer w.Close()
	save := func(term, index, commit uint64, size int) {
		need.NoError(t, w.Save(&raftpb.HardState{Term: &term, Commit: &commit}, []*raftpb.Entry{{Term: &term, Index: &index, Data: make([]byte, size)}}))
	}
	want := func(why string, term, index uint64) {
		t.Helper()
		if got, err := LogPosition(dir); err != nil || got != (model.LogPosition{Term: term, Index: index}) {
			t.Errorf("%s: %+v, %v", why, got, err)
		}
	}
	save(1, 1, 0, 0)
	save(1, 2, 1, 0)
	save(1, 3, 1, 0)
	want("uncommitted entries count", 1, 3)
	save(2, 2, 1, 0)
	want("a new leader replaced the tail", 2, 2)
	need.NoError(t, w.SaveSnapshot(&walpb.Snapshot{Term: new(uint64(3)), Index: new(uint64(50)), ConfState: &raftpb.ConfState{Voters: []uint64{1}}}))
	want("a snapshot that is not committed", 2, 2)
	need.NoError(t, w.Save(&raftpb.HardState{Term: new(uint64(3)), Commit: new(uint64(50))}, nil))
	want("a snapshot from the leader", 3, 50)
	save(3, 51, 50, int(wal.SegmentSizeBytes))
	save(3, 52, 50, 0)
	save(3, 53, 50, 100_000)
	want("a second segment", 3, 53)
	files, err := logFiles(dir)
	need.NoError(t, err)
	need.NoError(t, os.Truncate(files[1], 50_000))
	want("a torn last record", 3, 52)
	need.NoError(t, os.Truncate(files[0], 50_000))
	if got, err := LogPosition(dir); err == nil {
		t.Errorf("a hole in the log was passed over: %+v", got)
	}
}
