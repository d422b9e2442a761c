package adopt

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/internal/etcd"
)

// translation is a manifest in the daemon's terms.
type translation struct {
	file
	// certificates are those that the daemon's own replace.
	certificates []string
}

// requiredFlags are always in kubeadm's manifest. etcd's defaults for them are not ours.
func requiredFlags() []string {
	return []string{
		"name", "data-dir", "initial-advertise-peer-urls", "listen-peer-urls", "advertise-client-urls", "listen-client-urls",
		"cert-file", "peer-cert-file", "trusted-ca-file", "peer-trusted-ca-file", "client-cert-auth", "peer-client-cert-auth",
	}
}

// translate honours each setting of the pod, or refuses it by name. It does no I/O.
func translate(p pod) (t translation, err error) {
	settings, err := p.settings()
	if err != nil {
		return t, err
	}
	var refusals []error
	for _, s := range settings {
		if err := t.take(p, s); err != nil {
			refusals = append(refusals, fmt.Errorf("%.80s cannot be honoured: %w", s.origin, err))
		}
	}
	for _, flag := range requiredFlags() {
		if !slices.ContainsFunc(settings, func(s setting) bool { return s.flag() == flag }) {
			refusals = append(refusals, fmt.Errorf("--%s is missing: add it, as kubeadm does", flag))
		}
	}
	t.EtcdVersion, err = p.version()
	return t, errors.Join(append(refusals, err, etcd.RefuseSettings(t.EtcdEnv, true))...)
}

func (t *translation) take(p pod, s setting) (err error) {
	switch flag, list := s.flag(), strings.Split(s.value, ","); flag {
	case "name":
		t.Member = s.value
	case "data-dir":
		t.DataDir, err = p.onHost(s.value)
	case "initial-advertise-peer-urls":
		t.PeerURLs = list
		t.Address, err = addressOf(list[0])
	case "listen-peer-urls":
		t.listenPeer = s.value
		if t.EtcdAddress, err = addressOf(s.value); len(list) > 1 {
			return errors.New("the daemon listens for peers on one address: keep one URL")
		}
	case "advertise-client-urls":
		t.ClientURLs = list
	case "listen-client-urls":
		t.ListenClientURLs = list
	case "trusted-ca-file", "peer-trusted-ca-file":
		return t.takeCA(p, s.value)
	case "cert-file", "peer-cert-file":
		var file string
		file, err = p.onHost(s.value)
		t.certificates = append(t.certificates, file)
	case "key-file", "peer-key-file":
		// The daemon makes keys of its own.
	case "initial-cluster", "initial-cluster-state", "initial-cluster-token":
		// etcd read these at its first start only.
	case "client-cert-auth", "peer-client-cert-auth", "strict-reconfig-check":
		return mustBe(s.value, true)
	case "force-new-cluster", "auto-tls", "peer-auto-tls", "enable-log-rotation":
		return mustBe(s.value, false)
	case "logger", "log-format", "log-outputs":
		if !slices.Contains([]string{"zap", "json", "default", "stderr", "stdout"}, s.value) {
			return errors.New("etcd's log goes into the daemon's: remove it")
		}
	case "client-crl-file", "peer-crl-file":
		if s.value, err = p.onHost(s.value); err == nil {
			t.EtcdEnv = append(t.EtcdEnv, s.variable+"="+s.value)
		}
	default:
		if !etcd.Honours(s.variable) || flag == "auth-token" && s.value != "simple" {
			return errors.New("the daemon cannot run etcd with it: remove it, and let the pod restart")
		}
		t.EtcdEnv = append(t.EtcdEnv, s.variable+"="+s.value)
	}
	return err
}

func (t *translation) takeCA(p pod, inside string) error {
	file, err := p.onHost(inside)
	switch {
	case err != nil:
		return err
	case path.Base(file) != "ca.crt" || t.PKIDir != "" && t.PKIDir != path.Dir(file):
		return errors.New("clients and peers must share one CA, called ca.crt, as kubeadm has it")
	}
	t.PKIDir = path.Dir(file)
	return nil
}

func mustBe(value string, want bool) error {
	if got, err := strconv.ParseBool(value); err != nil || got != want {
		return fmt.Errorf("the daemon always runs etcd with it %t: set that, and let the pod restart", want)
	}
	return nil
}

// addressOf refuses a host name: the managers find each other at the addresses in etcd's member list.
func addressOf(text string) (netip.Addr, error) {
	if u, err := url.Parse(text); err == nil && u.Scheme == "https" {
		if address, err := netip.ParseAddr(u.Hostname()); err == nil {
			return address, nil
		}
	}
	return netip.Addr{}, errors.New("it must be https on an IP address, like https://10.0.0.1:2380")
}
