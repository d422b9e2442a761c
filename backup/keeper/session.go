package keeper

import (
	"context"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"k8s.io/klog/v2"

	"etcd-manager/internal/model"
)

// etcdLimit ends a call that etcd should answer at once.
const etcdLimit = 10 * time.Second

// session is a Duty for the life of one etcd process. Disks can be put back only while
// etcd is down, so what is shown of its history holds for just that long.
type session struct {
	Duty
	// feed reaches that process, and never a later one.
	feed *clientv3.Client
	// history is the token under which the backups are filed.
	history model.Token
	secret  []byte
	log     klog.Logger
}

// connect starts a session, which has no history yet. The caller closes its feed.
func (k *Keeper) connect(ctx context.Context, d Duty) (*session, error) {
	if err := d.Token.Validate(); err != nil {
		return nil, err
	}
	feed, err := d.Feed()
	if err != nil {
		return nil, err
	}
	s := &session{Duty: d, feed: feed, secret: k.opts.Secret, log: klog.FromContext(ctx)}
	if _, err := s.status(ctx); err != nil {
		_ = feed.Close()
		return nil, err
	}
	return s, nil
}

func (s *session) conn() *grpc.ClientConn { return s.feed.ActiveConnection() }

// awaitEnd returns once the process is gone, or the context has ended.
func (s *session) awaitEnd(ctx context.Context) { s.conn().WaitForStateChange(ctx, connectivity.Ready) }

// status also shows that whatever any connection has read from etcd so far, since the
// session began, came from the session's process.
func (s *session) status(ctx context.Context) (*etcdserverpb.StatusResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, etcdLimit)
	defer cancel()
	status, err := etcdserverpb.NewMaintenanceClient(s.conn()).Status(ctx, &etcdserverpb.StatusRequest{})
	if err != nil {
		return nil, fmt.Errorf("asking etcd for its status: %w", rpctypes.Error(err))
	}
	return status, nil
}

// revision is the member's own if that has reached expected. Else it is a quorum's,
// since the member may merely lag.
func (s *session) revision(ctx context.Context, expected int64) (int64, error) {
	status, err := s.status(ctx)
	if err != nil || status.Header.Revision >= expected {
		return status.GetHeader().GetRevision(), err
	}
	ctx, cancel := context.WithTimeout(ctx, etcdLimit)
	defer cancel()
	read, err := etcdserverpb.NewKVClient(s.conn()).Range(ctx, &etcdserverpb.RangeRequest{Key: []byte{0}, CountOnly: true})
	if err != nil {
		return 0, fmt.Errorf("asking a quorum for its revision: %w", rpctypes.Error(err))
	}
	return read.Header.Revision, nil
}
