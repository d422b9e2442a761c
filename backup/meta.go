package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// meta is kOps' metadata file. kOps' etcd-manager fails on any other field.
type meta struct {
	EtcdVersion model.Version `json:"etcdVersion,omitzero"`
	Timestamp   int64         `json:"timestamp,string"`
	ClusterSpec model.Spec    `json:"clusterSpec"`
}

// facts is our own file beside a snapshot.
type facts struct {
	Generation  model.Token   `json:"generation,omitempty"`
	Revision    int64         `json:"revision"`
	Time        time.Time     `json:"time"`
	EtcdVersion model.Version `json:"etcdVersion,omitzero"`
	// Size and SHA256 are of the snapshot, and StoredSize of its object.
	Size       int64  `json:"size"`
	SHA256     string `json:"sha256"`
	StoredSize int64  `json:"storedSize"`
	// StoredSHA256 is of an encrypted object, which can then be checked without its key.
	StoredSHA256 string `json:"storedSHA256,omitempty"`
	// Fingerprint is of a revision at or after the snapshot's.
	Fingerprint *Fingerprint `json:"fingerprint,omitempty"`
	// AuthRevision is one that etcd's users and roles had reached, or zero with authentication off.
	AuthRevision uint64 `json:"authRevision,omitempty"`
}

func (r *Repository) readMeta(ctx context.Context, s catalog.Snapshot) (model.Version, error) {
	data, err := r.get(ctx, s.MetaKey(), maxSmallFile)
	if err != nil {
		return model.Version{}, err
	}
	var m struct { // Protobuf's JSON allows both spellings.
		Camel model.Version `json:"etcdVersion"`
		Snake model.Version `json:"etcd_version"`
	}
	if err := json.Unmarshal(text.Decode(data), &m); err != nil {
		return model.Version{}, Refuse("%s is corrupt: %w", s.MetaKey(), err)
	}
	return cmp.Or(m.Camel, m.Snake), nil
}
