//go:build linux

package kube

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.yaml.in/yaml/v3"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// Where a kubeadm node has things. Each machine has an /etc and a /var/lib of its own.
const (
	EtcdManifest  = "/etc/kubernetes/manifests/etcd.yaml"
	SavedManifest = "/etc/kubernetes/etcd.yaml"
	KubeadmConfig = "/etc/kubeadm.yaml"
	ManagerConfig = "/etc/etcd-manager/config.yaml"
)

// Kubeadm is a control plane whose certificates and manifests the real kubeadm wrote.
// There is no kubelet: the test starts and stops the commands of the static pods.
type Kubeadm struct {
	*machines.Network
	rig.Driver
	Nodes          []*KubeadmNode
	Store, EtcdDir string

	kubernetes, etcd string
	keys             keys
	addMachine       func(name string) *machines.Machine
}

// KubeadmNode is one control-plane node.
type KubeadmNode struct {
	*machines.Machine
	Pod, Daemon, Server *rig.Process
	API                 *API

	k *Kubeadm
}

// UpKubeadm starts three plain members of a Kubernetes release, which an etcd release stands in for.
func UpKubeadm(t testing.TB, kubernetes, etcd string) *Kubeadm {
	t.Helper()
	need.Program(t, "kubeadm")
	need.Program(t, "kube-apiserver")
	k := &Kubeadm{Store: filepath.Join(t.TempDir(), "store"), EtcdDir: etcdbin.Dir(t, etcd), kubernetes: kubernetes, etcd: etcd, keys: newKeys(t)}
	k.Network, k.addMachine = machines.Bare(t)
	k.Driver = rig.NewDriver(t, k.daemons, func() (env, argv []string) { return nil, []string{rig.Binary(t), "--backup-store=" + k.Store} })
	first := k.AddNode("cp1")
	first.StartPod()
	client := first.Client()
	// This is what `kubeadm join` does, which finds etcd through pods that only a kubelet makes.
	for _, name := range []string{"cp2", "cp3"} {
		n := k.AddNode(name)
		var id uint64
		rig.Try(t, "adding "+name, func(ctx context.Context) error {
			added, err := client.MemberAddAsLearner(ctx, []string{"https://" + n.HostPort(2380)})
			if err == nil {
				id = added.Member.ID
			}
			return err
		})
		n.StartPod()
		rig.Try(t, "promoting "+name, func(ctx context.Context) error {
			_, err := client.MemberPromote(ctx, id)
			return err
		})
	}
	return k
}

