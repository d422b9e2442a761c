package etcd

import (
	"errors"
	"maps"
	"path/filepath"
	"strings"

	"etcd-manager/internal/model"
)

// TLSFiles are the files of one of etcd's TLS listeners.
type TLSFiles struct{ Cert, Key, CA string }

// Config says how to run one member.
type Config struct {
	Binary  model.Binary
	Name    model.Name
	DataDir string
	Token   model.Token
	// InitialCluster and Existing matter only while DataDir holds no log. Every
	// member needs a name; one that has never started is given its ID.
	InitialCluster []model.EtcdMember
	Existing       bool

	PeerURLs, ClientURLs, ListenPeerURLs, ListenClientURLs, MetricsURLs []string
	// LocalURL is the client URL that works on the member's own machine.
	LocalURL string

	PeerTLS, ClientTLS *TLSFiles

	// SkipInitialCheck leaves out the comparison with the peers' data at this
	// start, which one corrupt peer can make a sound member fail. Start leaves it
	// out by itself when no peer answers, or when it would delay a quorum.
	SkipInitialCheck bool
	// ManagedPeerURLs are those of the peers whose etcd runs, or is about to.
	ManagedPeerURLs []string

	// Env is the daemon's whole environment. Little of it reaches etcd.
	Env []string
}

// settings are etcd's variables, without their ETCD_ prefix.
type settings map[string]string

// identity has the settings that an operator cannot override.
func (c Config) identity() (settings, error) {
	if c.DataDir == "" || c.Name == "" {
		return nil, errors.New("etcd needs a name and a data directory")
	}
	dir, err := filepath.Abs(c.DataDir)
	if err != nil {
		return nil, err
	}
	s := settings{
		"NAME":                        string(c.Name),
		"DATA_DIR":                    dir,
		"INITIAL_CLUSTER":             c.initialCluster(),
		"INITIAL_CLUSTER_TOKEN":       string(c.Token),
		"INITIAL_CLUSTER_STATE":       "new",
		"INITIAL_ADVERTISE_PEER_URLS": strings.Join(c.PeerURLs, ","),
		"ADVERTISE_CLIENT_URLS":       strings.Join(c.ClientURLs, ","),
		"LISTEN_PEER_URLS":            strings.Join(c.ListenPeerURLs, ","),
		"LISTEN_CLIENT_URLS":          strings.Join(c.ListenClientURLs, ","),
	}
	if c.Existing {
		s["INITIAL_CLUSTER_STATE"] = "existing"
	}
	for prefix, files := range map[string]*TLSFiles{"": c.ClientTLS, "PEER_": c.PeerTLS} {
		if files != nil {
			s[prefix+"CERT_FILE"] = files.Cert
			s[prefix+"KEY_FILE"] = files.Key
			s[prefix+"TRUSTED_CA_FILE"] = files.CA
			s[prefix+"CLIENT_CERT_AUTH"] = "true"
		}
	}
	return s, nil
}

func (c Config) initialCluster() string {
	members := c.InitialCluster
	if len(members) == 0 {
		members = []model.EtcdMember{{Name: c.Name, PeerURLs: c.PeerURLs}}
	}
	var pairs []string
	for _, m := range members {
		name := string(m.Name)
		switch {
		case name != "":
		case model.SharesURL(m.PeerURLs, c.PeerURLs):
			name = string(c.Name)
		default:
			name = m.ID.String()
		}
		for _, url := range m.PeerURLs {
			pairs = append(pairs, name+"="+url)
		}
	}
	return strings.Join(pairs, ",")
}

// environment is all that the child gets: our defaults, the operator's
// overrides, and then what cannot be overridden.
func (c Config) environment() ([]string, error) {
	identity, err := c.identity()
	if err != nil {
		return nil, err
	}
	s := settings{"LISTEN_METRICS_URLS": strings.Join(c.MetricsURLs, ",")}
	gates := gates{initialCheck: "true", compactCheck: "true"}
	s.override(gates, c.Env)
	if c.SkipInitialCheck {
		gates[initialCheck] = "false"
	}
	maps.Copy(s, identity)
	return s.render(gates, c.Binary.Actual, c.Env), nil
}
