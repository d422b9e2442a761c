package etcd

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"etcd-manager/internal/model"
)

// LogPosition reads the last entry of a stopped member's write-ahead log,
// committed or not. A torn last record is passed over, as etcd does.
func LogPosition(dataDir string) (model.LogPosition, error) {
	paths, err := logFiles(dataDir)
	if err != nil {
		return model.LogPosition{}, err
	}
	if len(paths) == 0 {
		return model.LogPosition{}, fmt.Errorf("%s has no write-ahead log: %w", dataDir, fs.ErrNotExist)
	}
	var scan logScan
	for i, path := range paths {
		err := scan.file(path)
		if torn := i == len(paths)-1 && errors.Is(err, io.ErrUnexpectedEOF); err != nil && !torn {
			return model.LogPosition{}, fmt.Errorf("reading %s: %w", path, err)
		}
	}
	if !scan.owned {
		return model.LogPosition{}, fmt.Errorf("the write-ahead log in %s is %w: it names no member", dataDir, ErrDamaged)
	}
	return scan.last, nil
}

// LogCutShort says so if a stopped member's database has applied entries that its
// write-ahead log lacks. etcd takes such a log for a torn write and starts, as a voter
// that has forgotten what it acknowledged. What cannot be read is left for etcd to fail on.
func LogCutShort(dataDir string) error {
	index, err := readMeta(dataDir, "consistent_index")
	paths, listErr := logFiles(dataDir)
	if err != nil || listErr != nil || len(index) != 8 || len(paths) == 0 {
		return nil
	}
	applied := binary.BigEndian.Uint64(index)
	// The last segment is nearly always enough to tell.
	var scan logScan
	_ = scan.file(paths[len(paths)-1]) // What came before an error counts.
	if scan.last.Index >= applied {
		return nil
	}
	if end, err := LogPosition(dataDir); err == nil && end.Index < applied {
		return fmt.Errorf("the write-ahead log in %s is %w: it ends at entry %d, and the database has applied entry %d", dataDir, ErrDamaged, end.Index, applied)
	}
	return nil
}

// logScan follows a write-ahead log, one record at a time.
type logScan struct {
	last, snapshot model.LogPosition
	commit         uint64
	crc            uint32
	owned          bool // Each sound segment names its member.
}

func (s *logScan) file(path string) error {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // Opening a pipe would wait for ever.
	if err != nil {
		return err
	}
	defer f.Close()
	decoder := wal.NewDecoder(fileutil.NewFileReader(f))
	for {
		var record walpb.Record
		if err := decoder.Decode(&record); errors.Is(err, io.EOF) {
			s.crc = decoder.LastCRC()
			return nil
		} else if err != nil {
			return err
		}
		if record.GetType() == wal.CrcType { // Chains each segment to the one before.
			if s.crc != 0 && s.crc != record.GetCrc() {
				return wal.ErrCRCMismatch
			}
			decoder.UpdateCRC(record.GetCrc())
		}
		if err := s.record(&record); err != nil {
			return err
		}
	}
}

func (s *logScan) record(record *walpb.Record) (err error) {
	switch record.GetType() {
	case wal.MetadataType:
		s.owned = true
	case wal.EntryType: // A later record replaces every entry from its index on.
		var entry raftpb.Entry
		err = proto.Unmarshal(record.GetData(), &entry)
		s.last = model.LogPosition{Term: entry.GetTerm(), Index: entry.GetIndex()}
	case wal.SnapshotType:
		var snapshot walpb.Snapshot
		err = proto.Unmarshal(record.GetData(), &snapshot)
		s.snapshot = model.LogPosition{Term: snapshot.GetTerm(), Index: snapshot.GetIndex()}
	case wal.StateType:
		var state raftpb.HardState
		err = proto.Unmarshal(record.GetData(), &state)
		s.commit = state.GetCommit()
	}
	// A snapshot from the leader replaces the log, but only once it is committed.
	if s.snapshot.Index <= s.commit && s.snapshot.Compare(s.last) > 0 {
		s.last = s.snapshot
	}
	return err
}
