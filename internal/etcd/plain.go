package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"syscall"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"google.golang.org/protobuf/proto"

	"etcd-manager/internal/model"
)

// The functions here are for a data directory that others may start etcd on too.

// LogOwner reads whose write-ahead log a data directory holds.
func LogOwner(dataDir string) (member, cluster model.MemberID, err error) {
	paths, err := logFiles(dataDir)
	if err != nil {
		return 0, 0, err
	}
	if len(paths) == 0 {
		return 0, 0, fmt.Errorf("%s has no write-ahead log: %w", datadir.ToWALDir(dataDir), fs.ErrNotExist)
	}
	f, err := os.OpenFile(paths[0], os.O_RDONLY|syscall.O_NONBLOCK, 0) // Opening a pipe would wait for ever.
	if err != nil {
		return 0, 0, err
	}
	defer f.Close()
	for decoder := wal.NewDecoder(fileutil.NewFileReader(f)); ; {
		var record walpb.Record
		var owner pb.Metadata
		err := decoder.Decode(&record)
		switch {
		case err == nil && record.GetType() == wal.CrcType:
			decoder.UpdateCRC(record.GetCrc())
			continue
		case err == nil && record.GetType() == wal.MetadataType && proto.Unmarshal(record.GetData(), &owner) == nil:
			return model.MemberID(owner.GetNodeID()), model.MemberID(owner.GetClusterID()), nil
		}
		return 0, 0, errors.Join(fmt.Errorf("%s is %w: it names no member", paths[0], ErrDamaged), err)
	}
}

// StoredMembers lists the members that a stopped member's database knows.
func StoredMembers(dataDir string) (all []model.EtcdMember, err error) {
	err = viewDatabase(dataDir, func(tx *bbolt.Tx) error {
		members := tx.Bucket([]byte("members"))
		if members == nil {
			return nil
		}
		return members.ForEach(func(_, value []byte) error {
			var m struct {
				ID       uint64     `json:"id"`
				Name     model.Name `json:"name"`
				PeerURLs []string   `json:"peerURLs"`
				Learner  bool       `json:"isLearner"`
			}
			err := json.Unmarshal(value, &m)
			all = append(all, model.EtcdMember{ID: model.MemberID(m.ID), Name: m.Name, PeerURLs: m.PeerURLs, Learner: m.Learner})
			return err
		})
	})
	return all, err
}

// ClusterVersion reads the minor version at which a stopped member's cluster last
// worked. Unlike StorageVersion it is there in 3.5 too. It is zero if none was agreed.
func ClusterVersion(dataDir string) (v model.Version, err error) {
	err = viewDatabase(dataDir, func(tx *bbolt.Tx) error {
		if cluster := tx.Bucket([]byte("cluster")); cluster != nil {
			v = looseVersion(string(cluster.Get([]byte("clusterVersion"))))
		}
		return nil
	})
	return v, err
}

// Exclude fails if an etcd has the data directory or a peer port. It holds the ports until
// release is called. etcd listens before it opens its data, so none can start meanwhile.
func Exclude(ctx context.Context, dataDir string, listenPeerURLs []string) (release func(), err error) {
	db := datadir.ToBackendFileName(dataDir)
	if info, err := os.Stat(db); err == nil {
		if err := usable(db, fs.FileInfoToDirEntry(info), nil); err != nil {
			return nil, err
		}
	}
	var held []net.Listener
	release = func() {
		for _, l := range held {
			_ = l.Close() // Nothing was accepted.
		}
	}
	for _, text := range listenPeerURLs {
		var l net.Listener
		u, err := url.Parse(text)
		if err == nil {
			l, err = new(net.ListenConfig).Listen(ctx, "tcp", u.Host)
		}
		switch {
		case err == nil:
			held = append(held, l)
		case !errors.Is(err, syscall.EADDRNOTAVAIL): // No etcd can listen there either.
			release()
			return nil, err
		}
	}
	return release, nil
}

// Honours reports whether etcd gets a variable as it is given, and knows it.
func Honours(variable string) bool {
	for key := range given([]string{variable + "=set"}) {
		return classes()[newestName(key)] == works
	}
	return tunesRuntime(variable)
}
