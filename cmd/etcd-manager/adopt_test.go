package main

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/pki"
	"etcd-manager/internal/text"
	"etcd-manager/test/need"
)

// The node's folders differ from the container's, as they do once someone has moved the data.
const kubeadmManifest = `kind: Pod
spec:
  hostNetwork: true
  containers:
  - image: registry.example:5000/etcd:VERSION-0@sha256:00
    env: [{name: GOGC, value: "50"}]
    command:
    - etcd
    - --advertise-client-urls=https://[fd00::1]:2379
    - --cert-file=/pki/server.crt
    - --client-cert-auth=true
    - --data-dir=/var/lib/etcd
    - --experimental-initial-corrupt-check=true
    - --initial-advertise-peer-urls=https://[fd00::1]:2380
    - --initial-cluster=cp1=https://[fd00::1]:2380
    - --key-file=/pki/server.key
    - --listen-client-urls=https://[::1]:2379,https://[fd00::1]:2379
    - --listen-peer-urls=https://[fd00::1]:2380
    - --name=cp1
    - --peer-cert-file=/pki/peer.crt
    - --peer-client-cert-auth
    - --peer-trusted-ca-file=/pki/ca.crt
    - --snapshot-count
    - "10000"
    - --trusted-ca-file=/pki/ca.crt
    volumeMounts: [{name: data, mountPath: /var/lib/etcd}, {name: certs, mountPath: /pki}]
  volumes: [{name: data, hostPath: {path: NODE/data}}, {name: certs, hostPath: {path: NODE/pki}}]
`

// kubeadmNode has a CA, and a manifest with some text replaced.
func kubeadmNode(t *testing.T, replacements ...string) (dir string, adopt []string) {
	dir = t.TempDir()
	need.NoError(t, pki.Init(filepath.Join(dir, "pki")))
	for _, extension := range []string{".crt", ".key"} {
		need.NoError(t, os.Rename(filepath.Join(dir, "pki", "etcd-peers-ca"+extension), filepath.Join(dir, "pki", "ca"+extension)))
	}
	manifest := strings.NewReplacer(replacements...).Replace(kubeadmManifest)
	manifest = strings.NewReplacer("NODE", dir, "VERSION", etcd.BuiltIn().Actual.String()).Replace(manifest)
	need.NoError(t, os.WriteFile(filepath.Join(dir, "etcd.yaml"), []byte(manifest), 0o600))
	return dir, []string{"adopt", filepath.Join(dir, "etcd.yaml"), "--backup-store", filepath.Join(dir, "store"), "--etcd-dir", dir}
}

