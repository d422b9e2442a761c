package doctor

import (
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

const portFix = "stop what holds the port (`ss -ltnp` names it), or change the flag or the address; if it is the daemon, run doctor with its user and --state-dir"

func canListen(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return listener.Close()
}

func (e *exam) checkAddress() {
	const check = "address"
	if !e.address.IsValid() {
		return
	}
	if err := canListen(netip.AddrPortFrom(e.address, 0).String()); err != nil {
		e.add(Fail, check, fmt.Sprintf("no interface of this machine has %s: %v", e.address, err), "bring the interface up with that address, or correct --address")
	} else if e.address.IsGlobalUnicast() && !e.address.IsPrivate() {
		e.add(Warn, check, fmt.Sprintf("peers reach this node at %s, which is not private", e.address), "use a private network, or let a firewall admit only the control plane")
	} else {
		e.ok(check, "peers reach this node at %s", e.address)
	}
}

func hostPorts(urls ...string) (list []string) {
	for _, raw := range urls {
		if u, err := url.Parse(raw); err == nil {
			list = append(list, u.Host)
		}
	}
	return list
}

func (e *exam) checkPorts() {
	const check = "ports"
	switch {
	case e.running:
		e.ok(check, "this node's daemon has them")
		return
	case !e.address.IsValid():
		e.add(Skipped, check, "this node's address is not known", "")
		return
	}
	urls, before := e.cluster.URLs("doctor", e.address), len(e.findings)
	flags := []string{"--grpc-port", "--client-urls", "--peer-urls", "--listen-metrics-urls"}
	wanted := [][]string{{netip.AddrPortFrom(e.address, e.cluster.Port).String()}, hostPorts(urls.ListenClient...), hostPorts(urls.ListenPeer...), hostPorts(urls.Metrics...)}
	for i, addresses := range wanted {
		for _, address := range addresses {
			if err := canListen(address); err != nil {
				e.add(Fail, check, flags[i]+": "+err.Error(), portFix)
			}
		}
	}
	if len(e.findings) == before {
		e.ok(check, "%s are free", strings.Join(slices.Concat(wanted...), ", "))
	}
}

// checkMetricsPort goes with the first cluster, since the port is the whole daemon's.
func (e *exam) checkMetricsPort() {
	if e.daemon.MetricsPort == 0 || e.started() || e.cluster.Name != e.daemon.Clusters[0].Name {
		return
	}
	if err := canListen(fmt.Sprintf(":%d", e.daemon.MetricsPort)); err != nil {
		e.add(Fail, "ports", "--etcd-manager-metrics-port: "+err.Error(), portFix)
	}
}
