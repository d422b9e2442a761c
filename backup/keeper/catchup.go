package keeper

import (
	"context"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/wait"
)

const (
	catchUpLimit = 30 * time.Second
	catchUpPause = 10 * time.Millisecond
)

// CatchUp returns once the store holds every change that was made before the call. It has Run
// store the log at once. With the log off it takes a snapshot, unless the newest has everything.
func (k *Keeper) CatchUp(ctx context.Context, d Duty) error {
	limited, cancel := context.WithTimeout(ctx, catchUpLimit)
	defer cancel()
	now, err := d.Client.Get(limited, "\x00", clientv3.WithCountOnly())
	if err != nil {
		return fmt.Errorf("asking a quorum for its revision: %w", err)
	}
	for revision := now.Header.Revision; ; {
		var log *recorder
		var running, held bool
		k.locked(func() {
			log, running = k.log, k.session != nil && k.session.Token == d.Token
			held = running && k.newest.Token == k.session.history && max(k.stored, k.newest.Revision) >= revision
		})
		switch {
		case held:
			return nil
		case k.opts.LogInterval == 0:
			_, err := k.Snapshot(ctx, d)
			return err
		case running && log != nil && log.at() >= revision:
			log.ready.Send()
		}
		if wait.For(limited, catchUpPause) != nil {
			return fmt.Errorf("the store has not reached revision %d: `etcd-manager status` shows what holds the backups up", revision)
		}
	}
}
