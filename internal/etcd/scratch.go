package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"k8s.io/klog/v2"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/socket"
	"etcd-manager/internal/wait"
)

// These sockets lie in the child's working directory. etcd 3.5 wants a port in every URL.
const (
	scratchClientURL = "unix://client:0"
	scratchPeerURL   = "unix://peer:0"
)

// scratchLimit is far more than etcd takes to open the largest database on a slow disk.
const scratchLimit = 10 * time.Minute

// Scratch describes a throw-away etcd of one member.
type Scratch struct {
	Binary model.Binary
	// DataDir may be absent, or hold a cluster of one.
	DataDir string
	Env     []string
}

// StartScratch runs an etcd that only this user of this machine can reach, and
// waits until it serves. The caller closes the client and stops the process.
func StartScratch(ctx context.Context, s Scratch) (*Process, *Client, error) {
	env, err := s.environment()
	if err != nil {
		return nil, nil, err
	}
	log := klog.FromContext(ctx).WithValues("scratch", true)
	p, c, err := launchPrivate(log, child{binary: s.Binary, env: env, dataDir: s.DataDir}, scratchClientURL, nil)
	if err != nil {
		return nil, nil, err
	}
	if err := awaitQuorum(ctx, p, c); err != nil {
		_ = c.Close()
		p.Kill()
		return nil, nil, err
	}
	return p, c, nil
}

// launchPrivate starts an etcd whose URLs name sockets in its working directory. That
// is a private one beside the data, since an image may have no /tmp.
func launchPrivate(log klog.Logger, c child, clientURL string, tls *tls.Config) (p *Process, client *Client, err error) {
	parent := filepath.Dir(filepath.Clean(c.dataDir))
	if err = fsutil.MkdirAll(parent); err == nil {
		c.workDir, err = os.MkdirTemp(parent, ".etcd-sockets-")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("making a directory for etcd's sockets: %w", err)
	}
	if p, err = launch(log.V(2), c); err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(c.workDir))
	}
	_, name, _ := strings.Cut(clientURL, "://")
	dial := func(context.Context, string) (net.Conn, error) { return socket.Dial(filepath.Join(c.workDir, name)) }
	if client, err = (target{url: clientURL, tls: tls, dial: dial}).client(); err != nil {
		p.Kill()
		return nil, nil, err
	}
	return p, client, nil
}

func (s Scratch) environment() ([]string, error) {
	peer, client := []string{scratchPeerURL}, []string{scratchClientURL}
	identity, err := Config{
		Name: "scratch", Token: "scratch", DataDir: s.DataDir,
		PeerURLs: peer, ListenPeerURLs: peer, ClientURLs: client, ListenClientURLs: client,
	}.identity()
	if err != nil {
		return nil, err
	}
	// Only limits are taken over. Other settings could open a port or compact the data.
	all := given(s.Env)
	maps.DeleteFunc(all, func(key, _ string) bool {
		return !slices.Contains([]string{"QUOTA_BACKEND_BYTES", "MAX_REQUEST_BYTES", "MAX_TXN_OPS", "UNSAFE_NO_FSYNC"}, key)
	})
	maps.Copy(all, identity)
	all["HEARTBEAT_INTERVAL"], all["ELECTION_TIMEOUT"] = "10", "100" // It has nobody to wait for.
	all["ENABLE_GRPC_GATEWAY"] = "false"
	return all.render(nil, s.Binary.Actual, s.Env), nil
}

// ExitError reports a scratch etcd that ended before it served.
type ExitError struct {
	Exit
}

func (e *ExitError) Error() string {
	return "etcd did not start: " + e.Message
}

// ErrScratchSilent reports a scratch etcd that neither served nor ended in its time.
var ErrScratchSilent = fmt.Errorf("etcd did not serve within %s", scratchLimit)

// awaitQuorum takes a refusal by etcd's own authentication for an answer: etcd checks
// the caller only once it has a quorum, and has applied its log.
func awaitQuorum(ctx context.Context, p *Process, c *Client) error {
	ctx, cancel := context.WithTimeoutCause(ctx, scratchLimit, ErrScratchSilent)
	defer cancel()
	var last error
	for {
		attempt, cancel := context.WithTimeout(ctx, 10*time.Second)
		_, err := c.cluster.MemberList(attempt, &pb.MemberListRequest{Linearizable: true})
		cancel()
		if err = rpctypes.Error(err); err == nil || errors.Is(err, rpctypes.ErrUserEmpty) {
			return nil
		}
		if exit := p.Exit(); exit != (Exit{}) {
			return &ExitError{Exit: exit}
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		if wait.For(ctx, 10*time.Millisecond) != nil {
			return fmt.Errorf("waiting for a scratch etcd: %w; its last answer: %w", context.Cause(ctx), last)
		}
	}
}
