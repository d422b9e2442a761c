package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/mirror"
	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/cmd/etcd-manager/internal/daemon"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/stores"
	"etcd-manager/internal/text"
)

// copyLagLimit allows for a snapshot that is on its way.
const copyLagLimit = 5 * time.Minute

func (e *exam) checkCopies(ctx context.Context) {
	const check = "copy"
	sites, err := e.daemon.OpenCopies(e.cluster)
	if err != nil {
		e.add(Fail, check, err.Error(), "correct --backup-copy or its variables")
		return
	}
	if len(sites) == 0 {
		e.add(Skipped, check, "the store is not copied: --backup-copy keeps one at a second site", "")
	}
	for i, site := range sites {
		fix := fmt.Sprintf("correct --backup-copy, create its bucket, and give its endpoint and keys in variables such as %[1]sS3_ENDPOINT and %[1]sS3_ACCESS_KEY_ID", config.CopyPrefix(i))
		_, local := store.Directory(site)
		if local {
			fix = "mount it, let the daemon's user write there, or correct --backup-copy"
		}
		switch err := e.tryCopy(ctx, i, site); {
		case backup.IsRefusal(err):
			e.add(Fail, check, err.Error(), "change --backup-copy: nothing is copied there")
		case err != nil:
			e.add(Fail, check, err.Error(), fix)
		case local || site.HasOwnVariables():
			e.ok(check, "%s can be read and written", site)
		default:
			e.ok(check, "%s can be read and written, with the daemon's own keys: no variable starts with %s", site, config.CopyPrefix(i))
		}
	}
	for _, c := range e.status.Backup.Copies {
		switch lag := c.Lag(e.status.Time); {
		case c.Error != "":
			e.add(Fail, check, fmt.Sprintf("%s is %s behind: %s", c.Store, text.Age(lag), c.Error), "mend that on the node that leads; the copy then catches up by itself")
		case lag > copyLagLimit:
			e.add(Warn, check, fmt.Sprintf("%s is %s behind", c.Store, text.Age(lag)), "check the link to it, and that the cluster has a leader")
		default:
			e.ok(check, "%s is %s behind", c.Store, text.Age(lag))
		}
	}
}

func (e *exam) tryCopy(ctx context.Context, i int, site stores.Site) error {
	ctx, cancel := context.WithTimeout(ctx, remoteLimit)
	defer cancel()
	if err := daemon.CheckCopy(e.daemon, e.cluster, i, site.Store); err != nil {
		return err
	}
	from, err := e.cluster.OpenStore(e.daemon.Env)
	if err != nil {
		return err
	}
	if err := mirror.Check(ctx, from, mirror.Destination{Store: site.Store, Parents: site.Parents}); err != nil {
		return err
	}
	if err := site.Probe(ctx); !errors.Is(err, store.ErrNoDeletes) {
		return err
	}
	return nil
}
