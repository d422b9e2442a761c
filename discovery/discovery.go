// Package discovery finds out who a manager's peers are and at which address,
// and keeps their names in the hosts file.
package discovery

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// Options name the sources of peers. Any may be absent.
type Options struct {
	Self         model.Peer
	Join         []string                // Hosts or IPs, with Self's port unless they have one.
	SeedsDir     string                  // Holds files that are named by IP address.
	Static       map[model.Name][]string // Written like Join.
	CacheFile    string
	PollInterval time.Duration // The longest pause while a peer is missing.
	// List asks the provider. It may return a part of the members with an error.
	List func(context.Context) ([]Member, error)
	// OnChange is called from Run when an answer of Discovery has changed.
	OnChange func()
}

// Member is one of the cluster's volumes, as the provider sees it.
type Member struct {
	Name      model.Name
	OnMachine bool
	Address   netip.Addr // Invalid if it is on no machine, or if the lookup failed.
}

// Discovery merges what the sources say. Its methods never wait for one.
type Discovery struct {
	opts            Options
	lookup          func(ctx context.Context, network, host string) ([]netip.Addr, error)
	provider, seeds *poller
	changed         wait.Signal

	mu                                      sync.Mutex
	book                                    book
	entries                                 []*entry
	files                                   []netip.AddrPort // From SeedsDir.
	entriesErr, listErr, seedsErr, cacheErr error
}

// New reads the cache and the seeds, without touching the network.
func New(opts Options) *Discovery {
	if opts.PollInterval <= 0 {
		opts.PollInterval = time.Minute
	}
	d := &Discovery{opts: opts, lookup: net.DefaultResolver.LookupNetIP, changed: wait.NewSignal()}
	d.book = book{self: opts.Self, known: map[model.Name]sighting{}, appeared: map[model.Name]time.Time{}}
	d.provider = &poller{poll: d.pollProvider, missing: d.missing, interval: opts.PollInterval, idle: max(idleInterval, opts.PollInterval), wake: wait.NewSignal()}
	d.seeds = &poller{poll: d.pollSeeds, missing: d.missing, interval: opts.PollInterval, idle: opts.PollInterval, wake: wait.NewSignal()}
	var cached []model.Peer
	cached, d.cacheErr = readCache(opts.CacheFile)
	d.book.remember(cached, time.Now())
	d.entries, d.entriesErr = parseEntries(opts)
	_ = d.readSeedsDir(nil) // Kept for Problem.
	return d
}

// Run polls the sources and keeps the cache, until the context ends.
func (d *Discovery) Run(ctx context.Context) {
	var polling sync.WaitGroup
	if d.opts.List != nil {
		polling.Go(func() { wait.KeepRunning(ctx, d.provider.run) })
	}
	polling.Go(func() { wait.KeepRunning(ctx, d.seeds.run) })
	var told view
	saved, _ := readCache(d.opts.CacheFile) // A bad one is replaced.
	for {
		last := ctx.Err() != nil
		wait.LogPanic(ctx, func() { told = d.publish(ctx, told) })
		wait.LogPanic(ctx, func() { saved = d.save(saved) })
		if last {
			break
		}
		_ = d.changed.For(ctx, time.Minute)
	}
	polling.Wait()
}

// view is all that callers can ask.
type view struct {
	endpoints []netip.AddrPort
	addresses map[model.Name]netip.Addr
	members   []Member
	complete  bool
	problem   string
}

func (d *Discovery) publish(ctx context.Context, old view) view {
	d.prune()
	v := view{endpoints: d.Endpoints(), addresses: d.Addresses()}
	v.members, v.complete = d.Listing()
	if err := d.Problem(); err != nil {
		v.problem = err.Error()
	}
	// Only the start and the end are logged: a cloud's errors differ each time.
	if v.problem != "" && old.problem == "" {
		klog.FromContext(ctx).Info("Discovery has a problem, and keeps the peers that it knows", "problem", v.problem)
	} else if v.problem == "" && old.problem != "" {
		klog.FromContext(ctx).Info("Discovery works again")
	}
	same := slices.Equal(v.endpoints, old.endpoints) && maps.Equal(v.addresses, old.addresses) &&
		slices.Equal(v.members, old.members) && v.complete == old.complete && v.problem == old.problem
	if !same && d.opts.OnChange != nil && ctx.Err() == nil {
		d.opts.OnChange()
	}
	return v
}

