package ops

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
)

// cloudNode is a machine of the Scaleway simulator, with one free volume.
type cloudNode struct {
	sim               *scalewaysim.Sim
	argv, env         []string
	devices, stateDir string
}

// newCloudNode takes the address and the store of a cluster that is not started.
func newCloudNode(t *testing.T, c *rig.Cluster, address netip.Addr, name string) cloudNode {
	t.Helper()
	n := cloudNode{sim: scalewaysim.New(1), devices: t.TempDir(), stateDir: t.TempDir()}
	api := httptest.NewServer(n.sim)
	t.Cleanup(func() { n.sim.Close(); api.Close() })
	server := n.sim.AddMachine(fakecloud.Machine{Name: "cp-1", Private: address})
	n.sim.AddVolume(fakecloud.Volume{Name: "etcd-1", Tags: []string{"etcd=" + name}})
	n.env = rig.Env(scalewaysim.Env(api.URL)...)
	n.argv = []string{
		c.Binary, "--cluster-name=" + name, "--backup-store=" + t.TempDir(), "--pki-dir=" + c.PKI, "--etcd-dir=" + c.EtcdDir, "--member-count=1",
		"--state-dir=" + n.stateDir, "--etcd-address=" + address.String(), "--volume-provider=scaleway", "--volume-tag=etcd=" + name,
		"--metadata-url=" + fakecloud.MetadataURL(api.URL, server), "--device-dir=" + n.devices,
	}
	return n
}

func TestPrometheusWatchesACluster(t *testing.T) {
	t.Parallel()
	promtool, minio := need.Program(t, "promtool"), s3server.Start(t)
	store, ports := minio.Proxy(t), need.Ports(t, 4)
	c := rig.NewCluster(t, 3, "--backup-interval=5s", "--change-log-interval=1s", "--backup-verify-interval=10s", "--backup-copy="+t.TempDir())
	c.Store, c.Env = "s3://"+minio.Bucket(t)+"/etcd", s3server.Env(store.URL)
	var targets []string
	for i := range 4 {
		targets = append(targets, fmt.Sprint("127.0.0.1:", ports+i))
	}
	for i, n := range c.Nodes {
		n.Args = []string{fmt.Sprint("--etcd-manager-metrics-port=", ports+i), fmt.Sprintf("--listen-metrics-urls=http://%s:2382", n.Address)}
	}
	target := func(n *rig.Node) string { return targets[slices.Index(c.Nodes, n)] }

	// The cloud throttles this node at first, and then never finishes the attach.
	stuck := newCloudNode(t, c, c.Address(20), "stuck")
	stuck.sim.SetFaults(fakecloud.Faults{Throttle: 1})
	rig.Start(t, filepath.Join(rig.Logs(t), "stuck.log"), stuck.env, append(stuck.argv, fmt.Sprint("--etcd-manager-metrics-port=", ports+3))...)
	p := startPrometheus(t, targets...)
	c.Form(3)
	p.fires("EtcdCloudAPIFailing", `cluster="stuck"`)
	stuck.sim.SetFaults(fakecloud.Faults{AttachDelay: time.Hour})
	p.await(`etcd_manager_cloud_calls_total{operation=~".*attach.*", result="ok"} > 0`)
	p.fires("EtcdVolumeNotAttached", `cluster="stuck"`)

	t.Log("A healthy cluster has data for every query, and no alert")
	for _, query := range queries(t, "etcd") {
		p.await("%s", query)
	}
	p.await(`absent(ALERTS{cluster="etcd"})`)
	for _, target := range []string{targets[0], targets[3]} {
		body, err := get(t.Context(), "http://"+target+"/metrics")
		need.NoError(t, err)
		lint := exec.Command(promtool, "check", "metrics")
		lint.Stdin = strings.NewReader(body)
		if out, err := lint.CombinedOutput(); err != nil || len(out) > 0 {
			t.Errorf("promtool check metrics: %v\n%s", err, out)
		}
	}
	p.await(`sum(etcd_manager_backup_failures_total{cluster="etcd"}) == 0`)
	scrapesCallNothing(t, targets[3], "the cloud", stuck.sim.APICalls)
	scrapesCallNothing(t, target(c.WithRole(model.RoleLeader)), "the store", func() int { return store.Requests(http.MethodGet) + store.Requests(http.MethodHead) })

	t.Log("The store fails")
	const lastSuccess, failures = `etcd_manager_backup_last_success_timestamp_seconds{cluster="etcd"}`, `etcd_manager_backup_failures_total{operation="snapshot", instance=%q}`
	leader := c.WithRole(model.RoleLeader)
	store.Set(s3server.Faults{Status: http.StatusForbidden})
	p.fires("EtcdStoreUnreachable", `cluster="etcd"`)
	p.fires("EtcdBackupFailing", `cluster="etcd"`)
	p.await(failures+" > 0", target(leader))
	taken := c.Await(rig.That("a snapshot is known", func(s model.Status) bool { return !s.Backup.Taken.IsZero() })).Backup.Taken
	stamp := fmt.Sprintf("%.3f", float64(taken.UnixMilli())/1000)
	p.await(`max(%s) == %s`, lastSuccess, stamp)

	t.Log("The leader is lost, and the next knows the last snapshot although the store still fails")
	leader.Kill()
	p.fires("EtcdManagerDown", fmt.Sprintf("instance=%q", target(leader)))
	p.fires("EtcdManagerPeerLost", `cluster="etcd"`)
	p.fires("EtcdMemberLost", `cluster="etcd"`)
	next := c.WithRole(model.RoleLeader)
	p.await(failures+" > 0", target(next))
	if got := p.await(`max(%s)`, lastSuccess); fmt.Sprintf("%.3f", got) != stamp {
		t.Errorf("the last success is at %.3f, and was at %s", got, stamp)
	}
	if body, err := get(t.Context(), fmt.Sprintf("http://%s:2382/metrics", next.Address)); err != nil || !strings.Contains(body, "\netcd_server_is_leader 1\n") {
		t.Errorf("etcd's own metrics do not show it as the leader: %v", err)
	}

	t.Log("All is mended")
	store.Set(s3server.Faults{})
	leader.Start()
	p.await(`min(%s) > %s and on () count(%[1]s) == 3`, lastSuccess, stamp)
	p.await(`absent(ALERTS{cluster="etcd"})`)
}

// scrapesCallNothing looks for a run of scrapes between two of the daemon's own calls.
func scrapesCallNothing(t *testing.T, target, what string, calls func() int) {
	t.Helper()
	need.Eventually(t, rig.Patience, "scrapes that do not call "+what, func(ctx context.Context) error {
		before := calls()
		for _, path := range []string{"/metrics", "/healthz", "/metrics", "/metrics"} {
			if _, err := get(ctx, "http://"+target+path); err != nil {
				return err
			}
		}
		if after := calls(); after != before || before == 0 {
			return fmt.Errorf("the calls went from %d to %d", before, after)
		}
		return nil
	})
}
