package discovery

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"time"

	"etcd-manager/internal/model"
)

const (
	forgetAfter = time.Hour // For a peer that is not a voter, and that no source names.
	maxKnown    = 64
)

// book decides what to believe. It does no I/O and reads no clock.
type book struct {
	self   model.Peer
	known  map[model.Name]sighting
	alive  map[model.Name]netip.AddrPort
	voters []model.Name // Sorted, and replaced whole. Empty while unknown.
	count  int
	seeds  []netip.AddrPort

	listing  []Member
	listedOK bool
	appeared map[model.Name]time.Time // Came alive, or became a voter, since the listing was asked for.
}

type sighting struct {
	endpoint netip.AddrPort
	at       time.Time
}

func (b *book) isPeer(p model.Peer) bool {
	return p.Name != b.self.Name && p.Name.Validate() == nil && usable(p.Endpoint) && p.Endpoint != b.self.Endpoint
}

func usable(e netip.AddrPort) bool {
	return e.IsValid() && e.Port() != 0 && !e.Addr().IsUnspecified()
}

// remember takes a source's word, unless the peer itself says otherwise.
func (b *book) remember(peers []model.Peer, now time.Time) {
	for _, p := range peers {
		if _, alive := b.alive[p.Name]; !alive && b.isPeer(p) {
			b.known[p.Name] = sighting{p.Endpoint, now}
		}
	}
}

// displaced reports whether a live peer has p's endpoint.
func (b *book) displaced(p model.Peer) bool {
	return slices.Contains(slices.Collect(maps.Values(b.alive)), p.Endpoint)
}

func (b *book) setAlive(peers []model.Peer, now time.Time) (changed bool) {
	alive := make(map[model.Name]netip.AddrPort, len(peers))
	for _, p := range peers {
		if b.isPeer(p) {
			alive[p.Name] = p.Endpoint
		}
	}
	if maps.Equal(alive, b.alive) {
		return false
	}
	for name, endpoint := range b.alive {
		b.known[name] = sighting{endpoint, now}
	}
	for name, endpoint := range alive {
		b.known[name] = sighting{endpoint, now}
		if _, was := b.alive[name]; !was {
			b.appeared[name] = now
		}
	}
	b.alive = alive
	return true
}

func (b *book) setExpected(names []model.Name, count int, now time.Time) (changed bool) {
	voters := slices.Sorted(slices.Values(names))
	if count == b.count && slices.Equal(voters, b.voters) {
		return false
	}
	for _, name := range voters {
		if name != b.self.Name && !slices.Contains(b.voters, name) {
			b.appeared[name] = now
		}
	}
	b.voters, b.count = voters, count
	return true
}

// setListing takes the answer to a poll that began at asked.
func (b *book) setListing(members []Member, ok bool, asked, now time.Time) {
	b.listedOK = ok
	maps.DeleteFunc(b.appeared, func(_ model.Name, at time.Time) bool { return !at.After(asked) })
	if !ok && len(members) == 0 {
		return
	}
	b.listing = slices.SortedFunc(slices.Values(members), func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
	for _, m := range members {
		b.remember([]model.Peer{{Name: m.Name, Endpoint: b.endpointOf(m)}}, now)
	}
}

// endpointOf adds the port, which a provider does not know.
func (b *book) endpointOf(m Member) netip.AddrPort {
	if known := b.known[m.Name].endpoint; known.Addr() == m.Address {
		return known
	}
	return netip.AddrPortFrom(m.Address, b.self.Endpoint.Port())
}

func (b *book) setSeeds(seeds []netip.AddrPort, static map[model.Name][]netip.AddrPort, now time.Time) {
	b.seeds = seeds
	for name, endpoints := range static {
		if name == b.self.Name || len(endpoints) == 0 {
			continue
		}
		b.seeds = append(b.seeds, endpoints...)
		best := endpoints[0]
		if known := b.known[name].endpoint; slices.Contains(endpoints, known) {
			best = known
		}
		b.remember([]model.Peer{{Name: name, Endpoint: best}}, now)
	}
}

func (b *book) onMachine(name model.Name) bool {
	return slices.ContainsFunc(b.listing, func(m Member) bool { return m.Name == name && m.OnMachine })
}

// listingOutdated guards against taking a volume for deleted or free because it
// is newer than the listing.
func (b *book) listingOutdated() bool {
	for name := range b.appeared {
		if !b.onMachine(name) {
			return true
		}
	}
	return false
}

func (b *book) complete() bool { return b.listedOK && !b.listingOutdated() }

// absent counts the expected members that are not alive.
func (b *book) absent() int {
	if b.count == 0 && len(b.voters) == 0 && len(b.alive) == 0 {
		return 1 // We do not know yet that we are meant to be alone.
	}
	voters := 0
	for _, name := range b.voters {
		if _, alive := b.alive[name]; !alive && name != b.self.Name {
			voters++
		}
	}
	return max(voters, b.count-1-len(b.alive))
}

// prune forgets peers. Silence alone never drops a voter, nor anyone while the
// voters are unknown: the cache may be the only way back to the cluster.
func (b *book) prune(now time.Time) {
	var spare []model.Name
	taken := slices.Collect(maps.Values(b.alive))
	for name, s := range b.known {
		_, alive := b.alive[name]
		switch {
		case alive:
		case slices.Contains(taken, s.endpoint):
			delete(b.known, name)
		case slices.Contains(b.voters, name) || b.onMachine(name) || slices.Contains(b.seeds, s.endpoint):
		case b.complete() || len(b.voters) > 0 && now.Sub(s.at) > forgetAfter:
			delete(b.known, name)
		default:
			spare = append(spare, name)
		}
	}
	slices.SortFunc(spare, func(x, y model.Name) int { return cmp.Or(b.known[x].at.Compare(b.known[y].at), cmp.Compare(x, y)) })
	for _, name := range spare {
		if len(b.known) > maxKnown {
			delete(b.known, name)
		}
	}
}

func (b *book) endpoints() []netip.AddrPort {
	all := slices.Clone(b.seeds)
	for name, s := range b.known {
		if _, alive := b.alive[name]; alive || !b.complete() || b.onMachine(name) {
			all = append(all, s.endpoint)
		}
	}
	// Gossip takes seconds to give up on a peer that has moved. The provider may know sooner.
	for _, m := range b.listing {
		if m.Name != b.self.Name {
			all = append(all, b.endpointOf(m))
		}
	}
	all = slices.DeleteFunc(all, func(e netip.AddrPort) bool { return !usable(e) || e == b.self.Endpoint })
	slices.SortFunc(all, netip.AddrPort.Compare)
	return slices.Compact(all)
}

func (b *book) addresses() map[model.Name]netip.Addr {
	addresses := map[model.Name]netip.Addr{b.self.Name: b.self.Endpoint.Addr()}
	for name, s := range b.known {
		addresses[name] = s.endpoint.Addr()
	}
	return addresses
}

func (b *book) peers() (peers []model.Peer) {
	for _, name := range slices.Sorted(maps.Keys(b.known)) {
		peers = append(peers, model.Peer{Name: name, Endpoint: b.known[name].endpoint})
	}
	return peers
}
