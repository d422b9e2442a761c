package etcd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"k8s.io/klog/v2"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// These sockets lie in the child's working directory. etcd 3.5 wants a port in every URL.
const (
	scratchSocket    = "client:0"
	scratchClientURL = "unix://" + scratchSocket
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
	dir, err := socketDir(s.DataDir)
	if err != nil {
		return nil, nil, fmt.Errorf("making a directory for etcd's sockets: %w", err)
	}
	cleanUp := func() {
		_ = dir.Close()
		_ = os.RemoveAll(dir.Name())
	}
	path := socketPath(dir, scratchSocket)
	p, err := launch(klog.FromContext(ctx).WithValues("scratch", true).V(2), child{binary: s.Binary, env: env, dataDir: s.DataDir, workDir: dir.Name(), cleanUp: cleanUp})
	if err != nil {
		cleanUp()
		return nil, nil, err
	}
	c, err := target{url: scratchClientURL, dial: func(ctx context.Context, _ string) (net.Conn, error) {
		if p.Exit() != (Exit{}) { // The path may now lead to another directory.
			return nil, net.ErrClosed
		}
		return new(net.Dialer).DialContext(ctx, "unix", path)
	}}.client()
	if err == nil {
		if err = awaitQuorum(ctx, p, c); err == nil {
			return p, c, nil
		}
		_ = c.Close()
	}
	p.Kill()
	return nil, nil, err
}

func socketDir(dataDir string) (*os.File, error) {
	dataDir, err := filepath.Abs(dataDir)
	if err != nil {
		return nil, err
	}
	if err := fsutil.MkdirAll(filepath.Dir(dataDir)); err != nil {
		return nil, err
	}
	name, err := os.MkdirTemp(socketParent(filepath.Dir(dataDir)), ".etcd-sockets-")
	if err != nil {
		return nil, err
	}
	return os.Open(name)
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
