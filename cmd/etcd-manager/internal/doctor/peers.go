package doctor

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/peerapi"
)

const (
	peerLimit = 4 * time.Second
	// maxSkew is the drift at which etcd itself starts to warn.
	maxSkew = time.Second
)

// peerEndpoints gathers every manager that the daemon would call.
func (e *exam) peerEndpoints(ctx context.Context) (endpoints []netip.AddrPort) {
	c := e.cluster
	seeds := slices.Clone(c.Join)
	add := func(host string) { seeds = append(seeds, net.JoinHostPort(host, strconv.Itoa(int(c.Port)))) }
	for _, h := range e.holdings {
		if h.Address.IsValid() {
			add(h.Address.String())
		}
	}
	for _, m := range e.status.Members {
		if m.Address.IsValid() && !slices.ContainsFunc(c.Join, func(j string) bool { host, _, _ := net.SplitHostPort(j); return host == m.Address.String() }) {
			add(m.Address.String())
		}
	}
	files, _ := os.ReadDir(c.SeedsDir) // kOps names it whether or not it exists.
	for _, f := range files {
		if _, err := netip.ParseAddr(f.Name()); err == nil {
			add(f.Name())
		}
	}
	if c.Static != nil {
		for _, node := range c.Static.Nodes {
			for _, host := range node.Hosts {
				add(host)
			}
		}
	}
	for _, seed := range seeds {
		if endpoint, err := e.resolve(ctx, seed); err != nil {
			e.add(Fail, "peers", err.Error(), "correct the name in --join or --static-config, or add it to DNS")
		} else if endpoint != netip.AddrPortFrom(e.address, c.Port) {
			endpoints = append(endpoints, endpoint)
		}
	}
	slices.SortFunc(endpoints, netip.AddrPort.Compare)
	return slices.Compact(endpoints)
}

// resolve prefers an address of our own family, as discovery does.
func (e *exam) resolve(ctx context.Context, seed string) (netip.AddrPort, error) {
	ctx, cancel := context.WithTimeout(ctx, peerLimit)
	defer cancel()
	host, port, err := net.SplitHostPort(seed)
	if err != nil {
		return netip.AddrPort{}, err
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return netip.AddrPort{}, err
	}
	best := max(0, slices.IndexFunc(addrs, func(a netip.Addr) bool { return a.Unmap().Is4() == e.address.Is4() }))
	return netip.ParseAddrPort(net.JoinHostPort(addrs[best].Unmap().String(), port))
}

// probe is what one peer showed.
type probe struct {
	endpoint netip.AddrPort
	err      error
	report   model.Report
	// skew is how far its clock is ahead, give or take doubt.
	skew, doubt time.Duration
	etcdErr     error
}

func (e *exam) checkPeers(ctx context.Context) {
	endpoints := e.peerEndpoints(ctx)
	if len(endpoints) == 0 {
		e.add(Skipped, "peers", "none is known, so neither ports nor clocks were compared", "")
		return
	}
	transport, err := e.caller()
	if err != nil {
		e.add(Skipped, "peers", err.Error(), "")
		return
	}
	defer transport.Close()
	probes := make([]probe, len(endpoints))
	var calls sync.WaitGroup
	for i, endpoint := range endpoints {
		calls.Go(func() { probes[i] = ask(ctx, transport, endpoint) })
	}
	calls.Wait()
	for _, p := range probes {
		e.judgePeer(p)
		if p.report.Etcd != nil {
			e.judgeAlarms(p.report.Etcd.Alarms)
		}
	}
	e.judgeClocks(probes)
}

// caller calls as a manager would. Its own port is on loopback, and never served.
func (e *exam) caller() (*peerapi.Transport, error) {
	var server, client *tls.Config
	if !e.cluster.Insecure {
		if e.authority == nil {
			return nil, errors.New("calling a manager needs the CAs")
		}
		server, client = e.authority.ManagerTLS(e.cluster.Name, "doctor")
	}
	return peerapi.Listen(netip.MustParseAddrPort("127.0.0.1:0"), e.cluster.Name, server, client)
}

