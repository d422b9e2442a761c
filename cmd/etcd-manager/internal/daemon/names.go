package daemon

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/controller/member"
	"etcd-manager/discovery"
	"etcd-manager/gossip"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/volumes"
	"etcd-manager/volumes/providers"
)

// hostsInterval is how soon a block that someone else overwrote is put back.
const hostsInterval = 10 * time.Second

// names finds the peers, and keeps their names in the hosts file.
type names struct {
	cfg       config.Cluster
	self      model.Peer
	log       klog.Logger
	discovery *discovery.Discovery
	gossip    atomic.Pointer[gossip.Gossip]

	mu       sync.Mutex
	written  map[model.Name]netip.Addr
	checked  time.Time
	problems []string
}

func (n *node) newNames(ctx context.Context, p place, wake wait.Signal) *names {
	s := &names{cfg: n.cfg, self: model.Peer{Name: p.name, Endpoint: netip.AddrPortFrom(p.location.Address, n.cfg.Port)}, log: klog.FromContext(ctx)}
	opts := discovery.Options{
		Self: s.self, Join: n.cfg.Join, SeedsDir: n.cfg.SeedsDir, CacheFile: member.PeerCache(p.dir), PollInterval: n.cfg.PollInterval,
		OnChange: func() {
			if g := s.gossip.Load(); g != nil {
				g.Wake()
			}
			wake.Send()
		},
	}
	if n.cfg.Static != nil {
		opts.Static = map[model.Name][]string{}
		for _, node := range n.cfg.Static.Nodes {
			opts.Static[model.Name(node.ID)] = node.Hosts
		}
	}
	if n.listsMembers() {
		opts.List = n.listMembers
	}
	s.discovery = discovery.New(opts)
	return s
}

// listsMembers reports whether the provider knows of other machines' volumes.
func (n *node) listsMembers() bool {
	return n.provider != nil && !n.cfg.Provider.Has(providers.MountedDisks)
}

func (n *node) listMembers(ctx context.Context) (members []discovery.Member, err error) {
	holdings, err := volumes.Peers(ctx, n.provider, n.clusterTags())
	for _, h := range holdings {
		members = append(members, discovery.Member{Name: h.Volume.Member, OnMachine: h.Volume.Holder != "", Address: h.Address})
	}
	return members, err
}

func (n *node) deleted(ctx context.Context, name model.Name, volumeID string) (bool, error) {
	return volumes.Lost(ctx, n.provider, n.clusterTags(), name, volumeID)
}

func (n *node) clusterTags() []string {
	return volumes.Select(n.provider, n.cfg.VolumeTags, n.cfg.NameTag).Cluster
}

// beforeStart writes the block before etcd reads it: Go caches the file for 5 s.
func (s *names) beforeStart(state model.State) {
	s.syncHosts(true)
	addresses := s.discovery.Addresses()
	known := len(addresses)
	for _, f := range state.Known.Generation.Founders {
		if _, ok := addresses[f.Name]; !ok && f.Address.IsValid() && slices.Contains(state.Roster.Voters, f.Name) {
			addresses = maps.Clone(addresses)
			addresses[f.Name] = f.Address
		}
	}
	if s.cfg.HostsFile != "" && len(addresses) > known {
		_, _ = discovery.WriteHosts(s.cfg.HostsFile, s.cfg.Name, s.cfg.DNSSuffix, addresses)
	}
}

func (s *names) syncHosts(force bool) {
	if s.cfg.HostsFile == "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	addresses := s.discovery.Addresses()
	if !force && maps.Equal(addresses, s.written) && time.Since(s.checked) < hostsInterval {
		return
	}
	s.written, s.checked = addresses, time.Now()
	conflicts, err := s.discovery.WriteHosts(s.cfg.HostsFile, s.cfg.Name, s.cfg.DNSSuffix)
	var problems []string
	for _, line := range conflicts {
		problems = append(problems, fmt.Sprintf("%s gives a member's name another address; remove that line: %s", s.cfg.HostsFile, line))
	}
	if err != nil {
		problems = append(problems, err.Error())
	}
	if len(problems) > 0 && !slices.Equal(problems, s.problems) {
		s.log.Error(err, "The hosts file has a problem", "problems", problems)
	}
	s.problems = problems
}

func (s *names) warnings() []string {
	s.mu.Lock()
	all := slices.Clone(s.problems)
	s.mu.Unlock()
	if err := s.discovery.Problem(); err != nil {
		all = append(all, err.Error())
	}
	return all
}
