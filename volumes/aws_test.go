package volumes_test

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/controller/member"
	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/awssim"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
	"etcd-manager/volumes/aws"
)

// region is a simulated AWS under kOps, whose volumes are folders.
type region struct {
	*awssim.Sim
	t   *testing.T
	dir string
}

func onAWS(t *testing.T, test func(*testing.T, region)) {
	synctest.Test(t, func(t *testing.T) {
		r := region{awssim.New(1), t, t.TempDir()}
		t.Cleanup(r.Close)
		test(t, r)
	})
}

func (r region) layout(role string, n int) fakecloud.Layout {
	return r.Kops(fakecloud.NewSeat("demo.k8s.local", role, n, ""))
}

func (r region) volume(role string, n int) string { return r.AddVolume(r.layout(role, n).Volume) }

func (r region) instance(zone string) string {
	return r.AddMachine(fakecloud.Machine{Zone: zone, Private: netip.AddrFrom4([4]byte{10, 0, 0, byte(1 + len(r.Machines()))})})
}

// bySlot finds a volume as Xen does, by where it was plugged in.
type bySlot struct {
	volumes.Provider
	volumes.Selector
	region  region
	machine string
}

func (p bySlot) Device(v volumes.Volume) (volumes.Device, error) {
	for _, id := range p.region.VolumesOf(p.machine) {
		if has, _ := p.region.Volume(id); "/dev/xvd"+string(rune('u'+has.Slot)) == v.Attachment {
			dir := filepath.Join(p.region.dir, id)
			return volumes.Device{Path: dir, Folder: true}, os.MkdirAll(dir, 0o700)
		}
	}
	return volumes.Device{}, volumes.ErrNoDevice
}

func (r region) provider(machine, role string) volumes.Provider {
	p, err := aws.New(volumes.Settings{
		Env: r.Env(simURL), Transport: fakecloud.Transport{Handler: r.Sim}, MetadataURL: fakecloud.MetadataURL(simURL, machine),
		Cluster: fakecloud.ClusterName(role), NameTag: r.layout(role, 1).NameTag,
	})
	need.NoError(r.t, err)
	return bySlot{p, p.(volumes.Selector), r, machine}
}

func (r region) options(machine, role string) volumes.Options {
	l, cluster := r.layout(role, 1), fakecloud.ClusterName(role)
	return volumes.Options{
		Cluster: cluster, Tags: l.VolumeTags, NameTag: l.NameTag, StateDir: filepath.Join(r.dir, machine),
		Inspect: func(dir string) (model.Contents, error) { return member.Inspect(dir, cluster) },
	}
}

func (r region) claim(machine, role string) *attempt {
	return start(r.t, r.provider(machine, role), r.options(machine, role))
}

func TestKopsClustersClaimOnTheirOwn(t *testing.T) {
	onAWS(t, func(t *testing.T, r region) {
		r.SetFaults(fakecloud.Faults{AttachDelay: time.Second, PageSize: 1, ThrottleEvery: 5, LostReplies: 0.5})
		first, second := r.instance(""), r.instance("")
		crossed := r.volume("events", 2)
		r.Attach(first, crossed)
		r.Attach(first, r.volume("main", 1))
		r.volume("events", 1)
		var claims []*attempt
		for _, role := range []string{"main", "cilium", "leases"} {
			r.volume(role, 2)
			r.volume(role, 3)
			claims = append(claims, r.claim(first, role), r.claim(second, role))
		}
		r.claim(first, "events").gets(crossed, time.Minute)
		for _, a := range append(claims, r.claim(second, "events")) {
			a.within(time.Minute)
		}
		if a, b := r.VolumesOf(first), r.VolumesOf(second); len(a) != 4 || len(b) != 4 {
			t.Errorf("the machines hold %v and %v", a, b)
		}
	})
}

