package doctor

import (
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/internal/text"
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

// checkExposure finds what lets others in although TLS is on.
func (e *exam) checkExposure() {
	const check = "exposure"
	c := e.cluster
	// Only a malformed pattern is an error.
	keys, _ := fs.Glob(os.DirFS(c.PKIDir), "*.key")
	for i, key := range keys {
		keys[i] = filepath.Join(c.PKIDir, key)
	}
	if open := slices.DeleteFunc(append(keys, c.BackupIdentityFile), private); len(open) > 0 {
		for i := range open {
			open[i] = text.ShellQuote(open[i])
		}
		e.add(Warn, check, "every user of this machine can read "+text.Count(len(open), "private key"), "run `chmod o-rwx "+strings.Join(open, " ")+"`")
	}
	if c.EtcdInsecure || !e.address.IsValid() {
		return
	}
	urls := c.URLs("doctor", e.address)
	for _, raw := range slices.Concat(urls.ListenClient, urls.ListenPeer) {
		if u, err := url.Parse(raw); err == nil && u.Scheme == "http" && !net.ParseIP(u.Hostname()).IsLoopback() {
			e.add(Warn, check, fmt.Sprintf("anyone who reaches %s can read and write etcd", raw), "use https in --client-urls and --peer-urls")
		}
	}
}

// private is false only for a file that others can both reach and read.
func private(file string) bool {
	path, err := filepath.EvalSymlinks(file)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil || file == "" {
		return true
	}
	for needed := fs.FileMode(0o004); ; path, needed = filepath.Dir(path), 0o001 {
		if info, err := os.Stat(path); err != nil || info.Mode()&needed == 0 {
			return true
		}
		if path == filepath.Dir(path) {
			return false
		}
	}
}
