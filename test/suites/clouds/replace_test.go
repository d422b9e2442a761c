//go:build linux

package clouds

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/machines"
	"etcd-manager/test/rig"
)

func TestMembersOutliveTheirMachinesWithOneDaemonAndAHostsFile(t *testing.T) {
	onAnyCloud(t, "scaleway", 1, func(t *testing.T, w *machines.Cloud) {
		w.OneDaemon = true
		formAndReplaceEach(t, w)

		// With no member left to tell them, the new machines have only the cloud.
		before := w.Main.Await(rig.Healthy())
		writer := rig.Write(t, w.Main.Client())
		replaceAll(w)
		awaitSame(w, w.Main, before)
		writer.Verify()
		for _, n := range w.Nodes {
			awaitHosts(w, n, w.Main)
			awaitHosts(w, n, w.Events)
		}
	})
}

func TestMembersOutliveTheirMachinesWithADaemonEachAndAddresses(t *testing.T) {
	onOneCloud(t, 2, func(t *testing.T, w *machines.Cloud) {
		w.ByAddress = true
		formAndReplaceEach(t, w)
		for _, c := range w.Clusters {
			client := c.Client()
			rig.Try(t, "the peer URLs to follow the members", func(ctx context.Context) error {
				list, err := client.MemberList(ctx)
				if err != nil {
					return err
				}
				for _, n := range w.Nodes {
					for _, m := range list.Members {
						want := []string{"https://" + n.HostPort(c.PeerPort)}
						if m.Name == string(w.VolumeOf(n, c).Member()) && !slices.Equal(m.PeerURLs, want) {
							return fmt.Errorf("%s has %v, not %v", m.Name, m.PeerURLs, want)
						}
					}
				}
				return nil
			})
		}
		for _, n := range w.Nodes {
			if hosts, _ := os.ReadFile(n.HostsFile); strings.Contains(string(hosts), "etcd-manager") {
				t.Errorf("%s wrote names that nothing uses:\n%s", n.Name, hosts)
			}
		}

		// etcd needs a quorum to change a peer URL, so if all move at once it takes a recovery.
		writer := rig.Write(t, w.Main.Client())
		w.Clusters = w.Clusters[:1]
		replaceAll(w)
		awaitMetric(w, w.Nodes[0], is(2), "peer_alive")
		w.Main.Run("recover", "--yes")
		w.AwaitHealthy()
		writer.Verify()
	})
}

func replaceAll(w *machines.Cloud) {
	for _, n := range w.Nodes {
		w.AddServer(n.Group)
		w.Delete(n)
	}
	w.Start()
}

// storyPace spares the CPU where a writer runs for long, and on every cloud.
const storyPace = 100 * time.Millisecond

// formAndReplaceEach boots three machines among decoys, with the reply to every attach
// lost, and then replaces each in turn.
func formAndReplaceEach(t *testing.T, w *machines.Cloud) {
	decoys := addDecoys(w)
	own := map[string][]string{}
	for i, group := range []string{"cp-1", "cp-2", "cp-3"} {
		for _, v := range w.AddSlot(group, i+1) {
			own[group] = append(own[group], v.ID)
		}
		slices.Sort(own[group])
		w.AddServer(group)
	}
	expectOwnVolumes := func() {
		t.Helper()
		for _, n := range w.Nodes {
			for _, c := range w.Clusters {
				w.VolumeOf(n, c)
			}
			if got := w.Sim.VolumesOf(n.ID); len(got) != len(w.Clusters) || tiesToGroups(w) && !slices.Equal(got, own[n.Group]) {
				t.Fatalf("%s holds %v, not %v", n.Name, got, own[n.Group])
			}
		}
	}
	faults := w.Sim.Faults()
	deaf := faults
	deaf.LostReplies = 1
	w.Sim.SetFaults(deaf)
	w.Start()
	w.AwaitHealthy()
	expectOwnVolumes()
	w.Sim.SetFaults(faults)

	before := map[*machines.Cluster]model.Status{}
	var writers []*rig.Writer
	for _, c := range w.Clusters {
		before[c] = c.Await(onEveryNode(w.Nodes))
		rig.Put(t, c.Client(), "/"+c.Role, c.Name)
		writers = append(writers, rig.WriteEvery(t, c.Client(), storyPace))
	}
	for _, old := range w.Nodes {
		w.Delete(old)
		for _, writer := range writers {
			writer.Advance()
		}
		n := w.AddServer(old.Group)
		n.Start()
		for _, c := range w.Clusters {
			awaitSame(w, c, before[c])
			expectOnlyOwnKey(t, c, n)
		}
		if log := n.Daemon(w.Main).Log(); strings.Contains(log, "Formatting") || strings.Contains(log, "Set data aside") {
			t.Errorf("%s did not keep the data that it found", n.Name)
		}
		expectOwnVolumes()
	}
	for _, writer := range writers {
		writer.Verify()
	}
	for _, v := range decoys {
		if w.Sim.Holder(v.ID) != "" || !v.Untouched() {
			t.Errorf("the decoy %s was taken", v.Spec.Name)
		}
	}
	if w.Sim.CallsOf(fakecloud.Unwanted) > 0 {
		t.Errorf("the daemons made calls that they have no use for: %v", w.Sim.Calls())
	}
}