func TestUnfitVolumesAreNotAttached(t *testing.T) {
	onAWS(t, func(t *testing.T, r region) {
		machine, spec := r.instance(""), r.layout("main", 1).Volume
		spec.Zone = "us-east-1c"
		elsewhere := r.AddVolume(spec)
		a := r.claim(machine, "main")
		a.waits(time.Minute, "no volume in zone us-east-1a", elsewhere+") is in zone us-east-1c")

		twin := r.volume("main", 1)
		a.waits(time.Minute, twin, elsewhere, `"etcd-etcd-1"`)
		r.SetTags(twin, append(r.layout("main", 1).MachineTags, "k8s.io/etcd/main=a b"))
		a.waits(time.Minute, twin, "must be 1 to 128 letters")
		r.DeleteVolume(twin)

		spec = r.layout("main", 2).Volume
		spec.Shared = true
		shared := r.AddVolume(spec)
		a.waits(time.Minute, shared, "several machines at once")
		if m, err := volumes.Explain(t.Context(), r.provider(machine, "main"), r.options(machine, "main")); err != nil || len(m.Refused) != 1 {
			t.Errorf("Explain = %+v, %v", m, err)
		}
		if n := r.CallsOf(fakecloud.AttachVolume); n > 0 {
			t.Errorf("%d attaches were asked for", n)
		}
		a.gets(r.volume("main", 3), time.Minute)
	})
}

func TestPeersFindAMemberWhoseTwinIsFree(t *testing.T) {
	onAWS(t, func(t *testing.T, r region) {
		machine, peer := r.instance(""), r.instance("")
		own := r.claim(machine, "main")
		held := own.gets(r.volume("main", 1), time.Minute)
		twin := r.volume("main", 1)
		addressed := func() (ids []string) {
			all, err := volumes.Peers(t.Context(), r.provider(peer, "main"), r.layout("main", 1).VolumeTags)
			need.Error(t, err, twin, held.Volume.ID)
			for _, h := range all {
				if h.Address.IsValid() {
					ids = append(ids, h.Volume.ID)
				}
			}
			return ids
		}
		if ids := addressed(); len(ids) != 1 || ids[0] != held.Volume.ID {
			t.Errorf("%v have an address", ids)
		}
		r.Attach(peer, twin)
		if ids := addressed(); len(ids) > 0 {
			t.Errorf("with both on a machine, %v have an address", ids)
		}
	})
}

func TestACopyUnderTheOldNameIsAClone(t *testing.T) {
	onAWS(t, func(t *testing.T, r region) {
		machine, old := r.instance(""), r.volume("main", 1)
		r.claim(machine, "main").gets(old, time.Minute)
		remade := r.RemakeVolume(old)
		need.NoError(t, os.Rename(filepath.Join(r.dir, old), filepath.Join(r.dir, remade)))
		if c := r.claim(machine, "main").gets(remade, time.Minute); c.ClonedFrom != c.Volume.Member {
			t.Errorf("ClonedFrom = %q", c.ClonedFrom)
		}
	})
}

func TestANoteLeadsToNoOtherDisk(t *testing.T) {
	onAWS(t, func(t *testing.T, r region) {
		outage := fakecloud.Faults{Outage: 503, MetadataOutage: 503}
		machine, peer, noted := r.instance(""), r.instance(""), r.volume("main", 1)
		r.claim(machine, "main").gets(noted, time.Minute)
		other := r.volume("main", 2)
		r.claim(peer, "main").gets(other, time.Minute)
		r.SetFaults(outage)
		r.claim(machine, "main").gets(noted, time.Minute)

		r.Detach(noted)
		blank := r.volume("main", 3)
		r.Attach(machine, blank)
		a := r.claim(machine, "main")
		a.waits(time.Minute, "has no identity file")
		if _, err := os.Stat(filepath.Join(r.dir, blank, "volume-identity.json")); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("the blank disk was written to: %v", err)
		}
		r.Detach(blank)
		r.Attach(machine, other)
		a.waits(time.Minute, "now leads to volume", other)
		r.SetFaults(fakecloud.Faults{})
		if c := a.gets(other, time.Minute); c.ClonedFrom != "" {
			t.Errorf("another member's volume was taken for a copy of %s", c.ClonedFrom)
		}
	})
}