func (d *Discovery) prune() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.book.prune(time.Now())
}

// Seen sets the peers that are alive now. Their addresses win over every source.
func (d *Discovery) Seen(peers []model.Peer) {
	d.update(func(b *book) bool { return b.setAlive(peers, time.Now()) })
}

// Listed takes in where etcd's own member list has the peers.
func (d *Discovery) Listed(peers []model.Peer) {
	d.update(func(b *book) bool {
		before := b.peers()
		b.remember(slices.DeleteFunc(slices.Clone(peers), b.displaced), time.Now())
		return !slices.Equal(before, b.peers())
	})
}

// Expect sets the voters and the wanted number of members, this one included.
// Polling is fast while any of them is not alive.
func (d *Discovery) Expect(names []model.Name, count int) {
	d.update(func(b *book) bool { return b.setExpected(names, count, time.Now()) })
}

func (d *Discovery) update(change func(*book) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	absent := d.book.absent()
	if !change(&d.book) {
		return
	}
	d.book.prune(time.Now())
	if d.book.absent() > absent {
		d.provider.hurry()
		d.seeds.hurry()
	} else if d.book.listingOutdated() {
		d.provider.hurry()
	}
	d.changed.Send()
}

func (d *Discovery) missing() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.book.absent() > 0
}

// Endpoints lists every place where a peer may be, in order.
func (d *Discovery) Endpoints() []netip.AddrPort {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.book.endpoints()
}

// Addresses gives the best known address of each member, this one included.
func (d *Discovery) Addresses() map[model.Name]netip.Addr {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.book.addresses()
}

// Listing is the provider's last answer, by name. It is not complete if there
// is no provider, if the last poll failed, or if a member that it does not show
// on a machine has appeared since.
func (d *Discovery) Listing() (members []Member, complete bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.book.listing), d.book.complete()
}

// Refresh asks for a poll of the provider, at most one every five seconds.
func (d *Discovery) Refresh() { d.provider.refresh() }

// Problem says which sources are failing.
func (d *Discovery) Problem() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return errors.Join(d.entriesErr, d.listErr, d.seedsErr, d.cacheErr)
}

// WriteHosts puts Addresses in the hosts file, as the function WriteHosts does. Once the
// voters are known it also takes out the names of members that are no more.
func (d *Discovery) WriteHosts(path, cluster, suffix string) (conflicts []string, err error) {
	d.mu.Lock()
	b := block{cluster: cluster, suffix: suffix, addresses: d.book.addresses(), voters: d.book.voters}
	d.mu.Unlock()
	return b.write(path)
}

// cache holds the last known peers, so that a cluster can restart while every
// other source is down.
type cache struct {
	Peers []model.Peer `json:"peers"`
}

func readCache(path string) ([]model.Peer, error) {
	if path == "" {
		return nil, nil
	}
	c, err := fsutil.ReadJSON[cache](path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("starting without the last known peers: %w", err)
	}
	return c.Peers, nil
}

// save writes the cache if it is out of date or bad, and returns what it holds.
func (d *Discovery) save(saved []model.Peer) []model.Peer {
	d.mu.Lock()
	peers, bad := d.book.peers(), d.cacheErr != nil
	d.mu.Unlock()
	if d.opts.CacheFile == "" || !bad && slices.Equal(peers, saved) {
		return saved
	}
	err := fsutil.WriteJSON(d.opts.CacheFile, cache{Peers: peers})
	if err != nil {
		err = fmt.Errorf("saving the last known peers: %w", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.cacheErr = err
	if bad != (err != nil) {
		d.changed.Send()
	}
	return peers
}
