package cluster

import (
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// paste runs a command in a shell that has etcdctl, and types root's password.
func paste(t *testing.T, command string) {
	t.Helper()
	// Checking a password takes seconds on a busy machine.
	typed := strings.Replace(command, "--user=root", "--user=root:sesame", 1) + " --dial-timeout=1m --command-timeout=1m"
	cmd := exec.CommandContext(t.Context(), "/bin/sh", "-c", typed)
	cmd.Env = []string{"PATH=" + filepath.Dir(etcdbin.Tool(t, "etcdctl"))}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
}

func etcdctl(c *rig.Cluster, args string) string {
	return fmt.Sprintf("etcdctl --endpoints=%s --cacert=%[2]s/etcd-clients-ca.crt --cert=%[2]s/client.crt --key=%[2]s/client.key %s", c.Nodes[0].ClientURL(), c.PKI, args)
}

func TestBackupsAndRepairsGoOnUnderAuthentication(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3)
	// The user must also be there in a cluster that was founded anew.
	c.Run("reset", "--yes", "--wait")
	c.Await(rig.Voters(3), rig.Healthy())
	for _, args := range []string{"user add root:sesame", "user grant-role root root", "auth enable"} {
		paste(t, etcdctl(c, args))
	}
	paste(t, etcdctl(c, "--user=root put /guarded yes"))
	c.Run("backup", "--wait")
	n := c.Nodes[2]
	replaced(c, n, func() {
		n.Kill()
		n.Wipe()
		n.Start()
	})

	for _, removal := range []string{"user delete etcd-manager", "user revoke-role etcd-manager root"} {
		paste(t, etcdctl(c, "--user=root "+removal))
		s := c.Await(rig.Says("etcdctl user grant-role etcd-manager root"))
		if s.Verdict == model.Healthy {
			t.Errorf("after %q the cluster is called healthy", removal)
		}
		advice := s.Warnings[slices.IndexFunc(s.Warnings, func(w string) bool { return strings.Contains(w, "grant-role") })]
		for _, command := range regexp.MustCompile("`([^`]*)`").FindAllStringSubmatch(advice, -1) {
			paste(t, command[1])
		}
		c.Await(rig.Voters(3), rig.Healthy())
	}
	c.Run("backup", "--wait")
}

func TestAnOperatorsLongDefragmentationFinishes(t *testing.T) {
	t.Parallel()
	need.Root(t)
	strace := need.Program(t, "strace")
	c := rig.StartCluster(t, 1)
	n := c.Nodes[0]
	rig.Fill(t, c.Client(), "/filler/", 100, 1024)
	pid := n.EtcdPID()
	// The last step of a defragmentation, which renames the new file, takes 40 s.
	tracer := rig.Start(t, filepath.Join(t.TempDir(), "strace.log"), nil,
		strace, "-f", "-p", strconv.Itoa(pid), "-e", "trace=/^rename", "-e", "inject=/^rename:delay_enter=40000000")
	c.Await(rig.That("strace is attached", func(model.Status) bool { return strings.Contains(tracer.Log(), "attached") }))

	began := time.Now()
	_, err := c.Client().Defragment(t.Context(), n.ClientURL())
	if err != nil || n.EtcdPID() != pid || time.Since(began) < 40*time.Second {
		t.Fatalf("after %s the defragmentation gave %v, and etcd went from PID %d to %d", time.Since(began), err, pid, n.EtcdPID())
	}
	c.Await(rig.Healthy())
}

// emptyCRL writes a revocation list of the clients' CA.
func emptyCRL(t *testing.T, pki, path string) {
	ca, err := tls.LoadX509KeyPair(filepath.Join(pki, "etcd-clients-ca.crt"), filepath.Join(pki, "etcd-clients-ca.key"))
	need.NoError(t, err)
	list, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{Number: big.NewInt(1), NextUpdate: time.Now().Add(time.Hour)}, ca.Leaf, ca.PrivateKey.(crypto.Signer))
	need.NoError(t, err)
	need.NoError(t, os.WriteFile(path, list, 0o600))
}

func TestAnEtcdThatRefusesTLSIsNamedAndLeftAlone(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 1)
	crl, n := filepath.Join(t.TempDir(), "crl"), c.Nodes[0]
	emptyCRL(t, c.PKI, crl)
	c.Env = []string{"ETCD_CLIENT_CRL_FILE=" + crl}
	c.Form(1)

	need.NoError(t, os.Remove(crl))
	old := n.EtcdPID()
	need.NoError(t, syscall.Kill(old, syscall.SIGKILL))
	s := c.Await(rig.That("another etcd runs", func(model.Status) bool { pid := n.EtcdPID(); return pid != 0 && pid != old }), rig.Says("ETCD_CLIENT_CRL_FILE"))
	if strings.Contains(s.Current.Reason, "recover") {
		t.Errorf("the advice is: %s", s.Current.Reason)
	}
	pid := n.EtcdPID()
	emptyCRL(t, c.PKI, crl)
	c.Await(rig.Healthy())
	if n.EtcdPID() != pid {
		t.Error("etcd was restarted")
	}
}

func TestAnOperatorsSettingsDoNotBlindTheManager(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3)
	c.Env = strings.Fields(`ETCD_LOG_LEVEL=fatal ETCD_LOG_OUTPUTS=/dev/null ETCD_LOG_FORMAT=console ETCD_ENABLE_GRPC_GATEWAY=false
		ETCD_MAX_REQUEST_BYTES=4096 ETCD_MAX_TXN_OPS=1 ETCD_MAX_CONCURRENT_STREAMS=16 ETCD_AUTH_TOKEN=simple ETCD_AUTH_TOKEN_TTL=1
		ETCD_CONFIG_FILE=/nonexistent ETCD_DISCOVERY_SRV=invalid ETCD_FORCE_NEW_CLUSTER=true ETCD_UNSAFE_NO_FSYNC=true
		ETCD_AUTO_COMPACTION_MODE=periodic ETCD_AUTO_COMPACTION_RETENTION=1s ETCD_SNAPSHOT_COUNT=10 ETCD_MAX_WALS=1 ETCD_PRE_VOTE=false
		ETCD_FEATURE_GATES=StopGRPCServiceOnDefrag=true,LeaseCheckpoint=true ETCD_HOST_WHITELIST=nobody ETCD_SOCKET_REUSE_PORT=true
		ETCD_SERVICE_HOST=127.0.0.1 ETCD_PORT=tcp://127.0.0.1:1`)
	for _, n := range c.Nodes {
		n.Env = []string{fmt.Sprintf("ETCD_LISTEN_CLIENT_HTTP_URLS=https://%s:4005", n.Address), fmt.Sprintf("ETCD_LISTEN_METRICS_URLS=http://%s:4006", n.Address)}
	}
	c.Form(3)
	w, n := rig.Write(t, c.Client()), c.Nodes[2]
	replaced(c, n, func() {
		n.Stop()
		spoilLeases(t, n)
		n.Start()
	})
	w.Verify()
	c.Run("backup", "--wait")
	c.Run("verify-backup")
	c.Await(rig.Healthy())
}
