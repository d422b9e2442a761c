package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/internal/model"
)

const (
	namePlaceholder    = "__name__"
	addressPlaceholder = "__address__"
)

// URLTemplate is one of etcd's URLs, whose host may hold a placeholder.
type URLTemplate struct {
	TLS  bool
	Host string
	Port uint16
}

func parseURL(s string) (URLTemplate, error) {
	if strings.Contains(s, "@") {
		return URLTemplate{}, errors.New("a URL holds a user or a password: remove it, as etcd's clients show certificates")
	}
	u, err := url.Parse(strings.Replace(s, "["+addressPlaceholder+"]", addressPlaceholder, 1))
	if err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Hostname() == "" ||
		strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "" {
		return URLTemplate{}, fmt.Errorf("%.100q is not a scheme, host and port: write it like https://__address__:2380", s)
	}
	port, err := parsePort(u.Port())
	if err != nil {
		return URLTemplate{}, fmt.Errorf("%.100q needs a port from 1 to 65535: write it like https://__address__:2380", s)
	}
	host := u.Hostname()
	filled := strings.Replace(host, namePlaceholder, "name", 1)
	bare := strings.Contains(host, ":") && !strings.HasPrefix(u.Host, "[")
	if bare || host != addressPlaceholder && (strings.Contains(filled, "__") || !isHost(filled)) {
		return URLTemplate{}, fmt.Errorf("%.100q has a bad host: use %s, %s, a host name or an address (IPv6 in brackets)", s, namePlaceholder, addressPlaceholder)
	}
	return URLTemplate{TLS: u.Scheme == "https", Host: host, Port: port}, nil
}

func (t URLTemplate) at(host string) string {
	scheme := "http://"
	if t.TLS {
		scheme = "https://"
	}
	return scheme + net.JoinHostPort(host, strconv.Itoa(int(t.Port)))
}

// URLs fills the templates in for a member at an address.
func (c Cluster) URLs(name model.Name, address netip.Addr) model.URLs {
	fill := strings.NewReplacer(namePlaceholder, string(name)+c.DNSSuffix, addressPlaceholder, address.String())
	host := func(t URLTemplate) string { return fill.Replace(t.Host) }
	advertised := func(t URLTemplate) string { return t.at(host(t)) }
	listening := func(t URLTemplate) string { return t.at(c.EtcdAddress.String()) }
	forClients := func(t URLTemplate) string { return t.at(c.clientAddress(t).String()) }
	urls := model.URLs{
		Peer:         distinct(c.PeerTemplates, advertised),
		Client:       distinct(c.ClientTemplates, advertised),
		Quarantine:   distinct(c.QuarantineTemplates, advertised),
		ListenPeer:   distinct(c.PeerTemplates, listening),
		ListenClient: distinct(c.ClientTemplates, forClients),
		Metrics:      distinct(c.MetricsTemplates, func(t URLTemplate) string { return t.at(c.metricsAddress(t, address).String()) }),
		PeerHosts:    distinct(c.PeerTemplates, host),
		ClientHosts:  distinct(c.ClientTemplates, host),
	}
	if len(c.ClientTemplates) > 0 {
		local := c.localAddress().String()
		if address := c.clientAddress(c.ClientTemplates[0]); !address.IsUnspecified() {
			local = address.String()
		}
		urls.Local = c.ClientTemplates[0].at(local)
		if !c.EtcdAddress.IsUnspecified() && !slices.Contains(urls.ClientHosts, local) {
			urls.ClientHosts = append(urls.ClientHosts, local)
		}
	}
	return c.withOwnListeners(urls)
}

func (c Cluster) localAddress() netip.Addr {
	switch c.EtcdAddress {
	case netip.IPv4Unspecified():
		return loopback()
	case netip.IPv6Unspecified():
		return netip.IPv6Loopback()
	}
	return c.EtcdAddress
}

// clientAddress keeps a plain URL on loopback there, unless TLS is off altogether. It
// asks for no certificate, and the operator has not opened it to the network.
func (c Cluster) clientAddress(t URLTemplate) netip.Addr {
	if written := c.metricsAddress(t, c.EtcdAddress); !t.TLS && !c.EtcdInsecure && written.IsLoopback() && c.EtcdAddress.IsUnspecified() {
		return written
	}
	return c.EtcdAddress
}

// metricsAddress keeps a host that names one address. The metrics listener may
// ask for no certificate, so it must never be wider than the operator wrote.
func (c Cluster) metricsAddress(t URLTemplate, own netip.Addr) netip.Addr {
	addr, err := netip.ParseAddr(t.Host)
	switch {
	case t.Host == "localhost":
		return loopback()
	case t.Host == addressPlaceholder:
		return own
	case err == nil && !addr.IsUnspecified():
		return addr
	}
	return c.EtcdAddress
}

func loopback() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

func distinct(templates []URLTemplate, f func(URLTemplate) string) (list []string) {
	for _, t := range templates {
		if s := f(t); !slices.Contains(list, s) {
			list = append(list, s)
		}
	}
	return list
}

// NamesInURLs reports whether members' names are looked up, or published in the hosts file.
func (c Cluster) NamesInURLs() bool {
	named := func(t URLTemplate) bool { return strings.Contains(t.Host, namePlaceholder) }
	return c.HostsFile != "" || slices.ContainsFunc(slices.Concat(c.PeerTemplates, c.ClientTemplates), named)
}
