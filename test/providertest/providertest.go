// Package providertest is the contract that every volumes.Provider with
// attachable volumes must keep.
package providertest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
)

// Cloud is an empty cloud, or a stand-in, that the suite fills.
type Cloud interface {
	// AddMachine starts a machine, and returns its provider and its address. The
	// device of a volume must appear on it once the volume is attached.
	AddMachine(name string) (volumes.Provider, netip.Addr)
	// AddVolume makes a free volume in the machines' zone. Tags are "key=value".
	AddVolume(name string, tags []string)
	// DeleteMachine ends a machine, which frees its volumes.
	DeleteMachine(m volumes.Machine)
	// DeleteVolume deletes a free volume.
	DeleteVolume(v volumes.Volume)
}

const limit = time.Minute

func tags() []string { return []string{"cluster=alpha", "etcd=main"} }

// Run runs the suite, each test on a new cloud.
func Run(t *testing.T, newCloud func(t *testing.T) Cloud) {
	for name, test := range map[string]func(*testing.T, Cloud){
		"SelfAndAddress":    selfAndAddress,
		"ListsWholeTags":    listsWholeTags,
		"Attach":            attach,
		"AttachIsExclusive": attachIsExclusive,
		"Replacement":       replacement,
		"Deleted":           deleted,
		"Peers":             peers,
	} {
		t.Run(name, func(t *testing.T) { test(t, newCloud(t)) })
	}
}

func self(t *testing.T, p volumes.Provider) volumes.Machine {
	t.Helper()
	m, err := p.Self(t.Context())
	if err != nil || m.ID == "" {
		t.Fatalf("Self = %+v, %v", m, err)
	}
	return m
}

func holdings(t *testing.T, p volumes.Provider, want int) []volumes.Holding {
	t.Helper()
	all, err := volumes.Peers(t.Context(), p, tags())
	if err != nil || len(all) != want {
		t.Fatalf("Peers = %+v, %v; want %d volumes", all, err, want)
	}
	return all
}

// await waits for a state, and for a holder unless that state is Free.
func await(t *testing.T, p volumes.Provider, v volumes.Volume, state volumes.State) volumes.Volume {
	t.Helper()
	id := v.ID
	need.Eventually(t, limit, fmt.Sprintf("%s to be %s", v.Member, state), func(ctx context.Context) (err error) {
		if v, err = p.Read(ctx, id); err == nil && (v.State != state || (v.Holder == "") != (state == volumes.Free)) {
			err = fmt.Errorf("it is %s, with holder %q", v.State, v.Holder)
		}
		return err
	})
	return v
}

func take(t *testing.T, p volumes.Provider, v volumes.Volume) {
	t.Helper()
	if err := p.Attach(t.Context(), v); err != nil {
		t.Fatalf("Attach: %v", err)
	}
	v = await(t, p, v, volumes.Attached)
	if v.Holder != self(t, p).ID {
		t.Fatalf("the holder is %q, want %q", v.Holder, self(t, p).ID)
	}
	need.Eventually(t, limit, "the device", func(context.Context) error {
		device, err := p.Device(v)
		if err == nil && device.Path == "" {
			err = errors.New("it has no path")
		}
		return err
	})
}

func selfAndAddress(t *testing.T, c Cloud) {
	a, want := c.AddMachine("a")
	b, _ := c.AddMachine("b")
	first, again := self(t, a), self(t, a)
	if first != again || first.ID == self(t, b).ID {
		t.Errorf("a is %+v and then %+v; b is %+v", first, again, self(t, b))
	}
	if got, err := a.Address(t.Context(), first); err != nil || got != want {
		t.Errorf("Address = %v, %v; want %v", got, err, want)
	}
}

func listsWholeTags(t *testing.T, c Cloud) {
	p, _ := c.AddMachine("a")
	holdings(t, p, 0)
	c.AddVolume("other-cluster", []string{"cluster=alpha2", "etcd=main"})
	c.AddVolume("other-etcd", []string{"cluster=alpha", "etcd=events"})
	c.AddVolume("untagged", nil)
	for i := range 5 {
		c.AddVolume(fmt.Sprint("etcd-", i), append(tags(), "more=yes"))
	}
	members := map[model.Name]bool{}
	for i, h := range holdings(t, p, 5) {
		v := h.Volume
		if v.Name != fmt.Sprint("etcd-", i) || v.State != volumes.Free || v.Holder != "" || !slices.Contains(v.Tags, "more=yes") {
			t.Errorf("volume %d is %+v", i, v)
		}
		if err := errors.Join(v.Member.Validate(), model.Name(v.MountName).Validate()); err != nil || members[v.Member] {
			t.Errorf("%+v needs a valid name of its own: %v", v, err)
		}
		members[v.Member] = true
		if id := p.VolumeID(v.Member); id != "" && id != v.ID {
			t.Errorf("VolumeID(%s) = %q, want %q or none", v.Member, id, v.ID)
		}
		if got, err := p.Read(t.Context(), v.ID); err != nil || got.ID != v.ID || got.MountName != v.MountName || got.Zone != v.Zone {
			t.Errorf("Read = %+v, %v; want %+v", got, err, v)
		}
	}
}

