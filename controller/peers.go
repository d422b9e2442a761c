package controller

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"sync"
	"time"

	"etcd-manager/controller/plan"
	"etcd-manager/internal/model"
	"etcd-manager/internal/peerapi"
	"etcd-manager/internal/wait"
)

const (
	// reportLimit allows for a peer that itself waits for its etcd.
	reportLimit = 2500 * time.Millisecond
	// doubtLimit is how long an observation waits for an endpoint that did not
	// answer last time. The call goes on, and wakes the loop if it succeeds.
	doubtLimit = 100 * time.Millisecond
	orderLimit = 15 * time.Second
)

// link is what is known of one endpoint.
type link struct {
	name     model.Name // Who answered the last call; empty if nobody did.
	inFlight bool       // A call is under way although the last one failed.
}

type links map[netip.AddrPort]*link

// peers calls the other managers.
type peers struct {
	opts *Options
	work *sync.WaitGroup

	mu    sync.Mutex
	links links
	twins []model.Name
}

type answer struct {
	from   netip.AddrPort
	report *model.Report // Nil if the call failed.
	// trusted means that the observation waits for it in full.
	trusted bool
}

// gather asks every endpoint for its report. A dead one costs it next to nothing.
func (p *peers) gather(ctx context.Context, self model.Report) []model.Report {
	gossiping := p.opts.Gossiping()
	answers, trusted, all := p.callAll(ctx, gossiping)
	doubt := time.NewTimer(doubtLimit)
	defer doubt.Stop()
	var heard []answer
	for patient := true; all > 0 && (patient || trusted > 0); {
		select {
		case <-doubt.C:
			patient = false
		case a := <-answers:
			all--
			if a.trusted {
				trusted--
			}
			if a.report != nil && a.report.Boot != self.Boot {
				heard = append(heard, a)
			}
		}
	}
	return p.sift(self, heard, gossiping)
}

func (p *peers) callAll(ctx context.Context, gossiping []model.Peer) (_ <-chan answer, trusted, all int) {
	endpoints := p.endpoints(gossiping)
	answers := make(chan answer, len(endpoints))
	p.mu.Lock()
	defer p.mu.Unlock()
	current := links{}
	for _, to := range endpoints {
		l := cmp.Or(p.links[to], &link{})
		current[to] = l
		if l.inFlight {
			continue
		}
		a := answer{from: to, trusted: l.name != ""}
		all++
		if a.trusted {
			trusted++
		}
		l.inFlight = !a.trusted
		go func() {
			a.report = p.call(ctx, to, l)
			answers <- a
		}()
	}
	p.links = current
	return answers, trusted, all
}

func (p *peers) call(ctx context.Context, to netip.AddrPort, l *link) *model.Report {
	limited, cancel := context.WithTimeout(ctx, reportLimit)
	defer cancel()
	r, err := callPeer[model.Report](limited, p, to, routeReport, reportRequest{})
	p.mu.Lock()
	defer p.mu.Unlock()
	l.inFlight = false
	if err != nil || r.Name.Validate() != nil || len(r.PeerURLs) == 0 {
		if ctx.Err() == nil {
			l.name = ""
		}
		return nil
	}
	if l.name == "" {
		p.opts.Wake.Send()
	}
	l.name = r.Name
	return &r
}

// callPeer makes one call. Most run in a goroutine of their own, so it contains a panic.
func callPeer[Reply, Request any](ctx context.Context, p *peers, to netip.AddrPort, route string, request Request) (reply Reply, err error) {
	if wait.LogPanic(ctx, func() { reply, err = peerapi.Call[Request, Reply](ctx, p.opts.Transport, to, route, request) }) {
		err = fmt.Errorf("calling %s failed in this manager: its log has the cause", to)
	}
	return reply, err
}

// endpoints lists, once each, where discovery or gossip expects a peer.
func (p *peers) endpoints(gossiping []model.Peer) []netip.AddrPort {
	all := slices.Clone(p.opts.Discovery.Endpoints())
	for _, peer := range gossiping {
		all = append(all, peer.Endpoint)
	}
	slices.SortFunc(all, netip.AddrPort.Compare)
	return slices.Compact(all)
}

// sift orders the answers, and drops those of two managers that claim one name.
func (p *peers) sift(self model.Report, heard []answer, gossiping []model.Peer) (reports []model.Report) {
	slices.SortFunc(heard, func(a, b answer) int {
		return cmp.Or(cmp.Compare(a.report.Name, b.report.Name), cmp.Compare(a.report.Boot, b.report.Boot), a.from.Compare(b.from))
	})
	heard = slices.CompactFunc(heard, func(a, b answer) bool { return a.report.Boot == b.report.Boot })
	count := map[model.Name]int{self.Name: 1}
	for _, a := range heard {
		count[a.report.Name]++
	}
	var twins []model.Name
	var seen []model.Peer
	for _, a := range heard {
		if count[a.report.Name] > 1 {
			twins = append(twins, a.report.Name)
			continue
		}
		reports, seen = append(reports, *a.report), append(seen, model.Peer{Name: a.report.Name, Endpoint: a.from})
	}
	for _, peer := range gossiping {
		if count[peer.Name] == 0 && !slices.ContainsFunc(seen, func(s model.Peer) bool { return s.Endpoint == peer.Endpoint }) {
			seen = append(seen, peer)
		}
	}
	p.opts.Discovery.Seen(seen)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.twins = model.Union(twins)
	return reports
}

func (p *peers) warnings() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.twins) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("two managers call themselves %s, so neither is heard: stop the one that runs on a copied directory, or on a --backup-store of its own", model.JoinNames(p.twins))}
}

func (p *peers) endpoint(name model.Name) (netip.AddrPort, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for to, l := range p.links {
		if l.name == name {
			return to, nil
		}
	}
	return netip.AddrPort{}, fmt.Errorf("%s does not answer", name)
}

// order has another manager carry a step out.
func (p *peers) order(ctx context.Context, name model.Name, step plan.Step) error {
	to, err := p.endpoint(name)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, orderLimit)
	defer cancel()
	if _, err := callPeer[struct{}](ctx, p, to, routeStep, step); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// snapshot opens a snapshot that a peer has staged.
func (p *peers) snapshot(ctx context.Context, from model.Name, sum string) (io.ReadCloser, error) {
	to, err := p.endpoint(from)
	if err != nil {
		p.opts.Wake.Send()
		return nil, err
	}
	return peerapi.Stream(ctx, p.opts.Transport, to, routeSnapshot, snapshotRequest{SHA256: sum})
}

// wake tells the peers that something has changed. It does not wait for them.
func (p *peers) wake(ctx context.Context, why wakeRequest) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for to, l := range p.links {
		if l.name != "" {
			p.work.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, reportLimit)
				defer cancel()
				_, _ = callPeer[struct{}](ctx, p, to, routeWake, why)
			})
		}
	}
}
