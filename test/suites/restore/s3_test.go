package restore

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
)

// onS3 is one member that encrypts its backups, and reaches a real S3 server
// through a proxy.
type onS3 struct {
	*rig.Cluster
	proxy    *s3server.Proxy
	identity string // The flag that lets a daemon decrypt.
	healthz  string
}

func startOnS3(t *testing.T, server *s3server.Server, env ...string) onS3 {
	t.Helper()
	key, err := age.GenerateX25519Identity()
	need.NoError(t, err)
	keyFile := filepath.Join(t.TempDir(), "key.txt")
	need.NoError(t, os.WriteFile(keyFile, []byte(key.String()+"\n"), 0o600))
	port := need.Ports(t, 1)

	c := onS3{
		Cluster: rig.NewCluster(t, 1, quickLog, "--backup-recipient="+key.Recipient().String(), fmt.Sprint("--etcd-manager-metrics-port=", port)),
		proxy:   server.Proxy(t), identity: "--backup-identity-file=" + keyFile, healthz: fmt.Sprintf("http://127.0.0.1:%d/healthz", port),
	}
	// The commands go straight to the server, and so meet none of the faults.
	c.Store, c.Env = "s3://"+server.Bucket(t)+"/main", s3server.Env(server.URL)
	c.Nodes[0].Env = append(s3server.Env(c.proxy.URL), env...)
	c.Form(1)
	return c
}

// probe checks liveness, as the kubelet does, until the function that it returns is called.
func (c onS3) probe() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var prober sync.WaitGroup
	prober.Go(func() {
		client := http.Client{Timeout: 15 * time.Second}
		defer client.CloseIdleConnections()
		for more := true; more; more = wait.For(ctx, 100*time.Millisecond) == nil {
			r, err := client.Get(c.healthz)
			if err != nil {
				c.T.Errorf("/healthz: %v", err)
				return
			}
			_ = r.Body.Close()
			if r.StatusCode != http.StatusOK {
				c.T.Errorf("/healthz: %s", r.Status)
				return
			}
		}
	})
	stop = func() { cancel(); prober.Wait() }
	c.T.Cleanup(stop)
	return stop
}

func TestBackupsOutlastAThrottledOrFailingS3(t *testing.T) {
	t.Parallel()
	server := s3server.Start(t)
	for name, test := range map[string]func(*testing.T, *s3server.Server){"a throttled store": testThrottledStore, "a failing store": testFailingStore} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server)
		})
	}
}

// A database above etcd's own 2 GiB is left to backup's benchmarks. Here a small quota
// stands for the default, and the configured one must reach each etcd of the restore.
func testThrottledStore(t *testing.T, server *s3server.Server) {
	const (
		small, configured = "ETCD_QUOTA_BACKEND_BYTES=8000000", 3 << 30
		values, size      = 12, 1 << 20
		// The download outlasts the limit of ten seconds on other calls to the store.
		bytesPerSecond = values * size / 11
	)
	c := startOnS3(t, server, fmt.Sprint("ETCD_QUOTA_BACKEND_BYTES=", configured))
	n, client := c.Nodes[0], c.Client()
	value := make([]byte, size)
	for i := range values {
		_, _ = rand.Read(value)
		rig.Put(t, client, fmt.Sprint("/big/", i), string(value))
	}
	name := takeBackup(c.Cluster)
	awaitStored(c.Cluster, rig.Put(t, client, "/k/a", "in the log"))
	if all := backups(c.Cluster); !all[len(all)-1].Encrypted {
		t.Fatalf("the backups are in the clear: %+v", all)
	}
	refused(c.Cluster, "--backup-identity-file", "restore-backup", "latest", "--wait")

	env := n.Env
	n.Env, n.Args = append(env[:len(env):len(env)], small), []string{c.identity}
	loseDisks(n)
	refused(c.Cluster, "raise ETCD_QUOTA_BACKEND_BYTES", "restore-backup", "latest", "--wait")

	n.Env = env
	loseDisks(n)
	c.Await(rig.Says("restore-backup latest"))
	var downloads atomic.Int32
	c.proxy.Set(s3server.Faults{BytesPerSecond: bytesPerSecond, Intercept: func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, name+"/etcd.backup.gz.age") {
			downloads.Add(1)
		}
		server.ServeHTTP(w, r)
	}})
	stop := c.probe()
	progress := c.runShowingProgress("restore-backup", "latest", "--wait")
	stop()
	if downloads.Load() != 1 || strings.Count(progress, "% preparing backup") < 3 {
		t.Errorf("the backup was fetched %d times, and the command showed:\n%s", downloads.Load(), progress)
	}
	holds(t, client, map[string]string{"a": "in the log"})
	if big := rig.Read(t, client, "/big/"); len(big) != values || big[fmt.Sprint("/big/", values-1)] != string(value) {
		t.Errorf("%d of %d large values came back, or the last one differs", len(big), values)
	}
	rig.Put(t, client, "/k/b", "writable")
	status, err := client.Status(t.Context(), n.ClientURL())
	need.NoError(t, err)
	if status.DbSizeQuota != configured {
		t.Errorf("etcd runs with a quota of %d", status.DbSizeQuota)
	}
}

// runShowingProgress is Run, and returns the standard error too.
func (c onS3) runShowingProgress(args ...string) string {
	c.T.Helper()
	p := rig.Start(c.T, filepath.Join(c.T.TempDir(), "output"), rig.Env(c.Env...), append([]string{c.Binary, "--backup-store=" + c.Store}, args...)...)
	if p.Wait() != 0 {
		c.T.Fatalf("%v failed:\n%s", args, p.Log())
	}
	return p.Log()
}

func testFailingStore(t *testing.T, server *s3server.Server) {
	c := startOnS3(t, server)
	n, client := c.Nodes[0], c.Client()
	awaitStored(c.Cluster, 1)
	first, w := backups(c.Cluster)[0], rig.Write(t, client)
	c.proxy.Set(s3server.Faults{Status: http.StatusForbidden})
	c.Await(rig.Says("log: "), rig.Says("AccessDenied"))

	for _, outage := range []struct {
		faults s3server.Faults
		says   string
	}{
		{s3server.Faults{Status: http.StatusForbidden}, "AccessDenied"},
		{s3server.Faults{Status: http.StatusServiceUnavailable}, "ServiceUnavailable"},
		{s3server.Faults{Hang: true}, "the store cannot be read"},
	} {
		c.proxy.Set(outage.faults)
		n.Kill()
		n.Start()
		w.Advance()
		stop := c.probe()
		c.Await(rig.Voters(1), rig.Says(outage.says), rig.That("it is degraded", func(s model.Status) bool { return s.Verdict == model.Degraded }))
		stop()
	}
	c.proxy.Set(s3server.Faults{})
	w.Verify()
	last := rig.Put(t, client, "/k/a", "after the outage")
	awaitStored(c.Cluster, last)
	c.Await(rig.Healthy())

	// The log took in, from etcd's history, all that was written during the outage.
	verified := listing[struct{ Revision int64 }](c.Cluster, "verify-backup", first.Name, fmt.Sprint("--to-revision=", last), c.identity)
	if verified.Revision != last || strings.Contains(n.Log(), s3server.SecretKey) {
		t.Errorf("the backup restores revision %d of %d, or the log has the store's secret key", verified.Revision, last)
	}
}