func ask(ctx context.Context, transport *peerapi.Transport, endpoint netip.AddrPort) probe {
	p := probe{endpoint: endpoint}
	// The second call has no handshake, and so times the clock better.
	for range 2 {
		limited, cancel := context.WithTimeout(ctx, peerLimit)
		sent := time.Now()
		p.report, p.err = peerapi.Call[struct{}, model.Report](limited, transport, endpoint, "report", struct{}{})
		cancel()
		if p.err != nil {
			return p
		}
		p.doubt = time.Since(sent) / 2
		p.skew = p.report.Time.Sub(sent.Add(p.doubt))
	}
	// Its URL's host may be a name that only a running daemon puts in the hosts file.
	if urls := hostPorts(p.report.PeerURLs...); len(urls) > 0 && p.report.Etcd != nil {
		_, port, _ := net.SplitHostPort(urls[0])
		conn, err := (&net.Dialer{Timeout: peerLimit}).DialContext(ctx, "tcp", net.JoinHostPort(endpoint.Addr().String(), port))
		p.etcdErr = err
		if err == nil {
			conn.Close()
		}
	}
	return p
}

func (e *exam) judgePeer(p probe) {
	const check = "peers"
	op, isNet := errors.AsType[*net.OpError](p.err)
	_, answered := errors.AsType[*peerapi.RemoteError](p.err)
	switch {
	case errors.Is(p.err, syscall.ECONNREFUSED):
		e.add(Fail, check, fmt.Sprintf("nothing listens at %s", p.endpoint), "start etcd-manager there, or correct --join and --grpc-port")
	case errors.Is(p.err, context.DeadlineExceeded), isNet && op.Op == "dial":
		e.add(Fail, check, p.err.Error(), fmt.Sprintf("start that machine, and open TCP port %d between the nodes", p.endpoint.Port()))
	case answered:
		e.add(Warn, check, p.err.Error(), "run `etcd-manager status` on that node")
	case p.err != nil:
		e.add(Fail, check, p.err.Error(), "give both nodes the same etcd-manager-ca, --cluster-name and --insecure, and check their clocks; kOps' own etcd-manager never answers")
	case p.etcdErr != nil:
		e.add(Fail, check, fmt.Sprintf("%s answers, but not on etcd's peer port: %v", p.report.Name, p.etcdErr), "open that port between the nodes, and check --etcd-address there")
	case p.report.Process.Refusal != "":
		e.add(Fail, check, fmt.Sprintf("the etcd of %s refuses its manager", p.report.Name), p.report.Process.Refusal)
	case p.report.Etcd == nil:
		e.ok(check, "%s answers at %s; its etcd is not running yet", p.report.Name, p.endpoint)
	default:
		e.ok(check, "%s answers at %s, and on etcd's peer port", p.report.Name, p.endpoint)
	}
}

func (e *exam) judgeClocks(probes []probe) {
	const check = "clock"
	probes = slices.DeleteFunc(probes, func(p probe) bool { return p.err != nil || p.report.Time.IsZero() })
	before, worst := len(e.findings), time.Duration(0)
	for _, p := range probes {
		worst = max(worst, p.skew.Abs()+p.doubt)
		if p.skew.Abs()-p.doubt > maxSkew {
			e.add(Fail, check, fmt.Sprintf("the clock of %s differs from ours by %s", p.report.Name, p.skew.Round(100*time.Millisecond)), "run NTP on every node: `timedatectl set-ntp true`")
		}
	}
	if len(probes) == 0 {
		e.add(Skipped, check, "no peer told its time", "")
	} else if len(e.findings) == before {
		e.ok(check, "the peers' clocks are within %s of ours", worst.Truncate(time.Millisecond)+time.Millisecond)
	}
}
