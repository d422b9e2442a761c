//go:build linux

package clouds

import (
	"context"
	"net/netip"
	"testing"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func TestScalewayWaitsForIPAMAndKeepsOffThePublicAddress(t *testing.T) {
	sim := scalewaysim.New(15)
	w := newWorld(t, sim)
	mainOnly(w)
	w.Members = 1
	public := w.NewAddress()
	n := w.AddServerAs("cp-1", fakecloud.Machine{Private: w.NewAddress(), Public: public})
	n.Run("ip", "address", "add", public.String()+"/24", "dev", "eth0")
	sim.SetAddresses(n.ID, scalewaysim.Network)
	n.Start()
	// A missing volume is named before a missing address.
	n.Await(w.Main, rig.Says("no volume in zone fr-par-1 has all of the tags"))

	v := w.AddSlot("cp-1", 1)[0]
	n.Await(w.Main, rig.Says("IPAM has no private IP"))
	expectWaiting(w, n, 1, 0)
	if holder := sim.Holder(v.ID); holder != "" {
		t.Error("a machine with no private address took a volume")
	}

	sim.SetAddresses(n.ID, scalewaysim.Network, n.Address, netip.MustParseAddr("fd5f::1"))
	w.Main.Await(onEveryNode(w.Nodes), rig.Healthy())
	need.NoError(t, reach(w, netip.AddrPortFrom(n.Address, uint16(w.Main.ManagerPort))))
	if reach(w, netip.AddrPortFrom(public, uint16(w.Main.ManagerPort))) == nil {
		t.Error("the manager listens on the public address")
	}
}

func reach(w *machines.Cloud, to netip.AddrPort) error {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	conn, err := w.DialContext(ctx, "tcp", to.String())
	if err != nil {
		return err
	}
	return conn.Close()
}
