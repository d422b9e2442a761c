package kops

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/need"
	"etcd-manager/test/pod"
	"etcd-manager/test/rig"
)

// externalArgs are a role's on kOps' ports, with the external provider.
func externalArgs(role, scheme, store string) []string {
	ports := pod.PortsOf(role)
	return []string{
		"--cluster-name=" + fakecloud.ClusterName(role), "--backup-store=" + store, "--dns-suffix=" + suffix, fmt.Sprintf("--grpc-port=%d", ports.Manager),
		fmt.Sprintf("--client-urls=%s://__name__:%d", scheme, ports.Client), fmt.Sprintf("--peer-urls=%s://__name__:%d", scheme, ports.Peer),
		fmt.Sprintf("--quarantine-client-urls=%s://__name__:%d", scheme, ports.Quarantine), "--volume-provider=external", "--volume-tag=" + role + "-",
	}
}

func specStore(t *testing.T, members int, version string) string {
	store := t.TempDir()
	write(t, filepath.Join(store, "control", "etcd-cluster-spec"), fmt.Sprintf(`{"memberCount": %d, "etcdVersion": %q}`, members, version))
	return store
}

// twoMachines starts a daemon as each of the members main-a and main-b. They
// share the namespaces, so each gets an address and folders of its own.
func (h *host) twoMachines(args ...string) (stateDirs []string) {
	for i, id := range []string{"a", "b"} {
		address := fmt.Sprintf("127.0.0.%d", 11+i)
		need.NoError(h.t, os.MkdirAll("/mnt/"+id+"/main-"+id+"/mnt", 0o755))
		stateDirs = append(stateDirs, "/var/lib/"+id)
		h.start(id, nil, append(slices.Clone(args), "--address="+address, "--etcd-address="+address, "--volume-root=/mnt/"+id, "--state-dir=/var/lib/"+id)...)
	}
	return stateDirs
}

func TestStaticConfigCreatesOnlyOnRequest(t *testing.T) {
	onHost(t, func(h *host) {
		write(t, "/etc/hosts", "127.0.0.1 localhost\n127.0.0.12 second.example\n")
		store := specStore(t, 1, etcdbin.V37)
		static := `--static-config={"etcdVersion":"3.6.11","nodes":[{"id":"main-a","ip":["127.0.0.11"]},{"id":"main-b","ip":["second.example"]}]}`
		dirs := h.twoMachines(append(externalArgs("main", "https", store), static)...)
		awaitStatus(t, dirs[0], "etcd", rig.Says("please-create-new-cluster"), rig.That("both answer", func(s model.Status) bool { return len(s.Members) == 2 }))
		if exists("/mnt/a/main-a/mnt/data") || exists("/mnt/b/main-b/mnt/data") {
			t.Fatal("a cluster was created unasked")
		}

		const order = "/mnt/b/main-b/mnt/please-create-new-cluster"
		write(t, order, "")
		// There is no /opt/etcd-v3.6.11, so another patch release runs.
		s := awaitStatus(t, dirs[0], "etcd", rig.Voters(2), rig.Healthy(), rig.Runs(etcdbin.V36))
		if s.Spec.MemberCount != 2 || s.Spec.EtcdVersion.String() != "3.6.11" || exists(order) {
			t.Errorf("the spec is %+v, and the request exists: %t", s.Spec, exists(order))
		}
		if spec := read(t, filepath.Join(store, "control", "etcd-cluster-spec")); !strings.Contains(spec, etcdbin.V37) {
			t.Errorf("the stored spec became %s", spec)
		}
	})
}

func TestSeedsAreFoundWhenTheyAppear(t *testing.T) {
	onHost(t, func(h *host) {
		dirs := h.twoMachines(append(externalArgs("main", "https", specStore(t, 2, etcdbin.V36)), "--discovery-poll-interval=1s")...)
		for _, dir := range dirs {
			awaitStatus(t, dir, "etcd", rig.Says("1 of 2 members are here"))
		}
		for _, seed := range []string{"127.0.0.11", "127.0.0.12"} {
			write(t, "/etc/kubernetes/etcd-manager/seeds/"+seed, "")
		}
		if ids := rig.IDs(awaitStatus(t, dirs[0], "etcd", rig.Voters(2), rig.Healthy())); ids["main-a"] == 0 || ids["main-b"] == 0 {
			t.Errorf("the members are %v", ids)
		}
	})
}