func attach(t *testing.T, c Cloud) {
	p, _ := c.AddMachine("a")
	c.AddVolume("etcd-1", tags())
	c.AddVolume("etcd-2", tags())
	all := holdings(t, p, 2)
	take(t, p, all[0].Volume)
	if _, err := p.Device(all[1].Volume); !errors.Is(err, volumes.ErrNoDevice) {
		t.Errorf("Device of a free volume: %v, want ErrNoDevice", err)
	}
	_ = p.Attach(t.Context(), all[0].Volume) // A repeat may be refused, and must do no harm.
	if v := holdings(t, p, 2)[0].Volume; v.State != volumes.Attached || v.Holder != self(t, p).ID {
		t.Errorf("after a second Attach the volume is %+v", v)
	}
}

func attachIsExclusive(t *testing.T, c Cloud) {
	var machines []volumes.Provider
	for i := range 4 {
		p, _ := c.AddMachine(fmt.Sprint("m", i))
		machines = append(machines, p)
	}
	c.AddVolume("etcd-1", tags())
	v := holdings(t, machines[0], 1)[0].Volume
	var wg sync.WaitGroup
	for _, p := range machines {
		wg.Go(func() { _ = p.Attach(t.Context(), v) }) // Only Read tells the outcome.
	}
	wg.Wait()
	winner := await(t, machines[0], v, volumes.Attached).Holder
	losers := 0
	for _, p := range machines {
		if self(t, p).ID == winner {
			continue
		}
		losers++
		_ = p.Attach(t.Context(), v)
		if got := await(t, p, v, volumes.Attached).Holder; got != winner {
			t.Errorf("the volume went from %s to %s", winner, got)
		}
		if _, err := p.Device(v); !errors.Is(err, volumes.ErrNoDevice) {
			t.Errorf("a loser's Device: %v, want ErrNoDevice", err)
		}
	}
	if losers != len(machines)-1 {
		t.Errorf("the holder %q is none of the machines", winner)
	}
}

func replacement(t *testing.T, c Cloud) {
	old, _ := c.AddMachine("old")
	next, address := c.AddMachine("next")
	peer, _ := c.AddMachine("peer")
	c.AddVolume("etcd-1", tags())
	v := holdings(t, old, 1)[0].Volume
	take(t, old, v)
	holdings(t, peer, 1) // Fills the peer's caches.
	c.DeleteMachine(self(t, old))
	take(t, next, await(t, next, v, volumes.Free))
	if h := holdings(t, peer, 1)[0]; h.Address != address || h.Volume.Member != v.Member {
		t.Errorf("the peer sees %+v, want member %s at %s", h, v.Member, address)
	}
}

func deleted(t *testing.T, c Cloud) {
	p, _ := c.AddMachine("a")
	stranger, _ := c.AddMachine("b")
	c.AddVolume("etcd-1", tags())
	v := holdings(t, p, 1)[0].Volume
	c.DeleteVolume(v)
	for _, asker := range []volumes.Provider{p, stranger} {
		if _, err := asker.Read(t.Context(), v.ID); !errors.Is(err, volumes.ErrDeleted) {
			t.Errorf("Read = %v, want ErrDeleted", err)
		}
	}
	holdings(t, p, 0)
}

func peers(t *testing.T, c Cloud) {
	a, addressA := c.AddMachine("a")
	b, addressB := c.AddMachine("b")
	for i := range 3 {
		c.AddVolume(fmt.Sprint("etcd-", i), tags())
	}
	all := holdings(t, a, 3)
	take(t, a, all[0].Volume)
	take(t, b, all[1].Volume)
	for _, p := range []volumes.Provider{a, b} {
		for i, h := range holdings(t, p, 3) {
			if want := []netip.Addr{addressA, addressB, {}}[i]; h.Address != want {
				t.Errorf("%s is at %v, want %v", h.Volume.Name, h.Address, want)
			}
		}
	}
}
