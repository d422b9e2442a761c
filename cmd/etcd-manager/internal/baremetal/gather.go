package baremetal

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/stores"
)

// gather links into a cluster's folder what that cluster wrote at the top of the
// directory. The top stays as it is, for other clusters and for kOps' etcd-manager.
func gather(ctx context.Context, c config.Cluster) error {
	notePath := filepath.Join(c.BackupStore, noteFile)
	before, err := fsutil.ReadJSON[note](notePath)
	first := errors.Is(err, fs.ErrNotExist)
	if err != nil && !first {
		return err
	}
	top, err := stores.Open(c.SharedDir, nil)
	if err != nil {
		return err
	}
	objects, err := listTop(ctx, top)
	if err != nil {
		return err
	}
	after, changed := before, map[string]bool{}
	for _, o := range objects {
		if o.Modified.After(before.Seen) {
			changed[unitOf(o.Key)] = true
		}
		if o.Modified.After(after.Seen) {
			after.Seen = o.Modified
		}
	}
	if !first && len(changed) == 0 {
		return nil
	}
	owners, err := readOwners(ctx, c, top, objects)
	if err != nil {
		return err
	}
	var taken []string
	for _, o := range objects {
		if !changed[unitOf(o.Key)] {
			continue
		}
		switch whose, err := owners.of(ctx, o.Key); {
		case err != nil:
			return err
		case whose == ours:
			taken = append(taken, o.Key)
		case whose == theirs:
			after.Shared = true
		}
	}
	if err := linkAll(ctx, c, taken); err != nil {
		return err
	}
	if len(taken) > 0 || after.Shared {
		klog.FromContext(ctx).Info("Linked this cluster's earlier backups into its folder", "from", c.SharedDir, "to", c.BackupStore, "files", len(taken), "othersLeft", after.Shared)
	}
	return fsutil.WriteJSON(notePath, after)
}

// listTop leaves the clusters' folders out. The name of a backup starts with its year.
func listTop(ctx context.Context, top store.Store) (all []store.Object, err error) {
	for _, prefix := range []string{"2", logPrefix, controlPrefix} {
		objects, err := top.List(ctx, prefix)
		if err != nil {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}

// unitOf names what is taken as a whole: a backup's folder, or any other file.
func unitOf(key string) string {
	if strings.HasPrefix(key, logPrefix) || strings.HasPrefix(key, controlPrefix) {
		return key
	}
	name, _, _ := strings.Cut(key, "/")
	return name
}

func linkAll(ctx context.Context, c config.Cluster, keys []string) error {
	if err := fsutil.MkdirAll(c.BackupStore); err != nil {
		return err
	}
	// A backup exists once its metadata does, whose name starts with "_" and so sorts first.
	for _, key := range slices.Backward(keys) {
		to := filepath.Join(c.BackupStore, key)
		if err := fsutil.MkdirAll(filepath.Dir(to)); err != nil {
			return err
		}
		if err := link(ctx, filepath.Join(c.SharedDir, key), to); err != nil {
			return err
		}
	}
	return nil
}

// link copies where the filesystem has no hard links, or the folder is on another.
func link(ctx context.Context, from, to string) error {
	err := os.Link(from, to)
	if err == nil || errors.Is(err, fs.ErrExist) {
		return fsutil.SyncDir(filepath.Dir(to))
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	dir, err := stores.Open(filepath.Dir(to), nil)
	if err != nil {
		return err
	}
	return dir.Put(ctx, filepath.Base(to), source)
}
