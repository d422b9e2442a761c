//go:build linux

package clouds

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// deadNodeTimeout is just more than how long gossip remembers a dead peer.
const deadNodeTimeout = 32 * time.Second

func TestCutOffManagerChangesNothing(t *testing.T) {
	onOneCloud(t, 7, func(t *testing.T, w *machines.Cloud) {
		mainOnly(w)
		w.Flags = append(w.Flags, "--replace-after=2s")
		w.Form()
		voters := w.Nodes
		before, unchanged := w.Main.Await(rig.Healthy()), undisturbed(w.Main, voters...)
		client := w.Main.Client(voters...)

		// A ready spare tempts the coordinator to replace the silent member.
		w.AddSlot("cp-4", 4)
		w.AddServer("cp-4").Start()
		awaitMetric(w, voters[0], is(3), "peer_alive")
		sameMembers := func() error {
			var ids []model.MemberID
			rig.Try(t, "the member list", func(ctx context.Context) error {
				list, err := client.MemberList(ctx)
				if err == nil {
					for _, m := range list.Members {
						ids = append(ids, model.MemberID(m.ID))
					}
				}
				return err
			})
			for name, id := range rig.IDs(before) {
				if len(ids) != 3 || !slices.Contains(ids, id) {
					return fmt.Errorf("the members are %v, and %s was %s", ids, name, id)
				}
			}
			return unchanged()
		}
		for _, cut := range []struct {
			role model.Role
			span time.Duration
		}{{model.RoleVoter, deadNodeTimeout}, {model.RoleLeader, 4 * time.Second}} {
			alone := w.Main.WithRole(cut.role)
			gone, alive := logged(w, alone, "Peer is gone"), logged(w, alone, "Peer is alive")
			w.Isolate(alone, w.Main.ManagerPort)
			awaitLogged(w, alone, "Peer is gone", gone+3)
			awaitMetric(w, alone, is(0), "peer_alive")
			holds(t, cut.span, "membership and etcd are left alone", sameMembers)
			rig.Put(t, w.Main.Client(alone), "/alone", string(cut.role))

			w.Heal()
			awaitLogged(w, alone, "Peer is alive", alive+3)
			expectSame(t, before, alone.Await(w.Main, rig.Voters(3), rig.Healthy()))
			need.NoError(t, sameMembers())
		}
	})
}

func logged(w *machines.Cloud, n *machines.Node, message string) int {
	return strings.Count(n.Daemon(w.Main).Log(), message)
}

func awaitLogged(w *machines.Cloud, n *machines.Node, message string, times int) {
	w.T.Helper()
	rig.Try(w.T, fmt.Sprintf("%s to log %q", n.Name, message), func(context.Context) error {
		if got := logged(w, n, message); got < times {
			return fmt.Errorf("%d times, not %d", got, times)
		}
		return nil
	})
}

func TestPeersFollowANewAddressAndWarnOfAStaleHostsBlock(t *testing.T) {
	onAnyCloud(t, "hetzner", 8, func(t *testing.T, w *machines.Cloud) {
		mainOnly(w)
		w.Form()
		before, moved, others := w.Main.Await(rig.Healthy()), w.Nodes[2], w.Nodes[:2]
		unchanged, writer := undisturbed(w.Main, others...), rig.Write(t, w.Main.Client())
		stale := moved.Address.String() + "\t" + string(w.VolumeOf(moved, w.Main).Member()) + machines.DNSSuffix

		// The server and its volume stay, so the peers' cached answers from the cloud are wrong.
		moved.Daemon(w.Main).Kill()
		moved.Move(w.NewAddress())
		w.Sim.SetPrivateAddress(moved.ID, moved.Address)
		moved.Start()
		awaitSame(w, w.Main, before)
		for _, n := range w.Nodes {
			awaitHosts(w, n, w.Main)
		}

		hosts, err := os.ReadFile(others[0].HostsFile)
		need.NoError(t, err)
		foreign := "# Begin host entries managed by kops - do not edit\n" + stale + "\n# End host entries managed by kops\n"
		need.NoError(t, os.WriteFile(others[0].HostsFile, append([]byte(foreign), hosts...), 0o644))
		w.Main.Await(rig.Says("gives a member's name another address"), rig.Says(strings.Fields(stale)[0]), rig.Voters(3))
		hosts, _ = os.ReadFile(others[0].HostsFile)
		if !strings.Contains(string(hosts), foreign) {
			t.Errorf("the foreign block was changed:\n%s", hosts)
		}
		writer.Verify()
		need.NoError(t, unchanged())
	})
}

func TestIdleNodesSpareTheCloudAndThrottledOnesBackOff(t *testing.T) {
	onAnyCloud(t, "linode", 9, func(t *testing.T, w *machines.Cloud) {
		mainOnly(w)
		w.Form()
		before := w.Main.Await(rig.Healthy())
		calls, since := w.Sim.APICalls(), time.Now()
		need.Eventually(t, rig.Patience, "the calls of the start to end", func(context.Context) error {
			if now := w.Sim.APICalls(); now != calls {
				calls, since = now, time.Now()
			}
			if time.Since(since) < 6*time.Second {
				return errors.New("they go on")
			}
			return nil
		})
		atMost := func(more int) func() error {
			return func() error {
				if made := w.Sim.APICalls() - calls; made > more {
					return fmt.Errorf("%d calls were made, and in all %v", made, w.Sim.Calls())
				}
				return nil
			}
		}
		holds(t, 20*time.Second, "three idle nodes make a call a minute each, at most", atMost(1))

		// Only a node that comes or goes makes the daemons ask the cloud.
		w.Sim.SetFaults(fakecloud.Faults{Outage: http.StatusTooManyRequests})
		restarted, others := w.Nodes[2], w.Nodes[:2]
		unchanged, writer := undisturbed(w.Main, others...), rig.Write(t, w.Main.Client())
		restarted.Daemon(w.Main).Stop()
		restarted.Start()
		w.Main.Await(rig.Voters(3))
		awaitMetric(w, restarted, positive, "cloud_throttled_total")
		calls = w.Sim.APICalls()
		// Three nodes ask up to three zones. With backoff each has time for four polls of five
		// tries; at the pace of a first retry, they would make 450 calls.
		holds(t, 10*time.Second, "the daemons back off, and leave etcd alone", func() error { return errors.Join(atMost(180)(), unchanged()) })
		for _, n := range w.Nodes {
			awaitMetric(w, n, is(2), "peer_discovered")
			awaitMetric(w, n, is(2), "peer_alive")
			awaitHosts(w, n, w.Main)
		}
		expectSame(t, before, w.Main.Await(rig.Voters(3)))
		writer.Verify()
	})
}

func TestDeadEndpointsHoldNothingUp(t *testing.T) {
	onOneCloud(t, 10, func(t *testing.T, w *machines.Cloud) {
		mainOnly(w)
		dead := w.AddServer("cp-4")
		w.Sim.Attach(dead.ID, w.AddSlot("cp-4", 4)[0].ID)
		w.Remove(dead)
		w.Flags = append(w.Flags, "--join="+w.NewAddress().String())
		w.Form()
		before := w.Main.Await(rig.Healthy())
		awaitMetric(w, w.Nodes[0], is(4), "peer_discovered")
		w.Replace(w.Nodes[0])
		awaitSame(w, w.Main, before)
	})
}
