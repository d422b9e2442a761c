package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
	"etcd-manager/volumes/providers"
)

const maxTagLength = 512

var (
	longUnits = regexp.MustCompile(`^(?:([0-9.]+)y)?(?:([0-9.]+)d)?(.*)$`)
	hostName  = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*\.?$`)
)

func parseText(s string) (string, error) {
	if text.Clean(s) != s {
		return "", errors.New("the value holds a control character: type it again")
	}
	return s, nil
}

func parsePath(s string) (string, error) {
	if _, err := parseText(s); s == "" || err != nil {
		return "", err
	}
	return filepath.Abs(s)
}

func parseBool(s string) (bool, error) {
	switch strings.ToLower(s) {
	case "true", "t", "1", "yes", "on":
		return true, nil
	case "false", "f", "0", "no", "off":
		return false, nil
	}
	return false, fmt.Errorf("%.40q is neither true nor false: write one of them", s)
}

func numberIn(low, high int) func(string) (int, error) {
	return func(s string) (int, error) {
		n, err := strconv.Atoi(s)
		if err != nil || n < low || n > high {
			return 0, fmt.Errorf("%.40q will not do: give a whole number from %d to %d", s, low, high)
		}
		return n, nil
	}
}

func parsePort(s string) (uint16, error) {
	n, err := numberIn(1, math.MaxUint16)(s)
	return uint16(n), err
}

// parseDuration reads Go's durations, with years and days in front: 1y30d12h.
func parseDuration(s string) (time.Duration, error) {
	bad := fmt.Errorf("%.40q is not a duration: write it like 30s, 15m, 12h, 7d or 2y", s)
	parts := longUnits.FindStringSubmatch(strings.ReplaceAll(s, " ", ""))
	if parts == nil || s == "" {
		return 0, bad
	}
	var total time.Duration
	for i, unit := range []time.Duration{365 * 24, 24, 1} {
		part := parts[i+1]
		if part == "" {
			continue
		}
		if unit > 1 {
			part += "h"
		}
		d, err := time.ParseDuration(part)
		if err != nil || d < 0 || d > (math.MaxInt64-total)/unit {
			return 0, bad
		}
		total += d * unit
	}
	return total, nil
}

func parseInterval(s string) (time.Duration, error) {
	d, err := parseDuration(s)
	if err == nil && d == 0 {
		err = errors.New("it cannot be zero: give a duration like 30s or 15m")
	}
	return d, err
}

func parseListenAddress(s string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(strings.Trim(s, "[]"))
	if err != nil || addr.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("%.60q is not an IP address: write it like 10.0.0.1 or fd00::1, with no port", s)
	}
	return addr.Unmap(), nil
}

func parseOwnAddress(s string) (netip.Addr, error) {
	addr, err := parseListenAddress(s)
	if addr.IsUnspecified() || addr.IsMulticast() {
		err = fmt.Errorf("peers cannot reach this node at %s: give one of its own addresses", addr)
	}
	return addr, err
}

func parsePrefix(s string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(s)
	if err != nil {
		return prefix, fmt.Errorf("%.60q is not a network: write it like 10.0.0.0/16 or fd00::/64", s)
	}
	return prefix.Masked(), nil
}

func isHost(s string) bool {
	_, err := netip.ParseAddr(s)
	return err == nil || len(s) <= 253 && hostName.MatchString(s)
}

// parseJoin reads host:port, or a host alone, which gets the given port.
func parseJoin(s string, defaultPort uint16) (string, error) {
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		host, port = strings.Trim(s, "[]"), strconv.Itoa(int(defaultPort))
	}
	if _, err := parsePort(port); err != nil || !isHost(host) {
		return "", fmt.Errorf("%.100q is not a peer: write host:port, like 10.0.0.2:%d or [fd00::2]:%[2]d", s, defaultPort)
	}
	return net.JoinHostPort(host, port), nil
}

func parseSuffix(s string) (string, error) {
	s = strings.Trim(s, ".")
	switch {
	case s == "":
		return "", nil
	case !hostName.MatchString(s):
		return "", fmt.Errorf("%.100q is not a domain: write it like .internal.example.k8s.local", s)
	}
	return "." + s, nil
}

func parseClusterName(s string) (string, error) {
	if model.Name(s).Validate() != nil || len(s) > 63 {
		return "", fmt.Errorf("%.70q will not do: use 1 to 63 letters, digits, '-', '_' or '.', like etcd or etcd-events", s)
	}
	return s, nil
}

func parseTag(s string) (string, error) {
	if s == "" || len(s) > maxTagLength {
		return "", fmt.Errorf("a tag has 1 to %d characters: write it as it stands on the volume", maxTagLength)
	}
	return parseText(s)
}

func parseRecipient(s string) (string, error) {
	if s == "" {
		return "", errors.New("it is empty: give a public key like age1..., or leave it out for no encryption")
	}
	return parseText(s)
}

func parseProvider(s string) (providers.Name, error) {
	have := providers.Names(nil)
	if name := strings.ToLower(s); slices.Contains(have, name) {
		return providers.Name(name), nil
	}
	return "", fmt.Errorf("there is no provider %.40q: choose one of %s, or leave it out and set --data-dir", s, strings.Join(have, ", "))
}

func parseBaseURL(s string) (string, error) {
	u, err := url.Parse(s)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return "", errors.New("it is not a base URL: write it like http://host:port")
	}
	return strings.TrimRight(s, "/"), nil
}

func parseVersion(s string) (model.Version, error) {
	v, err := model.ParseVersion(s)
	if err != nil || v.IsZero() {
		return v, err
	}
	return v, v.Supported()
}

func parseLogFormat(s string) (isJSON bool, err error) {
	s = strings.ToLower(s)
	if s != "text" && s != "json" {
		return false, fmt.Errorf("there is no format %.40q: choose text or json", s)
	}
	return s == "json", nil
}

// parseStatic passes over fields that it does not know, since kOps may add some.
func parseStatic(s string) (*Static, error) {
	const example = `{"etcdVersion":"3.6.11","nodes":[{"id":"a","ip":["10.0.0.1"]}]}`
	var raw struct {
		EtcdVersion string
		Nodes       []struct {
			ID string
			IP []string
		}
	}
	if err := json.Unmarshal([]byte(s), &raw); err != nil {
		return nil, fmt.Errorf("%w: write JSON like %s", err, example)
	}
	if len(raw.Nodes) == 0 {
		return nil, fmt.Errorf("it lists no nodes: write JSON like %s", example)
	}
	version, err := parseVersion(raw.EtcdVersion)
	if err != nil {
		return nil, err
	}
	static := &Static{Spec: model.Spec{MemberCount: len(raw.Nodes), EtcdVersion: version}}
	if err := static.Spec.Validate(); err != nil {
		return nil, err
	}
	for _, node := range raw.Nodes {
		if err := model.Name(node.ID).Validate(); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(static.Nodes, func(n StaticNode) bool { return n.ID == node.ID }) {
			return nil, fmt.Errorf("node %s is listed twice: give each node its own id", node.ID)
		}
		if i := slices.IndexFunc(node.IP, func(h string) bool { return !isHost(h) }); i >= 0 {
			return nil, fmt.Errorf("node %s has the ip %.100q: give an address or a host name, with no port", node.ID, node.IP[i])
		}
		static.Nodes = append(static.Nodes, StaticNode{ID: node.ID, Hosts: node.IP})
	}
	return static, nil
}