// Main has TLS and most settings, events is on plain HTTP, and cilium has no TLS at all.
func TestEveryFlagOfKopsTakesEffectInThreeClusters(t *testing.T) {
	onHost(t, func(h *host) {
		h.addAddresses("10.1.0.5", "10.2.0.5")
		for _, role := range []string{"main", "events", "cilium"} {
			need.NoError(t, os.MkdirAll("/mnt/disks/"+role+"-a/mnt", 0o755))
		}
		store := specStore(t, 1, "v"+etcdbin.V36)
		write(t, "/etc/etcd.env", "\ufeff# Set by the operator.\r\nETCD_QUOTA_BACKEND_BYTES=123456789\r\nETCD_MANAGER_DAILY_BACKUPS_RETENTION=5d\r\n")
		env := []string{
			"ETCD_MAX_TXN_OPS=77", "ETCD_NAME=ignored", "ETCD_MANAGER_HOURLY_BACKUPS_RETENTION=24h",
			"ETCD_MANAGER_CERT_DURATION=10d", "ETCD_MANAGER_CERT_MIN_TIME_LEFT=239h59m57s",
		}
		daemon := h.start("main", env, append(externalArgs("main", "https", store),
			"-network-cidr", "10.2.0.0/16", "-env-file=/etc/etcd.env", "--backup-interval", "1s", "-v=6", "--logtostderr=true", "--data-dir=/mnt/unused",
			"--listen-metrics-urls=http://localhost:8081", "--etcd-manager-metrics-port=8082", "--dns-suffix="+suffix[1:],
			"--client-urls=https://__name__:4001,https://api.example:4011", "--insecure=false")...)
		h.start("events", nil, externalArgs("events", "http", specStore(t, 1, etcdbin.V35))...)
		h.start("cilium", nil, append(externalArgs("cilium", "https", specStore(t, 1, etcdbin.V36)), "--insecure", "--etcd-insecure", "--pki-dir=/absent", "--etcd-address=10.1.0.5")...)

		for role, endpoint := range map[string]string{"main": "https://127.0.0.1:4011", "events": "http://127.0.0.1:4002", "cilium": "http://10.1.0.5:4003"} {
			awaitStatus(t, stateDir, fakecloud.ClusterName(role), rig.Voters(1), rig.Healthy())
			var config *tls.Config
			address := "10.1.0.5"
			if role == "main" {
				config, address = rig.ClientTLS(t, pkiDir), "10.2.0.5"
			}
			client := rig.Dial(t, config, []string{endpoint})
			rig.Put(t, client, "/"+role, "")
			if len(rig.Read(t, client, "/")) != 1 {
				t.Errorf("%s shares its keys", role)
			}
			block := fmt.Sprintf("managed by etcd-manager[%s] - do not edit\n%s\t%s-a%s\n", fakecloud.ClusterName(role), address, role, suffix)
			if hosts := read(t, "/etc/hosts"); !strings.Contains(hosts, block) {
				t.Errorf("the hosts file lacks %q:\n%s", block, hosts)
			}
			scheme, _, _ := strings.Cut(endpoint, ":")
			quarantine := []string{fmt.Sprintf("%s://%s-a%s:%d", scheme, role, suffix, pod.PortsOf(role).Quarantine)}
			state, err := decodeState("/mnt/disks/" + role + "-a/mnt/state")
			if err != nil || len(state.Nodes) != 1 || !slices.Equal(state.Nodes[0].QuarantineURLs, quarantine) || state.Nodes[0].TLS != (config != nil) {
				t.Errorf("the state of %s is %+v, %v", role, state, err)
			}
		}
		awaitStatus(t, stateDir, "etcd-events", rig.Runs(etcdbin.V35))

		for address, want := range map[string]bool{
			"10.2.0.5:3996": true, "10.1.0.5:3996": false, "10.1.0.5:3997": true, "10.1.0.5:3991": true, // The managers.
			"10.1.0.5:4001": true, "10.1.0.5:2380": true, "127.0.0.1:4003": false, "127.0.0.1:2382": false, // --etcd-address.
			"127.0.0.1:3994": false, "10.2.0.5:8081": false,
		} {
			conn, err := net.Dial("tcp", address)
			if err == nil {
				conn.Close()
			}
			if (err == nil) != want {
				t.Errorf("dialling %s gave %v", address, err)
			}
		}
		wantPage(t, "http://127.0.0.1:8081/metrics", "etcd_server_quota_backend_bytes 1.23456789e+08")
		wantPage(t, "http://10.1.0.5:8082/metrics", `cluster="etcd"`)
		environ := read(t, fmt.Sprintf("/proc/%d/environ", daemon.Etcd("/mnt/disks/main-a/mnt")))
		if !strings.Contains(environ, "ETCD_MAX_TXN_OPS=77\x00") || !strings.Contains(environ, "ETCD_NAME=main-a\x00") || strings.Contains(environ, "ETCD_MANAGER_") || exists("/mnt/unused") {
			t.Errorf("etcd's environment is %q", environ)
		}
		wantRenewal(t, 10*24*time.Hour)

		kept, expired := oldBackups(t, store)
		awaitBackups(t, store, 3)
		need.Eventually(t, rig.Patience, "the retention settings to apply", func(context.Context) error {
			left := slices.DeleteFunc(backups(store), func(name string) bool { return !slices.Contains(kept, name) && !slices.Contains(expired, name) })
			if len(left) != 1 || !slices.Contains(kept, left[0]) {
				return fmt.Errorf("of the old backups, %v are left", left)
			}
			return nil
		})
	})
}

