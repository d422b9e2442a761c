package discovery

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	listTimeout   = time.Minute
	lookupTimeout = 3 * time.Second
)

func (d *Discovery) pollProvider(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	asked := time.Now()
	var members []Member
	err := wait.Contain(func() (err error) {
		members, err = d.opts.List(limited)
		return err
	})
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		err = fmt.Errorf("listing the cluster's volumes: %w", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.listErr = err
	d.book.setListing(members, err == nil, asked, time.Now())
	d.book.prune(time.Now())
	d.changed.Send()
	return err
}

// pollSeeds looks all host names up at once. One that fails keeps its last answer.
func (d *Discovery) pollSeeds(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	errs := make([]error, len(d.entries))
	var lookups sync.WaitGroup
	for i, e := range d.entries {
		if e.host != "" {
			lookups.Go(func() { errs[i] = wait.Contain(func() error { return d.resolve(limited, e) }) })
		}
	}
	lookups.Wait()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return d.readSeedsDir(errors.Join(errs...))
}

func (d *Discovery) resolve(ctx context.Context, e *entry) error {
	addrs, err := d.lookup(ctx, "ip", e.host)
	if err != nil {
		return fmt.Errorf("resolving peer %q: %w", e.host, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	e.endpoints = nil
	for _, addr := range addrs {
		e.endpoints = append(e.endpoints, netip.AddrPortFrom(addr.Unmap(), e.port))
	}
	slices.SortFunc(e.endpoints, netip.AddrPort.Compare)
	e.endpoints = d.preferOwnFamily(e.endpoints)
	d.mergeSeeds() // Now, so that a slow name delays no other.
	return nil
}

// preferOwnFamily guesses where a manager listens: on one address, most likely of the same family as ours.
func (d *Discovery) preferOwnFamily(endpoints []netip.AddrPort) []netip.AddrPort {
	other := func(e netip.AddrPort) bool { return e.Addr().Is4() != d.opts.Self.Endpoint.Addr().Is4() }
	if own := slices.DeleteFunc(slices.Clone(endpoints), other); len(own) > 0 {
		return own
	}
	return endpoints
}

// readSeedsDir ends a poll of the seeds, whose lookups gave lookupErr.
func (d *Discovery) readSeedsDir(lookupErr error) error {
	files, err := seedFiles(d.opts.SeedsDir, d.opts.Self.Endpoint.Port())
	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil {
		d.files = files
	}
	d.seedsErr = errors.Join(lookupErr, err)
	d.mergeSeeds()
	return d.seedsErr
}

// mergeSeeds hands the book what the seeds say now. The caller holds d.mu.
func (d *Discovery) mergeSeeds() {
	seeds := slices.Clone(d.files)
	static := map[model.Name][]netip.AddrPort{}
	for _, e := range d.entries {
		if e.name == "" {
			seeds = append(seeds, e.endpoints...)
		} else {
			static[e.name] = append(static[e.name], e.endpoints...)
		}
	}
	for name, endpoints := range static {
		static[name] = d.preferOwnFamily(endpoints)
	}
	d.book.setSeeds(seeds, static, time.Now())
	d.changed.Send()
}

// seedFiles passes over files that are not named by an address. kOps names a
// directory whether or not it exists.
func seedFiles(dir string, port uint16) (seeds []netip.AddrPort, err error) {
	if dir == "" {
		return nil, nil
	}
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading --seeds-dir: %w", err)
	}
	for _, f := range files {
		if e, err := parseEntry(f.Name(), port); err == nil {
			seeds = append(seeds, e.endpoints...)
		}
	}
	return seeds, nil
}

// entry is one item of Join or Static.
type entry struct {
	name      model.Name // Empty in Join.
	host      string     // Empty for an IP address.
	port      uint16
	endpoints []netip.AddrPort
}

func parseEntries(opts Options) (entries []*entry, err error) {
	add := func(name model.Name, texts []string) {
		for _, text := range texts {
			e, bad := parseEntry(text, opts.Self.Endpoint.Port())
			err = errors.Join(err, bad)
			if bad == nil {
				e.name = name
				entries = append(entries, &e)
			}
		}
	}
	add("", opts.Join)
	for _, name := range slices.Sorted(maps.Keys(opts.Static)) {
		if name != opts.Self.Name {
			add(name, opts.Static[name])
		}
	}
	return entries, err
}

func parseEntry(text string, port uint16) (entry, error) {
	bad := fmt.Errorf("peer %.300q must be a host name or IP address, with an optional port from 1 to 65535", text)
	host := strings.TrimSpace(text)
	if h, p, err := net.SplitHostPort(host); err == nil {
		n, err := strconv.ParseUint(p, 10, 16)
		if err != nil || n == 0 {
			return entry{}, bad
		}
		host, port = h, uint16(n)
	}
	if addr, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return entry{port: port, endpoints: []netip.AddrPort{netip.AddrPortFrom(addr.Unmap(), port)}}, nil
	}
	if !isHostName(host) {
		return entry{}, bad
	}
	return entry{host: host, port: port}, nil
}

func isHostName(s string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	return s != "" && len(s) <= 254 && strings.Trim(s, allowed) == ""
}
