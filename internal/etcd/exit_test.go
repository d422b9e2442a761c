package etcd

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

const (
	dbFile  = "member/snap/db"
	walFile = "member/wal/0000000000000000-0000000000000000.wal"
)

// wantEnd expects an end that does not put the data under suspicion.
func (n *node) wantEnd(fault model.Fault, message string) {
	n.t.Helper()
	if exit := n.ended(); exit.Fault != fault || !exit.Explained || !strings.Contains(exit.Message, message) || strings.Contains(exit.Message, "\n") {
		n.t.Errorf("ended with %+v, want fault %q and a line with %q", exit, fault, message)
	}
}

// wantSuspicion expects an end for which nothing but the data is known to account.
func (n *node) wantSuspicion(what string) {
	n.t.Helper()
	if exit := n.ended(); exit.Explained || exit.Fault != "" {
		n.t.Errorf("%s: ended with %+v", what, exit)
	}
	need.NoError(n.t, n.Obstacle(n.t.Context()))
}

// backUp keeps a stopped member's data, and returns what puts it back. It first
// drops the log's unused space, which is slow to copy.
func (n *node) backUp() (putBack func()) {
	need.NoError(n.t, os.Truncate(filepath.Join(n.DataDir, walFile), 1<<20))
	spare, _ := filepath.Glob(filepath.Join(n.DataDir, "member/wal/*.tmp"))
	for _, path := range spare {
		need.NoError(n.t, os.Remove(path))
	}
	kept := n.t.TempDir()
	need.NoError(n.t, os.CopyFS(kept, os.DirFS(n.DataDir)))
	return func() { need.NoError(n.t, errors.Join(os.RemoveAll(n.DataDir), os.CopyFS(n.DataDir, os.DirFS(kept)))) }
}

func (n *node) edit(file string, change func([]byte) []byte) {
	path := filepath.Join(n.DataDir, file)
	data, err := os.ReadFile(path)
	need.NoError(n.t, err)
	need.NoError(n.t, os.WriteFile(path, change(data), 0o600))
}

func (n *node) editDatabase(change func(*bbolt.Tx) error) {
	db, err := bbolt.Open(filepath.Join(n.DataDir, dbFile), 0o600, nil)
	need.NoError(n.t, err)
	need.NoError(n.t, errors.Join(db.Update(change), db.Close()))
}

func overwrite(from, to int, with byte) func([]byte) []byte {
	return func(data []byte) []byte {
		copy(data[from:], bytes.Repeat([]byte{with}, min(to, len(data))-from))
		return data
	}
}

func cutTo(length int) func([]byte) []byte { return func(data []byte) []byte { return data[:length] } }

func TestEtcdFailsOnDamagedDataAndServesFromAnEmptyDirectory(t *testing.T) {
	eachVersion(t, func(t *testing.T, b model.Binary) {
		n := newCluster(t, b, 1)[0]
		n.put(60, strings.Repeat("value", 400))
		n.stop()
		putBack, page := n.backUp(), os.Getpagesize()
		for name, damage := range map[string]struct {
			file   string
			change func([]byte) []byte
		}{
			"log entry":       {walFile, func(data []byte) []byte { return bytes.Replace(data, []byte("value"), []byte("VALUE"), 1) }},
			"log start":       {walFile, overwrite(0, page, 0)},
			"log framing":     {walFile, overwrite(8, 12, 0xff)},
			"log emptied":     {walFile, cutTo(0)},
			"database header": {dbFile, overwrite(0, 2*page, 0x5a)},
			"database pages":  {dbFile, overwrite(2*page, 1<<30, 0x5a)},
			"database cut":    {dbFile, cutTo(4 * page)},
		} {
			putBack()
			n.edit(damage.file, damage.change)
			if _, err := StorageVersion(n.DataDir); errors.Is(err, ErrDamaged) != (damage.file == dbFile) {
				t.Errorf("%s: StorageVersion: %v", name, err)
			}
			if _, err := LogPosition(n.DataDir); (err != nil) != (damage.file == walFile) {
				t.Errorf("%s: LogPosition: %v", name, err)
			}
			n.start()
			n.wantSuspicion(name)
		}
		putBack()
		need.NoError(t, LogCutShort(n.DataDir))
		n.edit(walFile, cutTo(60<<10))
		need.Error(t, LogCutShort(n.DataDir), "the database has applied")

		// The trial must need none of the member's ports, and leave nothing.
		squatter, err := net.Listen("tcp", strings.TrimPrefix(n.ClientURLs[0], "http://"))
		need.NoError(t, err)
		defer squatter.Close()
		n.Env = append(n.Env, "ETCD_LISTEN_METRICS_URLS="+n.ClientURLs[0], "ETCD_LISTEN_CLIENT_HTTP_URLS="+n.ClientURLs[0])
		dir := filepath.Join(t.TempDir(), "trial")
		need.NoError(t, n.TryEmpty(quiet(t), dir, nil))
		need.Error(t, n.Obstacle(t.Context()), "address already in use")
		n.Env = append(n.Env, "ETCD_AUTH_TOKEN=unheard-of")
		need.Error(t, n.TryEmpty(quiet(t), dir, nil), "auth")
		if _, err := os.Stat(dir); err == nil {
			t.Error("the trial left its directory")
		}
	})
}