// AddNode makes a machine, with the certificates and manifests that kubeadm gives it.
func (k *Kubeadm) AddNode(name string) *KubeadmNode {
	k.T.Helper()
	n := &KubeadmNode{Machine: k.addMachine(name), k: k}
	k.Nodes = append(k.Nodes, n)
	n.Write("/etc/hosts", "127.0.0.1\tlocalhost\n")
	need.NoError(k.T, os.MkdirAll(n.File("/var/lib"), 0o755))
	n.Run("mount", "--no-mtab", "--bind", n.File("/var/lib"), "/var/lib")
	n.Run("mount", "--no-mtab", "--bind", n.File("/etc"), "/etc")

	var joining string
	if first := k.Nodes[0]; n != first {
		var members []string
		for _, other := range k.Nodes {
			members = append(members, other.Name+"=https://"+other.HostPort(2380))
		}
		joining = fmt.Sprintf(`, {name: initial-cluster-state, value: existing}, {name: initial-cluster, value: %q}`, strings.Join(members, ","))
		for _, file := range []string{"ca.crt", "ca.key", "sa.key", "sa.pub", "front-proxy-ca.crt", "front-proxy-ca.key", "etcd/ca.crt", "etcd/ca.key"} {
			n.Write("/etc/kubernetes/pki/"+file, first.Read("/etc/kubernetes/pki/"+file))
		}
	}
	n.Write(KubeadmConfig, fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %q}
nodeRegistration: {name: %s, criSocket: "unix:///var/lib/no-runtime.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
controlPlaneEndpoint: %q
apiServer: {extraArgs: [{name: token-auth-file, value: %q}]}
etcd:
  local:
    dataDir: /var/lib/etcd
    serverCertSANs: [etcd.example.test]
    extraArgs: [{name: quota-backend-bytes, value: "3000000000"}%s]
`, n.Address, name, k.kubernetes, k.Nodes[0].HostPort(6443), k.keys.tokens, joining))
	n.Phase("certs", "all")
	n.Phase("etcd", "local")
	return n
}

func (k *Kubeadm) daemons() (all []rig.Daemon) {
	for _, n := range k.Nodes {
		all = append(all, rig.Daemon{Process: n.Daemon, Status: n.Status})
	}
	return all
}

// File is where the test finds one of the node's files under /etc or /var/lib.
func (n *KubeadmNode) File(path string) string { return filepath.Join(n.Dir, "root", path) }

// Write saves one of the node's files.
func (n *KubeadmNode) Write(path, content string) {
	n.k.T.Helper()
	need.NoError(n.k.T, errors.Join(os.MkdirAll(filepath.Dir(n.File(path)), 0o755), os.WriteFile(n.File(path), []byte(content), 0o600)))
}

// Read returns one of the node's files.
func (n *KubeadmNode) Read(path string) string {
	n.k.T.Helper()
	content, err := os.ReadFile(n.File(path))
	need.NoError(n.k.T, err)
	return string(content)
}

// Kubeadm runs kubeadm with no PATH, so that it finds no systemctl or other tool of the host's.
func (n *KubeadmNode) Kubeadm(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	return n.Try(ctx, rig.Env(), slices.Concat([]string{"env", "PATH=/nonexistent", "HOME=" + n.Dir, need.Program(n.k.T, "kubeadm")}, args)...)
}

// Phase runs a phase of kubeadm init.
func (n *KubeadmNode) Phase(phase ...string) {
	n.k.T.Helper()
	out, err := n.Kubeadm(slices.Concat([]string{"init", "phase"}, phase, []string{"--config", KubeadmConfig})...)
	rig.Succeeded(n.k.T, out, err)
}

// command is that of a static pod, whose mounts all have the node's own paths.
func (n *KubeadmNode) command(manifest string) []string {
	var pod struct {
		Spec struct{ Containers []struct{ Command []string } }
	}
	need.NoError(n.k.T, yaml.Unmarshal([]byte(n.Read(manifest)), &pod))
	return pod.Spec.Containers[0].Command
}

// StartPod runs the command of etcd's manifest.
func (n *KubeadmNode) StartPod() {
	argv := n.command(EtcdManifest)
	argv[0] = filepath.Join(n.k.EtcdDir, "etcd-v"+n.k.etcd, "etcd")
	n.Pod = n.Exec("pod", rig.Env(), argv...)
}

// StartAPIServer runs the command of its manifest, which names only the node's own etcd.
func (n *KubeadmNode) StartAPIServer() {
	n.k.T.Helper()
	n.Phase("control-plane", "apiserver")
	n.Server = n.Exec("apiserver", rig.Env("GOGC=200"), n.command("/etc/kubernetes/manifests/kube-apiserver.yaml")...)
	transport := &http.Transport{DialContext: n.k.DialContext, TLSClientConfig: &tls.Config{RootCAs: n.roots("ca.crt")}, ForceAttemptHTTP2: true}
	n.k.T.Cleanup(transport.CloseIdleConnections)
	n.API = &API{t: n.k.T, url: "https://" + n.HostPort(6443), token: n.k.keys.token, client: &http.Client{Transport: transport}}
}

func (n *KubeadmNode) roots(ca string) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM([]byte(n.Read("/etc/kubernetes/pki/" + ca)))
	return pool
}

// ClientTLS has the API server's certificate, and knows etcd by a name from kubeadm's serverCertSANs.
func (n *KubeadmNode) ClientTLS() *tls.Config {
	const pair = "/etc/kubernetes/pki/apiserver-etcd-client"
	cert, err := tls.LoadX509KeyPair(n.File(pair+".crt"), n.File(pair+".key"))
	need.NoError(n.k.T, err)
	return &tls.Config{Certificates: []tls.Certificate{cert}, RootCAs: n.roots("etcd/ca.crt"), ServerName: "etcd.example.test"}
}

// Client reaches the node's etcd.
func (n *KubeadmNode) Client() *clientv3.Client {
	return rig.Dial(n.k.T, n.ClientTLS(), []string{"https://" + n.HostPort(2379)}, n.k.DialOption())
}

// Adopt writes the daemon's config file.
func (n *KubeadmNode) Adopt(flags ...string) {
	n.k.T.Helper()
	n.Write(ManagerConfig, n.Run(append([]string{rig.Binary(n.k.T), "adopt", EtcdManifest, "--backup-store", n.k.Store, "--etcd-dir", n.k.EtcdDir}, flags...)...))
}

// StopPod moves the manifest away, and ends etcd as the kubelet would.
func (n *KubeadmNode) StopPod() {
	n.k.T.Helper()
	need.NoError(n.k.T, os.Rename(n.File(EtcdManifest), n.File(SavedManifest)))
	if n.Pod.Running() {
		n.Pod.Signal(syscall.SIGTERM)
		n.Pod.Wait()
	}
}

// StartDaemon runs the daemon on the config file alone.
func (n *KubeadmNode) StartDaemon() {
	n.Daemon = n.Exec("daemon", rig.Env(), rig.Binary(n.k.T), "--config", ManagerConfig)
}

// TakeOver follows the guide, and returns once the member votes again.
func (n *KubeadmNode) TakeOver() model.Status {
	n.k.T.Helper()
	n.Adopt()
	n.StopPod()
	n.StartDaemon()
	return rig.Await(n.k.T, n.Status, rig.That(n.Name+" serves", func(s model.Status) bool { return rig.Member(s, model.Name(n.Name)).Healthy }))
}

// HandBack follows the guide, and returns once the plain member serves.
func (n *KubeadmNode) HandBack() {
	n.k.T.Helper()
	n.Daemon.Stop()
	need.NoError(n.k.T, os.Rename(n.File(SavedManifest), n.File(EtcdManifest)))
	n.StartPod()
	rig.Put(n.k.T, n.Client(), "/handed-back", n.Name)
}

// Status is the account of the node's daemon.
func (n *KubeadmNode) Status(ctx context.Context) (model.Status, error) {
	return rig.StatusOf(ctx, n.File("/var/lib/etcd-manager"), "etcd")
}
