package keeper

import (
	"context"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"etcd-manager/internal/wait"
)

// keepUsers asks for a snapshot when etcd's users or roles have changed, or its
// authentication was turned on or off. Watches report none of that, so a restore from
// the log would undo it.
func (k *Keeper) keepUsers(ctx context.Context, s *session) {
	// Asking takes an entry in the Raft log. So it waits for entries that made no revision.
	known := int64(-1)
	for wait.For(ctx, max(k.opts.LogInterval, time.Second)) == nil {
		status, err := s.status(ctx)
		silent := int64(status.GetRaftAppliedIndex()) - status.GetHeader().GetRevision()
		// The manager looks its user up after our entry too. The two must not keep each other going.
		if s.UserLookups != nil {
			silent -= s.UserLookups()
		}
		if err == nil && silent == known {
			continue
		}
		var revision uint64
		if err == nil {
			revision, err = s.authRevision(ctx)
		}
		if err != nil { // The member's own report names an etcd that is down, or refuses us.
			s.log.V(1).Info("Cannot tell whether users have changed", "err", err)
			continue
		}
		known = silent + 1
		var changed bool
		k.locked(func() { changed, k.authRevision = revision != k.authRevision, revision })
		if changed {
			k.askForSnapshot()
		}
	}
}

// authRevision is zero while authentication is off.
func (s *session) authRevision(ctx context.Context) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, etcdLimit)
	defer cancel()
	status, err := etcdserverpb.NewAuthClient(s.conn()).AuthStatus(ctx, &etcdserverpb.AuthStatusRequest{})
	if err != nil {
		return 0, fmt.Errorf("asking etcd about its authentication: %w", rpctypes.Error(err))
	}
	if !status.Enabled {
		return 0, nil
	}
	return status.AuthRevision, nil
}
