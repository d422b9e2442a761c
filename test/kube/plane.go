//go:build linux

package kube

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// Options say where a plane keeps its data, and what it runs.
type Options struct {
	// Endpoints are etcd's client URLs. CA, Cert and Key are the files for TLS, or empty.
	Endpoints     []string
	CA, Cert, Key string
	// Controllers adds kube-controller-manager, with its default controllers.
	Controllers bool
	// ServerArgs and ControllerArgs are added to the programs' own.
	ServerArgs, ControllerArgs []string
}

// On gives the options for a cluster of the rig.
func On(c *rig.Cluster) Options {
	o := Options{CA: filepath.Join(c.PKI, "etcd-clients-ca.crt"), Cert: filepath.Join(c.PKI, "client.crt"), Key: filepath.Join(c.PKI, "client.key")}
	for _, n := range c.Nodes {
		o.Endpoints = append(o.Endpoints, n.ClientURL())
	}
	return o
}

// Plane is a control plane on loopback, which needs no root. It has no scheduler and
// no nodes, so Pods stay pending. Secrets are encrypted with aesgcm.
type Plane struct {
	*API
	// EncryptionConfig and Kubeconfig are files.
	EncryptionConfig, Kubeconfig string
	Server, Controllers          *rig.Process

	options   Options
	keys      keys
	dir, logs string
	kubectl   string
}

// Start runs a plane against an etcd that serves, and returns once the API server is ready.
func Start(t testing.TB, o Options) *Plane {
	t.Helper()
	server := need.Program(t, "kube-apiserver")
	p := &Plane{options: o, keys: newKeys(t), kubectl: need.Program(t, "kubectl"), dir: t.TempDir(), logs: rig.Logs(t)}
	port := need.Ports(t, 1)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: p.keys.roots, ServerName: "kubernetes"}, ForceAttemptHTTP2: true}
	t.Cleanup(transport.CloseIdleConnections)
	p.API = &API{t: t, url: fmt.Sprintf("https://127.0.0.1:%d", port), token: p.keys.token, client: &http.Client{Transport: transport}}
	p.EncryptionConfig = p.save(fmt.Sprintf(`apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources:
- resources: [secrets]
  providers:
  - aesgcm: {keys: [{name: key1, secret: %s}]}
  - identity: {}
`, base64.StdEncoding.EncodeToString([]byte((rand.Text() + rand.Text())[:32]))))
	p.Kubeconfig = p.save(fmt.Sprintf(`apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: %q, tls-server-name: kubernetes, certificate-authority: %q}}]
users: [{name: admin, user: {token: %q}}]
`, p.url, p.keys.cert, p.token))

	argv := append([]string{
		server, "--etcd-servers=" + strings.Join(o.Endpoints, ","), "--etcd-cafile=" + o.CA, "--etcd-certfile=" + o.Cert, "--etcd-keyfile=" + o.Key,
		"--encryption-provider-config=" + p.EncryptionConfig, "--bind-address=127.0.0.1", fmt.Sprintf("--secure-port=%d", port),
		// This may not be on loopback. It is only written into Endpoints, and nothing dials it.
		"--advertise-address=192.0.2.1", "--service-cluster-ip-range=100.64.0.0/20",
	}, p.keys.args()...)
	p.Server = rig.Start(t, filepath.Join(p.logs, "kube-apiserver.log"), rig.Env("GOGC=200"), append(argv, o.ServerArgs...)...)
	rig.Try(t, "the API server", func(ctx context.Context) error {
		if !p.Server.Running() {
			t.Fatal("the API server has ended")
		}
		return p.Ready(ctx)
	})
	if o.Controllers {
		p.StartControllers()
	}
	return p
}

// StartControllers runs kube-controller-manager, and returns once it has made the default ServiceAccount.
func (p *Plane) StartControllers() {
	p.t.Helper()
	argv := []string{
		need.Program(p.t, "kube-controller-manager"), "--kubeconfig=" + p.Kubeconfig, "--leader-elect=false", "--secure-port=0",
		"--service-account-private-key-file=" + p.keys.key, "--root-ca-file=" + p.keys.cert, "--flex-volume-plugin-dir=" + p.t.TempDir(),
		"--kube-api-qps=500", "--kube-api-burst=1000", "--pvclaimbinder-sync-period=1s",
	}
	p.Controllers = rig.Start(p.t, filepath.Join(p.logs, "kube-controller-manager.log"), rig.Env("GOGC=200"), append(argv, p.options.ControllerArgs...)...)
	rig.Try(p.t, "the controllers", func(ctx context.Context) error {
		if !p.Controllers.Running() {
			p.t.Fatal("kube-controller-manager has ended")
		}
		_, err := p.Do(ctx, http.MethodGet, "/api/v1/namespaces/default/serviceaccounts/default", "")
		return err
	})
}

func (p *Plane) save(content string) string {
	path := filepath.Join(p.dir, rand.Text()+".yaml")
	need.NoError(p.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Do makes one request with a body of JSON, and returns the answer. It costs far less than kubectl.
func (a *API) Do(ctx context.Context, method, path, body string) ([]byte, error) {
	reply, err := a.open(ctx, method, path, []byte(body))
	if err != nil {
		return nil, err
	}
	defer reply.Close()
	return io.ReadAll(reply)
}

// NotFound reports whether Do failed for want of the object.
func NotFound(err error) bool { return refusedWith(err, http.StatusNotFound) }

// TryKubectl returns kubectl's output, and an error that quotes its standard error.
func (p *Plane) TryKubectl(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(p.t.Context(), rig.Patience)
	defer cancel()
	return rig.Command(ctx, rig.Env("HOME="+p.dir, "KUBECONFIG="+p.Kubeconfig), append([]string{p.kubectl}, args...)...)
}

// Kubectl is TryKubectl for a command that must succeed.
func (p *Plane) Kubectl(args ...string) string {
	p.t.Helper()
	out, err := p.TryKubectl(args...)
	return rig.Succeeded(p.t, out, err)
}

// TryApply gives manifests to kubectl apply, with any further arguments.
func (p *Plane) TryApply(manifests string, args ...string) (string, error) {
	return p.TryKubectl(append([]string{"apply", "-f", p.save(manifests)}, args...)...)
}

// Apply is TryApply for manifests that must be taken.
func (p *Plane) Apply(manifests string, args ...string) string {
	p.t.Helper()
	out, err := p.TryApply(manifests, args...)
	return rig.Succeeded(p.t, out, err)
}
