package backup

import (
	"time"

	"etcd-manager/internal/model"
)

// Latest stays until the system tests use model.LatestBackup.
const Latest = model.LatestBackup

// Verified describes a backup that a real etcd has served.
type Verified struct {
	Revision int64     `json:"revision"`
	Time     time.Time `json:"time"`
	// Keys is -1 if etcd's own authentication keeps them from being counted.
	Keys        int64         `json:"keys"`
	Size        int64         `json:"size"`
	EtcdVersion model.Version `json:"etcdVersion"`
}