// oldBackups stores two backups in different hours of the day before last, of
// which daily retention keeps one, and one that is ten days old.
func oldBackups(t *testing.T, store string) (sameDay, expired []string) {
	sample, day := t.TempDir(), 24*time.Hour
	unpack(t, "store.tar.gz", sample)
	add := func(beforeToday time.Duration) string {
		at := time.Now().UTC().Truncate(day).Add(-beforeToday)
		name := at.Format(time.RFC3339) + "-000001"
		write(t, filepath.Join(store, name, "etcd.backup.gz"), read(t, filepath.Join(sample, backups(sample)[1], "etcd.backup.gz")))
		write(t, filepath.Join(store, name, "_etcd_backup.meta"), fmt.Sprintf(`{"etcdVersion": "3.6.18", "timestamp": "%d"}`, at.Unix()))
		return name
	}
	return []string{add(day + 5*time.Hour), add(day + 10*time.Hour)}, []string{add(10 * day)}
}

func wantPage(t *testing.T, url, text string) {
	t.Helper()
	response, err := http.Get(url)
	need.NoError(t, err)
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); err != nil || !strings.Contains(string(body), text) {
		t.Errorf("%s lacks %q: %v", url, text, err)
	}
}

// wantRenewal checks the lifetime of main's serving certificate, and waits for the next.
func wantRenewal(t *testing.T, lifetime time.Duration) {
	t.Helper()
	serving := func() *x509.Certificate {
		conn, err := tls.Dial("tcp", "127.0.0.1:4001", rig.ClientTLS(t, pkiDir))
		need.NoError(t, err)
		defer conn.Close()
		return conn.ConnectionState().PeerCertificates[0]
	}
	first := serving()
	if left := time.Until(first.NotAfter); left > lifetime || left < lifetime-time.Hour {
		t.Errorf("the certificate has %s left", left)
	}
	for _, host := range []string{"main-a", "main-a" + suffix, "api.example", "127.0.0.1", "::1"} {
		need.NoError(t, first.VerifyHostname(host))
	}
	need.Eventually(t, rig.Patience, "a new certificate", func(context.Context) error {
		if serving().Equal(first) {
			return errors.New("etcd still serves the first")
		}
		return nil
	})
}
