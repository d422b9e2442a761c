package daemon

import (
	"cmp"
	"fmt"

	"etcd-manager/backup/mirror"
	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/mounts"
	"etcd-manager/internal/store"
)

// newMirror opens the copies of a cluster's store.
func newMirror(d config.Daemon, c config.Cluster, from store.Store) (*mirror.Mirror, error) {
	sites, err := d.OpenCopies(c)
	if err != nil {
		return nil, err
	}
	var copies []mirror.Destination
	for i, site := range sites {
		copies = append(copies, mirror.Destination{Store: copyGuard(d, c, i).Store(site.Store), Parents: site.Parents})
	}
	return mirror.New(from, copies, mirror.Retention{
		Hourly: *cmp.Or(c.Copies.HourlyRetention, &c.HourlyRetention),
		Daily:  *cmp.Or(c.Copies.DailyRetention, &c.DailyRetention),
		Log:    *cmp.Or(c.Copies.LogRetention, &c.ChangeLogRetention),
	}), nil
}

// CheckCopy fails while the mount of a copy in a directory is missing. It only reads.
func CheckCopy(d config.Daemon, c config.Cluster, i int, s store.Store) error {
	return copyGuard(d, c, i).CheckStore(s)
}

func copyGuard(d config.Daemon, c config.Cluster, i int) mounts.Guard {
	return guard(d, c, fmt.Sprint("copy", i+1))
}
