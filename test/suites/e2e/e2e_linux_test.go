package e2e

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/model"
	"etcd-manager/test/kube"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

const masterLeases = "/registry/masterleases/"

func TestKubernetesOutlivesRollsAndARestoreOnThreeMachinesOfAWS(t *testing.T) { lifeCycle(t, "aws", 3) }

func TestKubernetesOutlivesRollsAndARestoreOnOneMachineOfScaleway(t *testing.T) {
	lifeCycle(t, "scaleway", 1)
}

func lifeCycle(t *testing.T, cloud string, size int) {
	t.Parallel()
	c := kube.Up(t, cloud, size, kube.Gossip)
	wantNames(t, c, c.Machines)
	first, path, objects := slices.Clone(c.Machines), create(t, c), original()
	wantMasterLeases(t, c)
	moment := c.Machines[0].API.Get(path).Metadata.ResourceVersion
	// A power cut would take the last seconds of the change log with it.
	need.Eventually(t, rig.Patience, "the change log to hold the moment", func(ctx context.Context) error {
		_, err := c.Command(ctx, "verify-backup", "--to-revision="+moment)
		return err
	})

	for i, m := range first {
		roll(t, c, m, i%2 == 0)
	}
	wantNames(t, c, c.Machines)
	wantMasterLeases(t, c)

	var mirrors []*kube.Mirror
	for _, m := range c.Machines {
		mirrors = append(mirrors, m.API.Mirror(path))
		mirrors[len(mirrors)-1].Await(objects)
	}
	api := c.Machines[0].API
	api.Delete(path, "a")
	api.Update(path, kube.Value("b", "changed"))
	api.Create(path, kube.Value("later", "added"))
	for _, mirror := range mirrors {
		if lists := mirror.Await(map[string]string{"b": "changed", "c": "3", "later": "added"}); lists != 1 {
			t.Fatalf("a client listed %d times before the restore", lists)
		}
	}

	restore(t, c, moment, first)
	for i, m := range c.Machines {
		if lists := mirrors[i].Await(objects); lists < 2 || !m.Server.Running() {
			t.Errorf("the client of %s listed %d times, and its API server runs: %t", m.Name, lists, m.Server.Running())
		}
	}
	c.Validate()
	api.Create(path, kube.Value("after", "the restore"))
	objects["after"] = "the restore"
	for _, mirror := range mirrors {
		mirror.Await(objects)
	}
	wantEvent(t, c)
	c.Down()
}

func TestKubernetesOutlivesARollWithNamesFromDNS(t *testing.T)       { shortPass(t, kube.DNS) }
func TestKubernetesOutlivesARollWithAddressesInItsURLs(t *testing.T) { shortPass(t, kube.NoDNS) }

func shortPass(t *testing.T, naming kube.Naming) {
	t.Parallel()
	c := kube.Up(t, "scaleway", 3, naming)
	create(t, c)
	roll(t, c, c.Leader(), true)
	wantNames(t, c, nil)
	for _, etcd := range c.Clusters {
		var want, got []string
		for _, m := range c.Machines {
			host := m.Address.String()
			if naming == kube.DNS {
				host = string(c.VolumeOf(m.Node, etcd).Member()) + ".internal.demo.example"
			}
			want = append(want, fmt.Sprintf("https://%s:%d", host, etcd.PeerPort))
		}
		client := etcd.Client()
		rig.Try(t, "the peer URLs", func(ctx context.Context) error {
			list, err := client.MemberList(ctx)
			got = nil
			if err != nil {
				return err
			}
			for _, m := range list.Members {
				got = append(got, m.PeerURLs...)
			}
			return sameSet(got, want)
		})
	}
	c.Down()
}

func original() map[string]string { return map[string]string{"a": "1", "b": "2", "c": "3"} }

// create makes the original objects and an event, and returns the objects' path.
func create(t *testing.T, c *kube.Cluster) string {
	api := c.Machines[0].API
	path := api.Namespace("shop")
	api.Namespace("traffic")
	api.Create("/api/v1/namespaces/shop/events", kube.Object{Metadata: kube.Meta{Name: "opened"}, Involved: &kube.Meta{Namespace: "shop"}})
	for name, value := range original() {
		api.Create(path, kube.Value(name, value))
	}
	wantEvent(t, c)
	return path
}