func TestAdoptPrintsAConfigThatRunsTheSameMember(t *testing.T) {
	dir, adopt := kubeadmNode(t, "kind:", text.BOM+"kind:", "\n", "\r\n")
	code, stdout, stderr := typeLine(t.Context(), adopt...)
	if code != exitOK || !strings.Contains(stderr, "holds no etcd data") {
		t.Fatalf("exit code %d: %s", code, stderr)
	}
	d, err := config.Parse("printed", []byte(stdout))
	need.NoError(t, err)
	manifest, err := os.ReadFile(adopt[1])
	need.NoError(t, err)
	var asJSON strings.Builder
	execute(t.Context(), slices.Concat([]string{"adopt", "-", "--json"}, adopt[2:]), bytes.NewReader(manifest), &asJSON, io.Discard)
	if same, err := config.Parse("printed", []byte(asJSON.String())); err != nil || !reflect.DeepEqual(same.Clusters, d.Clusters) {
		t.Errorf("%v: the JSON is another config:\n%s", err, &asJSON)
	}
	c := d.Clusters[0]
	urls := c.URLs(c.KubeadmMember, c.Address)
	got := slices.Concat([]string{string(c.KubeadmMember), c.DataDir, c.PKIDir, urls.Local}, urls.ListenClient, urls.ListenPeer, urls.Client, urls.Peer, c.EtcdEnv)
	want := []string{
		"cp1", filepath.Join(dir, "data"), filepath.Join(dir, "pki"), "https://[::1]:2379",
		"https://[::1]:2379", "https://[fd00::1]:2379", "https://[fd00::1]:2380", "https://[fd00::1]:2379", "https://[fd00::1]:2380",
		"GOGC=50", "ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK=true", "ETCD_SNAPSHOT_COUNT=10000",
	}
	if !slices.Equal(got, want) || c.InitialSpec.MemberCount != 0 {
		t.Errorf("got %q from:\n%s", got, stdout)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 2 {
		t.Errorf("the node now has %v", entries)
	}
}

func TestAdoptRefusesByName(t *testing.T) {
	with := func(flag string) []string { return []string{"- --name=cp1", "- --name=cp1\n    - " + flag} }
	for want, replacements := range map[string][]string{
		"--wal-dir cannot be honoured":                     with("--wal-dir=/var/lib/etcd/wal"),
		"--force-new-cluster cannot be honoured":           with("--force-new-cluster"),
		"--peer-cert-allowed-cn cannot be honoured":        with("--peer-cert-allowed-cn=etcd"),
		"--config-file cannot be honoured":                 with("--config-file=/pki/etcd.conf"),
		"--log-outputs cannot be honoured":                 with("--log-outputs=/var/log/etcd"),
		"--no-such-flag cannot be honoured":                with("--no-such-flag=1"),
		"--client-cert-auth cannot be honoured":            with("--client-cert-auth=false"),
		"--peer-trusted-ca-file cannot be honoured":        {"--peer-trusted-ca-file=/pki/ca.crt", "--peer-trusted-ca-file=/pki/peers.crt"},
		"--listen-peer-urls cannot be honoured":            with("--listen-peer-urls=https://[fd00::1]:12380"),
		"--initial-advertise-peer-urls cannot be honoured": with("--initial-advertise-peer-urls=https://cp1:2380"),
		"listen-client-urls: \"http://":                    with("--listen-client-urls=http://127.0.0.1:2379"),
		"--data-dir cannot be honoured":                    with("--data-dir=/scratch"),
		"--name refers to a variable":                      {"--name=cp1", "--name=$(NAME)"},
		"--name is missing":                                {"    - --name=cp1\n", ""},
		"ETCD_MAX_LEARNERS is refused":                     with("--max-learners=0"),
		"HTTPS_PROXY cannot be honoured":                   {"GOGC", "HTTPS_PROXY"},
		"etcd 3.4.13 is not supported":                     {"VERSION", "3.4.13"},
		"etcd 3.5.21 is not installed":                     {"VERSION", "3.5.21"},
		"etcd 3.7.999 is not installed":                    {"VERSION", "3.7.999"},
		"does not say which etcd it is":                    {"VERSION-0", "latest"},
		"is not signed by":                                 {"/pki/server.crt", "/pki/client.crt"},
		"runAsUser":                                        {"  hostNetwork:", "  securityContext: {runAsUser: 1000}\n  hostNetwork:"},
		"its command is not etcd":                          {"- etcd\n", "- kube-apiserver\n"},
		"not a pod's manifest":                             {"kind: Pod", "kind: ["},
	} {
		_, adopt := kubeadmNode(t, replacements...)
		if code, stdout, stderr := typeLine(t.Context(), adopt...); code != exitError || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("exit code %d, and no %q in: %s%s", code, want, stdout, stderr)
		}
	}
	dir, adopt := kubeadmNode(t)
	expectLine(t, strings.Join(adopt[:2], " "), exitUsage, "--backup-store is missing")
	expectLine(t, strings.Join(adopt, " ")+" --backup-store="+filepath.Join(dir, "data", "backups"), exitError, "`kubeadm reset` empties")
	need.NoError(t, os.Remove(filepath.Join(dir, "pki", "ca.key")))
	expectLine(t, strings.Join(adopt, " "), exitError, "ca.key is missing")
}
