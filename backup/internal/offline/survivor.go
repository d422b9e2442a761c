package offline

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/encoding/protowire"
)

// continueSurvivor founds a cluster of one on a copy of the survivor's database,
// and gives it every entry that the database has yet to apply, as committed.
//
// etcd's --force-new-cluster would drop the entries past the recorded commit
// index, which the leader may have acknowledged, and it cannot start a learner
// or a removed member.
func (j *Install) continueSurvivor() (Result, error) {
	// Holding the database keeps a live etcd's files from being read, and etcd from starting.
	held, err := open(datadir.ToBackendFileName(j.Survivor), true)
	if err != nil {
		return Result{}, err
	}
	defer held.Close()
	start, commit, entries, err := readLog(datadir.ToWALDir(j.Survivor))
	if err != nil {
		return Result{}, fmt.Errorf("reading the write-ahead log: %w", err)
	}
	file := datadir.ToBackendFileName(j.Survivor)
	f, err := inspect(file)
	if err == nil && f.Index < start {
		// The member stopped between receiving a snapshot and adopting it.
		file = filepath.Join(filepath.Dir(file), fmt.Sprintf("%016x.snap.db", start))
		if _, err := os.Stat(file); err != nil {
			return Result{}, fmt.Errorf("the database ends at entry %d, but the write-ahead log starts after %d: %w", f.Index, start, err)
		}
		f, err = inspect(file)
	}
	if err != nil {
		return Result{}, err
	}
	if err := checkPages(file); err != nil {
		return Result{}, err
	}
	// An entry of an older term than the database's last was overruled.
	entries = slices.DeleteFunc(entries, func(e *raftpb.Entry) bool {
		return e.GetIndex() <= f.Index || e.GetTerm() < f.term || !changesData(e)
	})
	unsure := func(e *raftpb.Entry) bool { return e.GetIndex() > commit }
	if j.CommittedOnly {
		entries = slices.DeleteFunc(entries, unsure)
	}
	f.Unsure = slices.ContainsFunc(entries, unsure)
	room := f.Size + WALSpace
	for _, e := range entries {
		room += 3 * int64(len(e.Data)) // Once in the log, and with slack in the database.
	}
	if err := CheckSpace(filepath.Dir(j.DataDir), room, j.Reserve); err != nil {
		return Result{}, err
	}
	if err := j.restore(file, f, 0); err != nil {
		return Result{}, err
	}
	f.Index, err = appendCommitted(datadir.ToWALDir(j.DataDir), entries)
	return f.Result, err
}

// readLog returns the entries after the log's last snapshot, and its commit index.
// It writes nothing, and passes over a torn last record.
func readLog(dir string) (start, commit uint64, entries []*raftpb.Entry, err error) {
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil {
		return 0, 0, nil, err
	}
	from := &walpb.Snapshot{Index: new(uint64(0)), Term: new(uint64(0))}
	if len(snapshots) > 0 {
		from = snapshots[len(snapshots)-1]
	}
	log, err := wal.OpenForRead(zap.NewNop(), dir, from)
	if err != nil {
		return 0, 0, nil, err
	}
	defer log.Close()
	_, state, entries, err := log.ReadAll()
	return from.GetIndex(), state.GetCommit(), entries, err
}

// changesData is false for entries about the old cluster itself, which would
// make etcd panic or stop in the new one. It goes by the field numbers of
// InternalRaftRequest, since 3.7's types no longer describe all that 3.5 writes.
func changesData(e *raftpb.Entry) bool {
	const v2, clusterVersion, memberAttributes, downgrade = 2, 1300, 1301, 1302
	if e.GetType() != raftpb.EntryNormal || len(e.Data) == 0 {
		return false
	}
	for rest := e.Data; len(rest) > 0; {
		field, _, n := protowire.ConsumeField(rest)
		if n < 0 {
			break // For etcd to judge.
		}
		if field == v2 || field == clusterVersion || field == memberAttributes || field == downgrade {
			return false
		}
		rest = rest[n:]
	}
	return true
}

// appendCommitted renumbers entries to follow a newly restored log, and returns
// the last index.
func appendCommitted(dir string, entries []*raftpb.Entry) (uint64, error) {
	log, err := wal.Open(zap.NewNop(), dir, &walpb.Snapshot{Index: new(uint64(0)), Term: new(uint64(0))})
	if err != nil {
		return 0, err
	}
	log.SetUnsafeNoFsync() // The copy is thrown away after a crash.
	_, state, _, err := log.ReadAll()
	if err != nil {
		return 0, errors.Join(err, log.Close())
	}
	last := state.GetCommit()
	for _, e := range entries {
		last++
		e.Index, e.Term = new(last), new(state.GetTerm())
	}
	err = log.Save(&raftpb.HardState{Term: state.Term, Vote: state.Vote, Commit: new(last)}, entries)
	return last, errors.Join(err, log.Close())
}
