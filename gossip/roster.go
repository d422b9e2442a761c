package gossip

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
	"k8s.io/klog/v2"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// bootSeparator cannot occur in a member's name.
const bootSeparator = "@"

// identity is our metadata: the time of this boot, in nanoseconds as eight
// bytes. Readers ignore what follows. A wrong clock can only make a dead boot
// hide a live one until the probes find it dead.
type identity struct{ started time.Time }

func (i identity) NodeMeta(int) []byte {
	return binary.BigEndian.AppendUint64(nil, uint64(i.started.UnixNano()))
}
func (identity) NotifyMsg([]byte)                {}
func (identity) GetBroadcasts(int, int) [][]byte { return nil }
func (identity) LocalState(bool) []byte          { return nil }
func (identity) MergeRemoteState([]byte, bool)   {}

// boot is one run of a peer.
type boot struct {
	model.Peer
	node    string
	started uint64
}

func parseBoot(n *memberlist.Node) (boot, bool) {
	name, _, found := strings.Cut(n.Name, bootSeparator)
	addr, ok := netip.AddrFromSlice(n.Addr)
	if !found || !ok || n.Port == 0 || len(n.Meta) < 8 || model.Name(name).Validate() != nil {
		return boot{}, false
	}
	peer := model.Peer{Name: model.Name(name), Endpoint: netip.AddrPortFrom(addr.Unmap(), n.Port)}
	return boot{Peer: peer, node: n.Name, started: binary.BigEndian.Uint64(n.Meta)}, true
}

// roster copies memberlist's events, since the nodes that it hands out change
// under its own lock. Events arrive with that lock held, and must not block.
type roster struct {
	ctx  context.Context // For its logger.
	self model.Peer
	wake wait.Signal

	mu      sync.Mutex
	boots   map[string]boot
	arrived []netip.AddrPort
	changed bool
}

// These keep a panic of ours out of memberlist's goroutines, which recover from none.
func (r *roster) NotifyJoin(n *memberlist.Node)   { wait.LogPanic(r.ctx, func() { r.add(n) }) }
func (r *roster) NotifyUpdate(n *memberlist.Node) { r.NotifyJoin(n) }
func (r *roster) NotifyLeave(n *memberlist.Node)  { wait.LogPanic(r.ctx, func() { r.remove(n) }) }

func (r *roster) add(n *memberlist.Node) {
	b, ok := parseBoot(n)
	if !ok || b.Name == r.self.Name || b.Endpoint == r.self.Endpoint {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.boots[b.node] = b
	r.arrived, r.changed = append(r.arrived, b.Endpoint), true
	r.wake.Send()
}

func (r *roster) remove(n *memberlist.Node) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, ok := r.boots[n.Name]; ok {
		delete(r.boots, n.Name)
		r.changed = true
		r.wake.Send()
	}
}

// takeNews returns what happened since it was last called.
func (r *roster) takeNews() (arrived []netip.AddrPort, changed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	arrived, changed = r.arrived, r.changed
	r.arrived, r.changed = nil, false
	return arrived, changed
}

// alive keeps the newest boot of each name, and at each endpoint.
func (r *roster) alive() (peers []model.Peer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	newestFirst := slices.SortedFunc(maps.Values(r.boots), func(a, b boot) int {
		return cmp.Or(cmp.Compare(b.started, a.started), cmp.Compare(b.node, a.node))
	})
	for _, b := range newestFirst {
		if !slices.ContainsFunc(peers, func(p model.Peer) bool { return p.Name == b.Name || p.Endpoint == b.Endpoint }) {
			peers = append(peers, b.Peer)
		}
	}
	slices.SortFunc(peers, func(a, b model.Peer) int { return cmp.Compare(a.Name, b.Name) })
	return peers
}

func logChanges(logger klog.Logger, before, after []model.Peer) {
	for _, p := range before {
		if !slices.Contains(after, p) {
			logger.Info("Peer is gone", "peer", p.Name, "endpoint", p.Endpoint)
		}
	}
	for _, p := range after {
		if !slices.Contains(before, p) {
			logger.Info("Peer is alive", "peer", p.Name, "endpoint", p.Endpoint)
		}
	}
}
