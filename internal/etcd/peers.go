package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"

	"etcd-manager/internal/model"
)

const (
	aliveLimit     = 2 * time.Second
	peerProbeLimit = 300 * time.Millisecond
)

// checkStalls reports whether the start-up corruption check would prolong an outage.
// etcd makes it before it answers its own peers, so members that start together wait
// 7 s for each of the others. It is worth that only while a quorum serves meanwhile.
func (c Config) checkStalls(ctx context.Context) bool {
	urls, err := c.storedPeerURLs()
	if err != nil || len(urls) == 0 {
		return false
	}
	var config *tls.Config
	if f := c.PeerTLS; f != nil {
		if config, err = (transport.TLSInfo{CertFile: f.Cert, KeyFile: f.Key, TrustedCAFile: f.CA}).ClientConfig(); err != nil {
			return false
		}
	}
	ctx, cancel := context.WithTimeout(ctx, peerProbeLimit)
	defer cancel()
	type answer struct{ alive, managed bool }
	answers := make(chan answer, len(urls))
	for _, url := range urls {
		go func() { answers <- answer{Alive(ctx, url, config), slices.Contains(c.ManagedPeerURLs, url)} }()
	}
	alive, starting := 0, false
	for range urls {
		if a := <-answers; !a.alive {
			starting = starting || a.managed
			continue
		}
		alive++
		if alive >= model.Quorum(len(urls)+1) {
			return false
		}
	}
	return alive == 0 || starting
}

// storedPeerURLs has one URL of each other voter that the member's database lists. The
// member itself may be listed at an address that it has left.
func (c Config) storedPeerURLs() (urls []string, err error) {
	members, err := StoredMembers(c.DataDir)
	for _, m := range members {
		if len(m.PeerURLs) > 0 && !m.Learner && m.Name != c.Name && !model.SharesURL(m.PeerURLs, c.PeerURLs) {
			urls = append(urls, m.PeerURLs[0])
		}
	}
	return urls, err
}

// Alive reports whether an etcd answers on a peer URL, which needs no quorum.
func Alive(ctx context.Context, peerURL string, tls *tls.Config) bool {
	return AskPeerPort(ctx, peerURL, tls) == nil
}

// ErrUnanswered means that a port takes connections and says nothing, as etcd's peer
// port does until the data is open. A firewall would not let the connection through.
var ErrUnanswered = errors.New("the port takes connections, and does not answer")

// AskPeerPort says why no etcd answers on a peer URL.
func AskPeerPort(ctx context.Context, peerURL string, tls *tls.Config) error {
	ctx, cancel := context.WithTimeout(ctx, aliveLimit)
	defer cancel()
	var connected atomic.Bool
	traced := httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{ConnectDone: func(_, _ string, err error) { connected.Store(err == nil) }})
	request, err := http.NewRequestWithContext(traced, http.MethodGet, strings.TrimSuffix(peerURL, "/")+"/version", nil)
	if err != nil {
		return err
	}
	once := &http.Transport{TLSClientConfig: tls, DisableKeepAlives: true, TLSHandshakeTimeout: 2 * aliveLimit}
	defer once.CloseIdleConnections()
	response, err := once.RoundTrip(request)
	if errors.Is(err, context.DeadlineExceeded) && connected.Load() {
		return fmt.Errorf("%s: %w: %w", peerURL, ErrUnanswered, err)
	} else if err != nil {
		return fmt.Errorf("asking %s: %w", peerURL, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, 1<<10))
	if response.StatusCode != http.StatusOK || !strings.Contains(string(body), `"etcdserver"`) {
		return errors.Join(fmt.Errorf("%s answers %q, and not as etcd does", peerURL, response.Status), err)
	}
	return nil
}