// wantEvent checks that the event is served, and that each etcd holds only its kind.
func wantEvent(t *testing.T, c *kube.Cluster) {
	t.Helper()
	c.Machines[len(c.Machines)-1].API.Get("/api/v1/namespaces/shop/events/opened")
	main, events := c.Main.Client(c.Machines[0].Node), c.Events.Client(c.Machines[0].Node)
	if len(rig.Read(t, main, "/registry/events/")) != 0 || len(rig.Read(t, events, "/registry/events/shop/")) != 1 || len(rig.Read(t, events, "/registry/configmaps/")) != 0 {
		t.Error("events and other objects are not kept apart")
	}
}

// roll replaces a machine while every API server takes writes, its own included.
// Unless the roll is clean, the machine loses power.
func roll(t *testing.T, c *kube.Cluster, old *kube.Machine, clean bool) {
	t.Helper()
	before := map[string]model.Status{}
	for _, etcd := range c.Clusters {
		before[etcd.Name] = old.Await(etcd, rig.Healthy())
	}
	var all []*kube.Traffic
	for _, m := range c.Machines {
		all = append(all, m.API.Traffic(kube.ConfigMaps("traffic")))
	}
	own := slices.Index(c.Machines, old)
	all[own].Finish()
	if clean {
		old.Shutdown(t)
	}
	m := c.Replace(old)
	for i, traffic := range all {
		if i != own {
			t.Logf("while %s was rolled, the longest pause on %s was %s", old.Name, c.Machines[i].Name, traffic.Finish())
		}
		traffic.Verify(m.API)
	}
	if got := m.API.Get(kube.ConfigMaps("shop")).Values(); !maps.Equal(got, original()) {
		t.Errorf("%s serves %v", m.Name, got)
	}
	for _, etcd := range c.Clusters {
		if was, is := before[etcd.Name], m.Await(etcd, rig.Healthy()); is.ClusterID != was.ClusterID || !maps.Equal(rig.IDs(is), rig.IDs(was)) {
			t.Errorf("%s changed from %+v to %+v", etcd.Name, was, is)
		}
	}
}

// restore goes back to a revision at which other machines ran, and waits until
// their leases have come back and expired.
func restore(t *testing.T, c *kube.Cluster, revision string, gone []*kube.Machine) {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	if out, err := c.Command(ctx, "restore-backup", "--to-revision="+revision, "--wait"); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	client, left := c.Main.Client(), leasesOf(gone)
	oldest := (<-client.Watch(ctx, masterLeases, clientv3.WithRev(1))).CompactRevision
	if oldest == 0 {
		t.Fatal("the revisions from before the restore are not compacted")
	}
	for changes := range client.Watch(ctx, masterLeases, clientv3.WithPrefix(), clientv3.WithRev(oldest)) {
		for _, e := range changes.Events {
			left = slices.DeleteFunc(left, func(key string) bool { return e.Type == clientv3.EventTypeDelete && key == string(e.Kv.Key) })
		}
		if len(left) == 0 {
			break
		}
	}
	if len(left) > 0 {
		t.Fatalf("%v did not come back and expire", left)
	}
	wantMasterLeases(t, c)
}

func leasesOf(machines []*kube.Machine) (keys []string) {
	for _, m := range machines {
		keys = append(keys, masterLeases+m.Address.String())
	}
	return keys
}

// wantMasterLeases waits until just the current machines announce themselves.
func wantMasterLeases(t *testing.T, c *kube.Cluster) {
	t.Helper()
	client := c.Main.Client(c.Machines[0].Node)
	rig.Try(t, "the master leases", func(context.Context) error {
		return sameSet(slices.Collect(maps.Keys(rig.Read(t, client, masterLeases))), leasesOf(c.Machines))
	})
}

// wantNames waits until each hosts file names the members of just these machines.
func wantNames(t *testing.T, c *kube.Cluster, named []*kube.Machine) {
	t.Helper()
	var want []string
	for _, m := range named {
		for _, etcd := range c.Clusters {
			want = append(want, fmt.Sprintf("%s\t%s.internal.demo.k8s.local", m.Address, c.VolumeOf(m.Node, etcd).Member()))
		}
	}
	for _, m := range c.Machines {
		rig.Try(t, "the hosts file of "+m.Name, func(context.Context) error {
			hosts, err := os.ReadFile(m.HostsFile)
			if err != nil {
				return err
			}
			return sameSet(slices.DeleteFunc(strings.Split(string(hosts), "\n"), func(line string) bool { return !strings.Contains(line, ".internal.") }), want)
		})
	}
}

func sameSet(got, want []string) error {
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		return fmt.Errorf("there are %q, not %q", got, want)
	}
	return nil
}
