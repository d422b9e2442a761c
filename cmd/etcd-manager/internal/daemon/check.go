package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"

	"etcd-manager/backup"
	"etcd-manager/cmd/etcd-manager/internal/baremetal"
	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/controller/member"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/mounts"
	"etcd-manager/internal/store"
	"etcd-manager/volumes"
	"etcd-manager/volumes/providers"
)

// CheckDir fails where the daemon would refuse dir as a member's directory, or wait
// for its mount. Dir is --data-dir or a volume's root, and need not exist. It only reads.
func CheckDir(d config.Daemon, c config.Cluster, dir string) error {
	if err := checkMounted(d, c, dir); err != nil {
		return err
	}
	contents, err := inspect(c, dir)
	if err == nil && c.Provider != "" {
		err = volumes.CheckIdentity(dir, c.Name, contents)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", dir, err)
	}
	if c.Provider == "" && !c.Kubeadm() {
		_, err = member.ReadName(dir)
	}
	return err
}

// CheckStore fails while the mount of a directory store is missing. It only reads.
func CheckStore(d config.Daemon, c config.Cluster, s store.Store) error {
	return storeGuard(d, c).CheckStore(s)
}

// CheckDisk fails where the daemon would refuse the disk of a volume that is attached
// and not mounted. It only reads.
func CheckDisk(ctx context.Context, d config.Daemon, c config.Cluster, p volumes.Provider, v volumes.Volume, device volumes.Device) error {
	opts := ClaimOptions(c, d)
	opts.NeverUsed = func(ctx context.Context, v volumes.Volume) error {
		s, err := baremetal.Open(c, d.Env)
		if err != nil {
			return err
		}
		repository, err := backup.Open(s, backup.Encryption{})
		if err = errors.Join(err, CheckStore(d, c, s)); err != nil {
			return err
		}
		return neverUsed(ctx, c.Name, controlfile.New(s), repository, p, v)
	}
	return volumes.CheckDisk(ctx, v, device, opts)
}

// checkMounted passes a directory that has the member's data, whatever it lies on:
// the operator has moved it there. Our other files prove nothing, since a start
// before the filesystem was first mounted leaves them beneath it.
func checkMounted(d config.Daemon, c config.Cluster, dir string) error {
	if mountsItself(c) {
		return nil
	}
	err := dataGuard(d, c).Check(guardedPath(dir))
	if err == nil {
		return nil
	}
	if contents, _ := inspect(c, dir); contents.HasData && errors.Is(err, mounts.ErrMissing) {
		return nil
	}
	return fmt.Errorf("%s: %w", dir, err)
}

// mountsItself reports whether the volumes are block devices, which the claim mounts and watches.
func mountsItself(c config.Cluster) bool {
	return c.Provider.Has(providers.CloudDisks)
}

// guardedPath is the deepest place in a member's directory that may be a mount, or a link to one.
func guardedPath(dir string) string { return filepath.Join(dir, "data") }

func dataGuard(d config.Daemon, c config.Cluster) mounts.Guard  { return guard(d, c, "data") }
func storeGuard(d config.Daemon, c config.Cluster) mounts.Guard { return guard(d, c, "store") }

func guard(d config.Daemon, c config.Cluster, use string) mounts.Guard {
	g := mounts.Guard{Note: filepath.Join(d.StateDir, use+"-mounts-"+url.PathEscape(c.Name)+".json")}
	if d.Containerized {
		g.HostRoot = config.HostRoot
	}
	return g
}
