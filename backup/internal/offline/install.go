package offline

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/etcdutl/v3/snapshot"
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
	// etcd's bump is relative to the last key.
	f.Revision = max(j.StartAbove, f.Revision) + 1
	return f.Result, j.restore(j.File, f, f.Revision-f.lastKey)
}

func (j *Install) restore(file string, f facts, bump int64) error {
	if err := CheckVersion(f.Version, j.Target); err != nil {
		return err
	}
	if err := CheckSpace(filepath.Dir(j.DataDir), f.Size+WALSpace, j.Reserve); err != nil {
		return err
	}
	cfg := snapshot.RestoreConfig{
		SnapshotPath: file, OutputDataDir: j.DataDir, SkipHashCheck: true,
		Name: string(j.Name), InitialClusterToken: string(j.Token),
		RevisionBump: uint64(bump), MarkCompacted: bump > 0,
	}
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
	if err := snapshot.NewV3(zap.NewNop()).Restore(cfg); err != nil {
		return err
	}
	db, err := open(datadir.ToBackendFileName(j.DataDir), false)
	if err != nil {
		return err
	}
	return errors.Join(db.Update(j.forgetOldCluster), db.Sync(), db.Close())
}

// forgetOldCluster replaces what etcdutl leaves of the cluster that the data came
// from: its alarms, version, pending downgrade and Raft configuration.
func (j *Install) forgetOldCluster(tx *bolt.Tx) error {
	stale := [][]byte{schema.Cluster.Name()}
	if j.Survivor == "" {
		stale = append(stale, schema.Alarm.Name())
	}
	for _, name := range stale {
		if tx.Bucket(name) != nil {
			if err := tx.DeleteBucket(name); err != nil {
				return err
			}
		}
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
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
