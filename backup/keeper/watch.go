package keeper

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
)

var errGap = errors.New("etcd no longer has the changes that follow the log")

// watch hands each transaction after a revision to add, until that or the watch fails, and
// tells current whether it has caught up. It reads etcd's stream itself, because the client
// library buffers without limit.
func watch(ctx context.Context, conn *grpc.ClientConn, position int64, current func(bool), add func(events []*mvccpb.Event, now time.Time, late bool) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer current(false)
	stream, err := etcdserverpb.NewWatchClient(conn).Watch(ctx, grpc.MaxCallRecvMsgSize(math.MaxInt32))
	if err != nil {
		return err
	}
	// A watch may start at the compacted revision, of which only a part may be left.
	// So it starts at one that is already recorded.
	request := &etcdserverpb.WatchCreateRequest{Key: []byte{0}, RangeEnd: []byte{0}, StartRevision: position, Fragment: true}
	if err := stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: request}}); err != nil {
		return err
	}
	var partial []*mvccpb.Event // The start of a transaction that spans fragments.
	var head, backlog int64     // etcd's revision now, and when the watch began.
	for {
		response, err := stream.Recv()
		switch {
		case err != nil:
			return err
		case response.CompactRevision != 0:
			return errGap
		case response.Canceled:
			return fmt.Errorf("etcd ended the watch: %s", response.CancelReason)
		case response.Created && response.Header.GetRevision() < position:
			return fmt.Errorf("etcd is at revision %d, behind the backups at %d", response.Header.GetRevision(), position)
		case response.Created:
			backlog = response.Header.GetRevision()
		}
		head = response.Header.GetRevision()
		events, now := response.Events, time.Now()
		if len(partial) > 0 {
			events = append(partial, events...)
		}
		for len(events) > 0 {
			revision, n := events[0].Kv.ModRevision, 1
			for n < len(events) && events[n].Kv.ModRevision == revision {
				n++
			}
			if n == len(events) && response.Fragment {
				break
			}
			if revision > position+1 {
				return errGap
			}
			if revision > position {
				if err := add(events[:n], now, revision <= backlog || revision < head); err != nil {
					return err
				}
				position = revision
			}
			events = events[n:]
		}
		partial = events
		current(position >= head)
	}
}