// expectOnlyOwnKey shows that a member has its cluster's data, and not the other's.
func expectOnlyOwnKey(t *testing.T, c *machines.Cluster, n *machines.Node) {
	t.Helper()
	client := c.Client(n)
	defer client.Close()
	main, events := rig.Read(t, client, "/main"), rig.Read(t, client, "/events")
	if len(main)+len(events) != 1 || main["/main"]+events["/events"] != c.Name {
		t.Errorf("%s on %s has %v and %v", c.Name, n.Name, main, events)
	}
}

// addDecoys adds free volumes that each differ from cp-1's in just one way.
func addDecoys(w *machines.Cloud) (decoys []*machines.Volume) {
	for _, c := range w.Clusters {
		like := func(change func(*fakecloud.Seat)) fakecloud.Volume {
			seat := w.Seat(c, "cp-1", 1)
			change(&seat)
			return w.Adapter.Kops(seat).Volume
		}
		specs := map[string]fakecloud.Volume{
			"look-alike-cluster": like(func(s *fakecloud.Seat) { s.Cluster += ".old" }),
			"other-role":         like(func(s *fakecloud.Seat) { s.Role += "-2" }),
		}
		own := like(func(*fakecloud.Seat) {})
		if w.Adapter.Provider() != "aws" { // An account has no projects.
			specs["other-project"] = fakecloud.Volume{Tags: own.Tags, Project: "33333333-3333-4333-8333-333333333333"}
		}
		specs["tag-missing"] = fakecloud.Volume{Tags: slices.DeleteFunc(slices.Clone(own.Tags), func(tag string) bool { return strings.Contains(tag, "demo") })}
		if tiesToGroups(w) {
			specs["look-alike-group"] = like(func(s *fakecloud.Seat) { s.Group, s.Member = "cp-10", "etcd-10" })
		}
		for _, name := range slices.Sorted(maps.Keys(specs)) {
			spec := specs[name]
			spec.Name = name + "-" + c.Role
			decoys = append(decoys, w.AddVolume(spec, w.NewDisk(machines.DiskSize)))
		}
	}
	return decoys
}

// tiesToGroups is false on a cloud where any machine of a zone may take any volume.
func tiesToGroups(w *machines.Cloud) bool {
	a, b := w.Adapter.Kops(w.Seat(w.Main, "cp-1", 1)), w.Adapter.Kops(w.Seat(w.Main, "cp-2", 2))
	return a.NameTag != b.NameTag || !slices.Equal(a.MachineTags, b.MachineTags)
}

// awaitHosts waits until a node resolves every member's name to its present address.
func awaitHosts(w *machines.Cloud, n *machines.Node, c *machines.Cluster) {
	w.T.Helper()
	for _, peer := range w.Nodes {
		rig.Try(w.T, "the cloud to show the volumes of "+peer.Name, func(context.Context) error {
			if held := w.Sim.VolumesOf(peer.ID); len(held) < len(w.Clusters) {
				return fmt.Errorf("it holds %v", held)
			}
			return nil
		})
		name := string(w.VolumeOf(peer, c).Member()) + machines.DNSSuffix
		rig.Try(w.T, name+" in the hosts file of "+n.Name, func(context.Context) error {
			hosts, err := os.ReadFile(n.Path("/etc/hosts"))
			if text := string(hosts); err == nil && (!strings.Contains(text, peer.PeerAddress.String()+"\t"+name) || !strings.Contains(text, "localhost")) {
				err = fmt.Errorf("it has:\n%s", hosts)
			}
			return err
		})
	}
}

func TestSharedGroupPairsSlotsWithADaemonEach(t *testing.T) { onAnyCloud(t, "aws", 3, sharedGroup) }

func TestSharedGroupPairsSlotsWithOneDaemon(t *testing.T) {
	onAnyCloud(t, "exoscale", 4, func(t *testing.T, w *machines.Cloud) {
		w.OneDaemon = true
		sharedGroup(t, w)
	})
}

func sharedGroup(t *testing.T, w *machines.Cloud) {
	for slot := 1; slot <= 3; slot++ {
		w.AddSlot("pool", slot)
		w.AddServer("pool").Follows = true
	}
	w.Start()
	w.AwaitHealthy()
	for _, n := range w.Nodes {
		main, events := w.VolumeOf(n, w.Main).Spec.Name, w.VolumeOf(n, w.Events).Spec.Name
		if strings.Replace(main, "main", "events", 1) != events {
			t.Errorf("%s holds %s with %s", n.Name, main, events)
		}
	}
}
