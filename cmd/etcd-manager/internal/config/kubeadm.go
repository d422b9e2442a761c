package config

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/pki"
)

// KubeadmManifest is where kubeadm writes etcd's static pod.
const KubeadmManifest = "/etc/kubernetes/manifests/etcd.yaml"

func kubeadmSettings(c *Cluster) group {
	return group{"kubeadm", []setting{
		{"kubeadm-member", kindText, "", "Name of kubeadm's etcd member on this node, to run it in place from --data-dir with the ca.crt and ca.key in --pki-dir; the adopt command writes this and the next three", one(&c.KubeadmMember, parseMemberName)},
		{"listen-client-urls", kindList, "", "Addresses on which etcd listens for clients, as https URLs, in place of --etcd-address", each(&c.ListenClientTemplates, parseListenURL)},
		{"cert-hosts", kindList, "", "Further names and addresses for etcd's certificates", each(&c.CertHosts, parseCertHost)},
		{"etcd-env", kindRepeated, "", "One of etcd's settings for this cluster alone, like ETCD_SNAPSHOT_COUNT=10000; it wins over the environment", each(&c.EtcdEnv, parseEtcdVariable)},
	}}
}

// Kubeadm reports whether the member is kubeadm's, run in place.
func (c Cluster) Kubeadm() bool { return c.KubeadmMember != "" }

// PKI says which CAs the cluster needs, and where they are.
func (c Cluster) PKI() pki.Options {
	return pki.Options{Dir: c.PKIDir, Managers: !c.Insecure, Etcd: !c.EtcdInsecure, Kubeadm: c.Kubeadm(), Duration: c.CertDuration, MinTimeLeft: c.CertMinTimeLeft}
}

// For returns the settings with a cluster's own variables added to the environment.
func (d Daemon) For(c Cluster) Daemon {
	d.Env = mergeEnv(d.Env, c.EtcdEnv)
	return d
}

// Parse checks the content of a config file as the daemon would, without its env-file.
func Parse(name string, content []byte) (d Daemon, err error) {
	doc, err := parseDocument(name, content)
	if err == nil {
		err = d.read(doc.shared)
	}
	if err == nil {
		d.Clusters, err = resolveClusters(d, nil, doc)
	}
	return d, err
}

func (c *Cluster) validateKubeadm() error {
	store, isDir := StoreDir(c.BackupStore)
	switch {
	case len(c.ListenClientTemplates) > 0 && c.EtcdInsecure:
		return errors.New("--listen-client-urls needs TLS: remove it, and use --etcd-address")
	case !c.Kubeadm():
		return nil
	case c.Provider != "" || c.Static != nil || c.EtcdInsecure:
		return errors.New("--kubeadm-member runs kubeadm's own directory, with TLS: remove --volume-provider, --static-config and --etcd-insecure")
	case c.InitialSpec.MemberCount != 0:
		return errors.New("with --kubeadm-member the count comes from the live members: remove --member-count, and change it as `etcd-manager help configure-cluster` shows")
	case c.InitialSpec.EtcdVersion.IsZero():
		return errors.New("--kubeadm-member needs --etcd-version: give the release in the image of kubeadm's manifest")
	case isDir && c.DataDir != "" && within(store, c.DataDir):
		return errors.New("--backup-store lies in --data-dir, which `kubeadm reset` empties: choose another place")
	}
	return nil
}

func parseMemberName(s string) (model.Name, error) { return model.Name(s), model.Name(s).Validate() }

func parseListenURL(s string) (URLTemplate, error) {
	t, err := parseURL(s)
	if t.Host == "localhost" {
		t.Host = loopback().String()
	}
	if _, notAddress := netip.ParseAddr(t.Host); err == nil && (!t.TLS || notAddress != nil) {
		err = fmt.Errorf("%.100q must be https on an IP address: write it like https://127.0.0.1:2379", s)
	}
	return t, err
}

func parseCertHost(s string) (string, error) {
	if !isHost(strings.TrimPrefix(s, "*.")) {
		return "", fmt.Errorf("%.100q is neither a host name nor an address: write it with no scheme and no port", s)
	}
	return s, nil
}

// parseEtcdVariable takes only etcd's own, so that no secret comes to travel with the settings.
func parseEtcdVariable(s string) (string, error) {
	if name, _, assigns := strings.Cut(s, "="); !assigns || !etcd.Honours(name) {
		return "", fmt.Errorf("%.60q is no setting that etcd may be given here: write one like ETCD_SNAPSHOT_COUNT=10000", name)
	}
	return parseText(s)
}

// withOwnListeners applies --listen-client-urls and --cert-hosts.
func (c Cluster) withOwnListeners(urls model.URLs) model.URLs {
	urls.PeerHosts, urls.ClientHosts = slices.Concat(urls.PeerHosts, c.CertHosts), slices.Concat(urls.ClientHosts, c.CertHosts)
	if len(c.ListenClientTemplates) == 0 {
		return urls
	}
	urls.ListenClient = distinct(c.ListenClientTemplates, func(t URLTemplate) string { return t.at(t.Host) })
	first := c.ListenClientTemplates[0]
	c.EtcdAddress = netip.MustParseAddr(first.Host) // parseListenURL has checked it.
	local := c.localAddress().String()
	urls.Local, urls.ClientHosts = first.at(local), append(urls.ClientHosts, local)
	return urls
}
