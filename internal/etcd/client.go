package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/connectivity"

	"etcd-manager/internal/model"
)

// quorumLimit is how long Status waits for a quorum.
const quorumLimit = time.Second

// Client calls one member. Its own methods make one attempt, and fail at once
// while nothing listens.
type Client struct {
	target      target
	raw         *clientv3.Client
	cluster     pb.ClusterClient
	maintenance pb.MaintenanceClient
	userLookups atomic.Int64
}

// Dial prepares a connection to one client URL, and does not wait for it.
func Dial(url string, tls *tls.Config) (*Client, error) {
	return target{url: url, tls: tls, dial: func(ctx context.Context, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}}.client()
}

type dialer func(ctx context.Context, address string) (net.Conn, error)

// target is how a member is reached.
type target struct {
	url  string
	tls  *tls.Config
	dial dialer
}

func (t target) client() (*Client, error) {
	raw, err := t.connect(t.dial)
	if err != nil {
		return nil, err
	}
	conn := raw.ActiveConnection()
	return &Client{target: t, raw: raw, cluster: pb.NewClusterClient(conn), maintenance: pb.NewMaintenanceClient(conn)}, nil
}

func (t target) connect(dial dialer, options ...grpc.DialOption) (*clientv3.Client, error) {
	raw, err := clientv3.New(clientv3.Config{
		Endpoints:          []string{t.url},
		TLS:                t.tls,
		Logger:             zap.NewNop(),
		MaxUnaryRetries:    1,       // Counts attempts.
		MaxCallSendMsgSize: 1 << 30, // The server has its own limit, which an operator can raise.
		DialOptions: append(options, grpc.WithContextDialer(dial), grpc.WithNoProxy(), grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 10 * time.Millisecond, Multiplier: 1.5, MaxDelay: 50 * time.Millisecond},
			MinConnectTimeout: 20 * time.Second,
		})),
	})
	if err != nil {
		return nil, fmt.Errorf("preparing a connection to etcd at %s: %w", t.url, err)
	}
	return raw, nil
}

// Raw is etcd's own client on the same connection. Its calls wait for the connection.
func (c *Client) Raw() *clientv3.Client { return c.raw }

// Close ends the connection.
func (c *Client) Close() error { return c.raw.Close() }

// AwaitConnection waits until the member takes calls, which etcd does once it has announced itself to a quorum.
func (c *Client) AwaitConnection(ctx context.Context) error {
	conn := c.raw.ActiveConnection()
	for state := conn.GetState(); state != connectivity.Ready; state = conn.GetState() {
		conn.Connect()
		if !conn.WaitForStateChange(ctx, state) {
			return ctx.Err()
		}
	}
	return nil
}

// failed names the call, and turns gRPC's errors into etcd's and the context's.
func failed(ctx context.Context, doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", doing, clientv3.ContextError(ctx, err))
}

// Status asks the member about itself; it writes nothing and reads no keys. A
// learner cannot list members, so it never reports a quorum. An etcd that has
// seen no quorum since it started answers no call, which is an error.
func (c *Client) Status(ctx context.Context) (*model.EtcdStatus, error) {
	first := ctx
	if c.raw.ActiveConnection().GetState() != connectivity.Ready {
		var cancel context.CancelFunc
		first, cancel = context.WithTimeout(ctx, quorumLimit)
		defer cancel()
	}
	r, err := c.maintenance.Status(first, &pb.StatusRequest{})
	if err != nil {
		return nil, failed(first, "asking etcd for its status", err)
	}
	s := readStatus(r)
	if s.Learner || s.Leader == 0 {
		return s, nil
	}
	limited, cancel := context.WithTimeout(ctx, quorumLimit)
	defer cancel()
	if list, err := c.cluster.MemberList(limited, &pb.MemberListRequest{Linearizable: true}); err != nil {
		s.QuorumError = oneLine(failed(limited, "asking etcd for a quorum's list of members", err).Error())
	} else {
		s.Quorum = true
		for _, m := range list.GetMembers() {
			s.Members = append(s.Members, model.EtcdMember{
				ID: model.MemberID(m.GetID()), Name: model.Name(m.GetName()),
				PeerURLs: m.GetPeerURLs(), ClientURLs: m.GetClientURLs(), Learner: m.GetIsLearner(),
			})
		}
	}
	if s.Version.Minor == 5 && slices.ContainsFunc(s.Members, func(m model.EtcdMember) bool { return m.Learner }) {
		s.DowngradeTo = c.downgradeTo35(limited)
	}
	return s, nil
}

// downgradeTo35 finds the downgrade that a 3.5 member's status leaves out, by asking
// whether a further one would be allowed.
func (c *Client) downgradeTo35(ctx context.Context) model.Version {
	_, err := c.maintenance.Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_VALIDATE, Version: "3.4.0"})
	if errors.Is(rpctypes.Error(err), rpctypes.ErrDowngradeInProcess) {
		return model.Version{Major: 3, Minor: 5}
	}
	return model.Version{}
}

