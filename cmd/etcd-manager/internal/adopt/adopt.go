// Package adopt turns kubeadm's etcd manifest into the config file of a daemon that runs
// the same member in its place. It only reads.
package adopt

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"

	"go.yaml.in/yaml/v3"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/controller/member"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/pki"
)

const maxManifest = 1 << 20

// Options are the settings that no manifest has. Empty ones keep the daemon's default.
type Options struct {
	Cluster  string   `yaml:"cluster-name"`
	Store    string   `yaml:"backup-store"`
	EnvFile  string   `yaml:"env-file,omitempty"`
	StateDir string   `yaml:"state-dir,omitempty"`
	EtcdDir  string   `yaml:"etcd-dir,omitempty"`
	Port     uint16   `yaml:"grpc-port"`
	Join     []string `yaml:"join,omitempty,flow"`
}

// file is the config file, in the order in which it is printed.
type file struct {
	Options          `yaml:",inline"`
	Member           string        `yaml:"kubeadm-member"`
	EtcdVersion      model.Version `yaml:"etcd-version"`
	DataDir          string        `yaml:"data-dir"`
	PKIDir           string        `yaml:"pki-dir"`
	Address          netip.Addr    `yaml:"address"`
	EtcdAddress      netip.Addr    `yaml:"etcd-address"`
	PeerURLs         []string      `yaml:"peer-urls"`
	ClientURLs       []string      `yaml:"client-urls"`
	ListenClientURLs []string      `yaml:"listen-client-urls"`
	CertHosts        []string      `yaml:"cert-hosts,omitempty,flow"`
	EtcdEnv          []string      `yaml:"etcd-env,omitempty"`

	listenPeer string
}

// Result is a config file, and what the operator should know of it.
type Result struct {
	Config []byte
	Notes  []string
}

// Config reads a manifest, and checks the result against this node as the daemon will.
func Config(ctx context.Context, manifest string, o Options, env model.Env) (Result, error) {
	content, err := fsutil.ReadText(manifest, maxManifest)
	if err != nil {
		return Result{}, fmt.Errorf("%w: give kubeadm's manifest of etcd, usually %s", err, config.KubeadmManifest)
	}
	p, err := readPod(content)
	if err != nil {
		return Result{}, fmt.Errorf("%s: %w", manifest, err)
	}
	t, err := translate(p)
	if err != nil {
		return Result{}, fmt.Errorf("%s: %w", manifest, err)
	}
	t.Options = o
	if t.CertHosts, err = t.hosts(); err != nil {
		return Result{}, err
	}
	var out bytes.Buffer
	out.WriteString("# Made by adopt for this node alone. The member count comes from the live members.\n")
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(t.file), encoder.Close()); err != nil {
		return Result{}, err
	}
	d, err := config.Parse("the new config file", out.Bytes())
	if err != nil {
		return Result{}, err
	}
	notes, err := t.check(ctx, d.Clusters[0], env)
	return Result{out.Bytes(), notes}, err
}

// hosts are the names under which clients and peers know the member.
func (t translation) hosts() ([]string, error) {
	authority, err := pki.Load(pki.Options{Dir: t.PKIDir, Etcd: true, Kubeadm: true})
	if err != nil {
		return nil, err
	}
	hosts := []string{"localhost"}
	for _, file := range t.certificates {
		more, err := authority.HostsOf(file)
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // On a new node, no client knows any yet.
			return nil, err
		}
		hosts = append(hosts, more...)
	}
	slices.Sort(hosts)
	return slices.DeleteFunc(slices.Compact(hosts), func(host string) bool {
		return slices.Contains([]string{t.Member, t.Address.String(), "127.0.0.1", "::1"}, host) // Every member's certificates have these.
	}), nil
}

func (t translation) check(ctx context.Context, c config.Cluster, env model.Env) (notes []string, err error) {
	if listens := c.URLs(c.KubeadmMember, c.Address).ListenPeer; !slices.Equal(listens, []string{t.listenPeer}) {
		return nil, errors.New("--listen-peer-urls cannot be honoured: give it the one port of --initial-advertise-peer-urls")
	}
	if _, err := c.OpenStore(env); err != nil {
		return nil, fmt.Errorf("--backup-store: %w", err)
	}
	k := member.Kubeadm{Name: c.KubeadmMember, Version: t.EtcdVersion}
	binary, err := k.Binary(ctx, c.EtcdDir)
	if err != nil {
		return nil, err
	}
	if binary.Actual != k.Version {
		notes = append(notes, fmt.Sprintf("etcd %s will run in place of the image's %s, which is not installed", binary.Actual, k.Version))
	}
	contents, err := member.InspectKubeadm(c.DataDir, c.Name, k)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.DataDir, err)
	}
	if !contents.HasData && len(c.Join) == 0 {
		notes = append(notes, c.DataDir+" holds no etcd data: if this is a new node, name the others with --join")
	}
	if _, local := config.StoreDir(c.BackupStore); local {
		notes = append(notes, "the store is a directory: every control-plane node must have the same one mounted there")
	}
	return notes, nil
}
