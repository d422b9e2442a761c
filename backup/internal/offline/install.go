package offline

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// WALSpace is what etcd sets aside for its log: one file, and the next.
const WALSpace = 128 << 20

// Install makes DataDir, the data directory of one of a generation's founders.
// It syncs files but not directories.
type Install struct {
	// File is a snapshot, whose checksum is the caller's to verify.
	File string
	// Survivor, given instead of File, is a stopped member's data directory.
	// DataDir then continues its history: no revision is skipped, alarms stay,
	// and etcd has the rest of the survivor's log to apply when it starts.
	Survivor string
	// CommittedOnly leaves out the entries that the survivor does not know to be committed.
	CommittedOnly bool

	DataDir    string
	Name       model.Name
	Token      model.Token
	Founders   []model.Founder
	StartAbove int64
	Target     model.Version
	Reserve    int64
}

func (j *Install) run() (Result, error) {
	if j.Survivor != "" {
		return j.continueSurvivor()
	}
	f, err := inspect(j.File)
	if err != nil {
		return Result{}, err
	}
	f.Revision = max(j.StartAbove, f.Revision) + 1
	return f.Result, j.restore(j.File, f, f.Revision)
}

// restore makes the data directory of a database. Unless startAt is zero, that becomes
// its revision, and all earlier ones count as compacted.
//
// etcdutl opens a database four times, and walks every page each time. So it gets an
// empty one, and what it has written there moves into the real one.
func (j *Install) restore(file string, f facts, startAt int64) error {
	if err := CheckVersion(f.Version, j.Target); err != nil {
		return err
	}
	if err := CheckSpace(filepath.Dir(j.DataDir), f.Size+WALSpace, j.Reserve); err != nil {
		return err
	}
	if err := j.foundEmpty(); err != nil {
		return err
	}
	path := datadir.ToBackendFileName(j.DataDir)
	return view(path, func(founded *bolt.Tx) error {
		if err := os.Remove(path); err != nil { // It stays open.
			return err
		}
		if err := copyHead(file, path, f.Size); err != nil {
			return err
		}
		db, err := open(path, false)
		if err != nil {
			return err
		}
		return errors.Join(db.Update(func(tx *bolt.Tx) error {
			if err := takeIdentity(tx, founded); err != nil {
				return err
			}
			return errors.Join(j.forgetOldCluster(tx), skipTo(tx, startAt))
		}), db.Sync(), db.Close())
	})
}

// foundEmpty has etcdutl make DataDir, with the founders' log and no keys.
func (j *Install) foundEmpty() (err error) {
	empty := j.DataDir + ".empty"
	if err := errors.Join(fsutil.MkdirAll(filepath.Dir(empty)), os.RemoveAll(empty)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(empty)) }()
	err = write(empty, 0, func(w *writer) error {
		for _, bucket := range schema.AllBuckets {
			if _, err := w.bucket(bucket.Name()); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	cfg := snapshot.RestoreConfig{SnapshotPath: empty, OutputDataDir: j.DataDir, SkipHashCheck: true, Name: string(j.Name), InitialClusterToken: string(j.Token)}
	var cluster []string
	for _, founder := range j.Founders {
		if founder.Name == j.Name {
			cfg.PeerURLs = founder.PeerURLs
		}
		for _, url := range founder.PeerURLs {
			cluster = append(cluster, fmt.Sprintf("%s=%s", founder.Name, url))
		}
	}
	cfg.InitialCluster = strings.Join(cluster, ",")
	return snapshot.NewV3(zap.NewNop()).Restore(cfg)
}

// copyHead copies the pages of a database, without a checksum or spare room after them.
func copyHead(from, to string, size int64) error {
	in, err := os.Open(from)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(to, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = io.CopyN(out, in, size)
	return errors.Join(err, out.Close())
}

// takeIdentity gives a database the members of a founded one, and its place in the log.
func takeIdentity(tx, founded *bolt.Tx) error {
	if err := emptyBuckets(tx, schema.Members, schema.MembersRemoved); err != nil {
		return err
	}
	return errors.Join(
		founded.Bucket(schema.Members.Name()).ForEach(tx.Bucket(schema.Members.Name()).Put),
		founded.Bucket(schema.Meta.Name()).ForEach(tx.Bucket(schema.Meta.Name()).Put))
}

func emptyBuckets(tx *bolt.Tx, buckets ...backend.Bucket) error {
	for _, bucket := range buckets {
		if err := tx.DeleteBucket(bucket.Name()); err != nil && !errors.Is(err, bolterrors.ErrBucketNotFound) {
			return err
		}
		if _, err := tx.CreateBucket(bucket.Name()); err != nil {
			return err
		}
	}
	return nil
}

// skipTo raises the revision as etcdutl's --bump-revision and --mark-compacted do.
func skipTo(tx *bolt.Tx, revision int64) error {
	if revision == 0 {
		return nil
	}
	key := revisionKey(revision, 0)
	return errors.Join(tx.Bucket(schema.Key.Name()).Put(key, []byte{}), tx.Bucket(schema.Meta.Name()).Put(schema.ScheduledCompactKeyName, key))
}

// forgetOldCluster replaces what is left of the cluster that the data came
// from: its alarms, version, pending downgrade and Raft configuration.
func (j *Install) forgetOldCluster(tx *bolt.Tx) error {
	stale := []backend.Bucket{schema.Cluster}
	if j.Survivor == "" {
		stale = append(stale, schema.Alarm)
	}
	if err := emptyBuckets(tx, stale...); err != nil {
		return err
	}
	confState, err := encodeConfState(tx.Bucket(schema.Members.Name()))
	if err != nil {
		return err
	}
	meta, version := tx.Bucket(schema.Meta.Name()), []byte(j.Target.Series()+".0")
	// The formats of 3.5, 3.6 and 3.7 differ in the storage version alone, which 3.5 lacks.
	if j.Target.CompareMinor(model.Version{Major: 3, Minor: 6}) < 0 {
		err = meta.Delete(schema.MetaStorageVersionName)
	} else {
		err = meta.Put(schema.MetaStorageVersionName, version)
	}
	return errors.Join(err,
		meta.Put(schema.MetaConfStateName, confState),
		tx.Bucket(schema.Cluster.Name()).Put(schema.ClusterClusterVersionKeyName, version))
}

func encodeConfState(members *bolt.Bucket) ([]byte, error) {
	var state struct {
		Voters    []uint64 `json:"voters"`
		AutoLeave bool     `json:"auto_leave"`
	}
	err := members.ForEach(func(k, _ []byte) error {
		id, err := strconv.ParseUint(string(k), 16, 64)
		state.Voters = append(state.Voters, id)
		return err
	})
	if err != nil {
		return nil, err
	}
	return json.Marshal(state)
}

// ReserveAt is room for etcd's next log file, and for its database to grow.
func ReserveAt(dir string) (int64, error) {
	_, total, err := fsutil.Space(dir)
	return WALSpace/2 + min(total/20, 1<<30), err
}