func readStatus(r *pb.StatusResponse) *model.EtcdStatus {
	s := &model.EtcdStatus{
		ID:             model.MemberID(r.GetHeader().GetMemberId()),
		ClusterID:      model.MemberID(r.GetHeader().GetClusterId()),
		Leader:         model.MemberID(r.GetLeader()),
		Learner:        r.GetIsLearner(),
		Term:           r.GetRaftTerm(),
		Committed:      r.GetRaftIndex(),
		Applied:        r.GetRaftAppliedIndex(),
		Revision:       r.GetHeader().GetRevision(),
		Version:        looseVersion(r.GetVersion()),
		StorageVersion: looseVersion(r.GetStorageVersion()),
		DBSize:         r.GetDbSize(),
		DBInUse:        r.GetDbSizeInUse(),
	}
	if r.GetDowngradeInfo().GetEnabled() {
		s.DowngradeTo = looseVersion(r.GetDowngradeInfo().GetTargetVersion())
	}
	// These are the whole cluster's alarms. Listing them properly would write to the Raft log.
	for _, kind := range []model.AlarmKind{model.AlarmNoSpace, model.AlarmCorrupt} {
		if strings.Contains(strings.Join(r.GetErrors(), " "), string(kind)) {
			s.Alarms = append(s.Alarms, kind)
		}
	}
	return s
}

// AddLearner adds a member that does not vote.
func (c *Client) AddLearner(ctx context.Context, peerURLs []string) (model.MemberID, error) {
	r, err := c.cluster.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: peerURLs, IsLearner: true})
	return model.MemberID(r.GetMember().GetID()), failed(ctx, "adding a learner", err)
}

// Promote makes a learner a voter.
func (c *Client) Promote(ctx context.Context, id model.MemberID) error {
	_, err := c.cluster.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: uint64(id)})
	return failed(ctx, "promoting member "+id.String(), err)
}

// Remove takes a member out of the cluster.
func (c *Client) Remove(ctx context.Context, id model.MemberID) error {
	_, err := c.cluster.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: uint64(id)})
	return failed(ctx, "removing member "+id.String(), err)
}

// UpdatePeerURLs tells the cluster where a member now listens.
func (c *Client) UpdatePeerURLs(ctx context.Context, id model.MemberID, urls []string) error {
	_, err := c.cluster.MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: uint64(id), PeerURLs: urls})
	return failed(ctx, "updating the peer URLs of member "+id.String(), err)
}

// MoveLeader hands leadership from this member to another.
func (c *Client) MoveLeader(ctx context.Context, id model.MemberID) error {
	_, err := c.maintenance.MoveLeader(ctx, &pb.MoveLeaderRequest{TargetID: uint64(id)})
	return failed(ctx, "handing leadership to member "+id.String(), err)
}

// Defragment rewrites this member's database. The member serves nothing meanwhile.
func (c *Client) Defragment(ctx context.Context) error {
	_, err := c.maintenance.Defragment(ctx, &pb.DefragmentRequest{})
	return failed(ctx, "defragmenting", err)
}

// Disarm clears every member's alarm of one kind.
func (c *Client) Disarm(ctx context.Context, kind model.AlarmKind) error {
	r, err := c.maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	for _, a := range r.GetAlarms() {
		if err == nil && a.GetAlarm().String() == string(kind) {
			_, err = c.maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: a.GetMemberID(), Alarm: a.GetAlarm()})
		}
	}
	return failed(ctx, "clearing the "+string(kind)+" alarm", err)
}

// Hash hashes this member's keyspace at its current revision. It reads all of it.
func (c *Client) Hash(ctx context.Context) (model.KVHash, error) {
	r, err := c.maintenance.HashKV(ctx, &pb.HashKVRequest{})
	hash := model.KVHash{
		Revision:  cmp.Or(r.GetHashRevision(), r.GetHeader().GetRevision()), // 3.5 fills only the header.
		Compacted: r.GetCompactRevision(),
		Hash:      r.GetHash(),
	}
	return hash, failed(ctx, "hashing the keyspace", err)
}

// EnableDowngrade lets members restart on the minor version below.
func (c *Client) EnableDowngrade(ctx context.Context, to model.Version) error {
	_, err := c.maintenance.Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_ENABLE, Version: to.Series() + ".0"})
	return failed(ctx, "enabling the downgrade to "+to.Series(), err)
}

// CancelDowngrade undoes EnableDowngrade, if that is in force.
func (c *Client) CancelDowngrade(ctx context.Context) error {
	_, err := c.maintenance.Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_CANCEL})
	if errors.Is(rpctypes.Error(err), rpctypes.ErrNoInflightDowngrade) {
		return nil
	}
	return failed(ctx, "cancelling the downgrade", err)
}

// IsUnhealthy reports that etcd refused a change of membership, since it has not
// been connected to enough of its peers for the last 5 s.
func IsUnhealthy(err error) bool { return errors.Is(err, rpctypes.ErrUnhealthy) }

// IsNotYet reports that etcd refused a call for now, and may soon accept it.
// It goes by the text, so it also knows an error that a peer passed on.
func IsNotYet(err error) bool {
	return err != nil && slices.ContainsFunc([]error{
		rpctypes.ErrUnhealthy, rpctypes.ErrMemberNotEnoughStarted, rpctypes.ErrMemberLearnerNotReady,
		rpctypes.ErrNoLeader, rpctypes.ErrNotLeader, rpctypes.ErrLeaderChanged, rpctypes.ErrNotCapable,
		rpctypes.ErrTooManyRequests, rpctypes.ErrClusterVersionUnavailable,
	}, func(known error) bool { return errors.Is(err, known) || strings.Contains(err.Error(), known.Error()) })
}