func TestUnusableMembers(t *testing.T) {
	eachVersion(t, func(t *testing.T, b model.Binary) {
		nodes := newCluster(t, b, 3)
		id := nodes[2].serving().ID
		n, leader := nodes[2], nodes[0]
		leader.put(5, "first")
		n.process.Kill()
		rollBack := n.backUp()
		// The leader must be the one that saw n advance.
		leader.lead(nodes[1])
		// Until its first Raft snapshot, 3.5 knows no peers at the start, and compares nothing.
		n.Env = append(n.Env, "ETCD_SNAPSHOT_COUNT=5")
		n.start()
		leader.put(20, "second")
		n.serving()
		n.process.Kill()
		putBack := n.backUp()

		rollBack()
		n.start()
		n.wantEnd(model.FaultRolledBack, "out of range")

		need.NoError(t, os.RemoveAll(n.DataDir))
		n.start()
		n.wantEnd(model.FaultRemoved, "already been bootstrapped")

		putBack()
		need.NoError(t, os.Remove(filepath.Join(n.DataDir, dbFile)))
		n.start()
		n.wantSuspicion("no database")

		putBack()
		n.start()
		n.serving()
		n.stop()
		putBack = n.backUp()
		n.editDatabase(func(tx *bbolt.Tx) error {
			key, value := tx.Bucket([]byte("key")).Cursor().Last()
			return tx.Bucket([]byte("key")).Put(key, bytes.Replace(value, []byte("second"), []byte("SECOND"), 1))
		})
		n.start()
		if exit := n.ended(); !exit.Outvoted || exit.Explained {
			t.Errorf("with a changed value it ended with %+v", exit)
		}

		// With one peer to compare with, either could be the corrupt one.
		nodes[1].process.Kill()
		n.start()
		n.wantEnd("", "data inconsistency")
		nodes[1].start()
		nodes[1].serving()

		putBack()
		n.start()
		n.serving()
		accepted(t, func(ctx context.Context) error { return leader.Remove(ctx, id) })
		n.wantEnd(model.FaultRemoved, "removed")
		n.start()
		n.wantEnd(model.FaultRemoved, "removed")
	})
}

// lead makes n the leader, if one of the others is.
func (n *node) lead(others ...*node) {
	need.Eventually(n.t, patience, "the lead", func(ctx context.Context) error {
		s := n.serving()
		if s.IsLeader() {
			return nil
		}
		var err error
		for _, other := range others {
			err = other.MoveLeader(ctx, s.ID)
		}
		return errors.Join(errors.New("another member leads"), err)
	})
}

func TestTroubleOutsideTheDataIsNoFault(t *testing.T) {
	eachVersion(t, func(t *testing.T, b model.Binary) {
		n := newCluster(t, b, 1)[0]
		n.put(1, "kept")
		n.process.Kill()
		n.wantEnd("", "killed")

		n.start()
		n.serving()
		need.Error(t, Config{DataDir: n.DataDir}.Obstacle(t.Context()), "in use by another process")
		need.NoError(t, n.process.cmd.Process.Signal(unix.SIGABRT))
		n.wantEnd("", "SIGABRT")

		squatter, err := net.Listen("tcp", strings.TrimPrefix(n.ClientURLs[0], "http://"))
		need.NoError(t, err)
		n.start()
		n.wantEnd("", "address already in use")
		need.NoError(t, squatter.Close())

		good := n.Env
		n.Env = []string{"ETCD_QUOTA_BACKEND_BYTES=lots"}
		n.start()
		n.wantEnd("", "ETCD_QUOTA_BACKEND_BYTES")

		n.Env = good
		n.start()
		if s := n.serving(); s.Revision != 2 {
			t.Errorf("revision is %d", s.Revision)
		}
	})
}

func TestFullDiskIsNoFault(t *testing.T) {
	need.Root(t)
	eachVersion(t, func(t *testing.T, b model.Binary) {
		n := newNode(t, b, "n")
		disk := filepath.Dir(n.DataDir)
		if err := exec.Command(need.Program(t, "mount"), "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk).Run(); err != nil {
			need.Missing(t, "the right to mount: "+err.Error())
		}
		t.Cleanup(func() { need.NoError(t, unix.Unmount(disk, 0)) })
		n.start()
		n.wantEnd("", "no space left")
	})
}

func TestNewerStorageIsNoFault(t *testing.T) {
	t.Parallel()
	n := newCluster(t, BuiltIn(), 1)[0]
	n.await("a storage version", func(s *model.EtcdStatus) bool { return s.StorageVersion.Minor == 7 })
	n.stop()
	for version, message := range map[string]string{etcdbin.V36: "is not supported", etcdbin.V35: "invalid downgrade"} {
		n.Binary = release(t, version)
		n.start()
		if exit := n.ended(); exit.Fault != "" || !strings.Contains(exit.Message, message) {
			t.Errorf("%s ended with %+v", version, exit)
		}
	}
}

func TestOnlyTheFatalLineNamesAFault(t *testing.T) {
	for name, text := range map[string]string{
		"a key's name": `{"level":"warn","msg":"apply request took too long","error":"crc mismatch has already been bootstrapped"}`,
		"a bug":        "panic: runtime error: invalid memory address or nil pointer dereference",
	} {
		var s exitLog
		for l := range strings.Lines(text) {
			s.hear(parseLine([]byte(l)))
		}
		if exit := s.exit("exit status 2", true); exit.Fault != "" {
			t.Errorf("%s: %+v", name, exit)
		}
	}
}
