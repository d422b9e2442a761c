package volumes_test

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/volumes"
)

const moment = 500 * time.Millisecond

func TestDeviceAppearsLate(t *testing.T) {
	simulate(t, 1, func(t *testing.T, w *world) {
		w.OnAttach(nil)
		n, v := w.node("g"), w.volume("a", "main", "g")
		a := n.claim("main")
		a.waits(20*time.Second, v, "device has not appeared")
		w.plug(n.id, v)
		a.gets(v, moment)
	})
}

func TestHolderIsNamedAndNeverDetached(t *testing.T) {
	simulate(t, 1, func(t *testing.T, w *world) {
		old, next, v := w.node("g"), w.node("g"), w.volume("a", "main", "g")
		w.Attach(old.id, v)
		a := next.claim("main")
		a.waits(5*time.Minute, v, "held by machine "+old.id)
		if calls := w.APICalls(); calls > 100 {
			t.Errorf("a standby made %d calls in five minutes", calls)
		}
		w.HoldDetaching(v)
		a.waits(5*time.Minute, "detaching on machine "+old.id)
		if calls := w.Calls(); calls["attach_volume"]+calls["unknown"] > 0 {
			t.Errorf("a held volume was touched: %v", calls)
		}
		w.Detach(v)
		a.gets(v, 5*time.Second)
	})
}

func TestUnansweredAttachIsSettledFirst(t *testing.T) {
	for name, knobs := range map[string]fakecloud.Faults{
		"lost reply":  {LostReplies: 1, AttachDelay: time.Second},
		"slow attach": {AttachDelay: 10 * time.Minute},
		"late effect": {LateAttach: 100 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(t *testing.T, w *world) {
				w.SetFaults(knobs)
				main, _ := w.slots(3)
				n := w.node("pool")
				n.claim("main").gets(main[0], 11*time.Minute)
				<-time.After(10 * time.Minute)
				n.holds(main[0])
			})
		})
	}
}

func TestRestartedDaemonSettlesItsAttach(t *testing.T) {
	simulate(t, 1, func(t *testing.T, w *world) {
		w.SetFaults(fakecloud.Faults{LateAttach: time.Minute})
		n, first := w.node("g"), w.volume("b", "main", "g")
		a := n.claim("main")
		a.waits(time.Second)
		a.stop()
		w.volume("a", "main", "g") // A fresh choice would take this one.
		n.claim("main").gets(first, 2*time.Minute)
		<-time.After(5 * time.Minute)
		n.holds(first)
	})
}

// stubborn never attaches one volume.
type stubborn struct {
	volumes.Provider
	id string
}

func (s stubborn) Attach(ctx context.Context, v volumes.Volume) error {
	if v.ID == s.id {
		return fmt.Errorf("refused")
	}
	return s.Provider.Attach(ctx, v)
}

func TestVolumeThatNeverAttachesIsPassedOver(t *testing.T) {
	simulate(t, 1, func(t *testing.T, w *world) {
		main, _ := w.slots(2)
		n := w.node("pool")
		a := start(t, stubborn{n.provider(), main[0]}, n.options("main"))
		a.waits(time.Minute, "may still take effect")
		a.gets(main[1], 2*time.Minute)
	})
}

func TestWaitsForThePrivateAddress(t *testing.T) {
	simulate(t, 1, func(t *testing.T, w *world) {
		n := node{w: w, group: "g", id: w.AddMachine(fakecloud.Machine{Public: netip.MustParseAddr("203.0.113.9")})}
		v := w.volume("a", "main", "g")
		a := n.claim("main")
		a.waits(time.Minute, "Private Network", "--use-public-ip")
		w.SetAddresses(n.id, scalewaysim.Network)
		a.waits(time.Minute, "IPAM has no private IP")
		n.holds()
		private := netip.MustParseAddr("10.0.0.9")
		w.SetAddresses(n.id, scalewaysim.Network, netip.MustParseAddr("fd00::9"), private)
		if got := a.gets(v, 5*time.Second).Address; got != private {
			t.Errorf("the address is %s, want %s", got, private)
		}
	})
}

func TestIdleCallsAndThrottling(t *testing.T) {
	simulate(t, 1, func(t *testing.T, w *world) {
		w.slots(4)
		var p volumes.Provider
		for range 3 {
			n := w.node("pool")
			p = n.provider()
			start(t, p, n.options("main")).within(time.Minute)
		}
		for round := range 3 {
			before := w.APICalls()
			all, err := volumes.Peers(t.Context(), p, clusterTags("main"))
			if err != nil || len(all) != 4 || !all[2].Address.IsValid() || all[3].Address.IsValid() {
				t.Fatalf("Peers = %+v, %v", all, err)
			}
			if calls := w.APICalls() - before; round > 0 && calls != 3 {
				t.Errorf("an idle poll made %d calls, want one for each zone", calls)
			}
		}
		w.SetFaults(fakecloud.Faults{Throttle: 1})
		before := w.APICalls()
		a := w.node("pool").claim("main")
		a.waits(5*time.Minute, "429")
		if calls := w.APICalls() - before; calls > 150 {
			t.Errorf("%d calls in five minutes of throttling", calls)
		}
		w.SetFaults(fakecloud.Faults{})
		a.within(20 * time.Second)
	})
}

func TestThousandUnrelatedVolumes(t *testing.T) {
	simulate(t, 1, func(t *testing.T, w *world) {
		for i := range 1000 {
			w.AddVolume(fakecloud.Volume{Name: fmt.Sprint("pvc-", i), Tags: []string{"cluster=alpha", "role=cp", "group=g"}})
		}
		n, v := w.node("g"), w.volume("a", "main", "g")
		p := n.provider()
		start(t, p, n.options("main")).gets(v, time.Second)
		before := w.APICalls()
		all, err := volumes.Peers(t.Context(), p, clusterTags("main"))
		if calls := w.APICalls() - before; err != nil || len(all) != 1 || calls != 3 {
			t.Errorf("Peers = %+v, %v, in %d calls", all, err, calls)
		}
	})
}

func TestOneZoneOrPeerDownHidesNoOther(t *testing.T) {
	simulate(t, 1, func(t *testing.T, w *world) {
		w.SetFaults(fakecloud.Faults{Outage: http.StatusServiceUnavailable, OutageZone: "fr-par-2"})
		main, _ := w.slots(2)
		n := w.node("pool")
		w.Attach(w.AddMachine(fakecloud.Machine{Name: "no network"}), main[0])
		n.claim("main").gets(main[1], moment)
		all, err := volumes.Peers(t.Context(), n.provider(), clusterTags("main"))
		if err == nil || len(all) != 2 || all[0].Address.IsValid() || all[1].Address != n.address {
			t.Errorf("Peers = %+v, %v", all, err)
		}
	})
}

func TestRebootWithTheCloudDown(t *testing.T) {
	for name, knobs := range map[string]fakecloud.Faults{
		"failing":   {Outage: http.StatusServiceUnavailable, MetadataOutage: http.StatusServiceUnavailable},
		"forbidden": {Outage: http.StatusForbidden},
		"hanging":   {Hang: true},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(t *testing.T, w *world) {
				main, events := w.slots(1)
				n := w.node("pool")
				n.claim("main").within(time.Second)
				n.claim("events").within(time.Second)
				w.SetFaults(knobs)
				for etcd, v := range map[string]string{"main": main[0], "events": events[0]} {
					if c := n.claim(etcd).gets(v, 3*time.Second+moment); c.Address != n.address || c.Machine.ID != n.id {
						t.Errorf("from the note: %+v", c)
					}
				}
				w.Detach(main[0])
				n.claim("main").waits(2*time.Minute, "Scaleway")
			})
		})
	}
}

func TestAnsweringCloudBeatsTheNote(t *testing.T) {
	simulate(t, 1, func(t *testing.T, w *world) {
		n, v := w.node("g"), w.volume("a", "main", "g")
		p := n.provider()
		start(t, p, n.options("main")).within(time.Second)
		moved := netip.MustParseAddr("10.9.9.9")
		w.SetAddresses(n.id, scalewaysim.Network, moved)
		if got := start(t, p, n.options("main")).within(moment).Address; got != moved {
			t.Errorf("the address is %s, want %s", got, moved)
		}
		other := w.node("g")
		w.Attach(other.id, v)
		w.plug(n.id, v) // A stale link.
		a := n.claim("main")
		a.waits(time.Minute, "held by machine "+other.id)
		w.SetFaults(fakecloud.Faults{Outage: http.StatusServiceUnavailable})
		a.waits(time.Minute, "503")
	})
}

func TestFollowerStartsAtOnceAfterALongWait(t *testing.T) {
	simulate(t, 1, func(t *testing.T, w *world) {
		main, events := w.slots(3)
		n := w.node("pool")
		a := n.claim("events")
		a.waits(10*time.Minute, "follows")
		w.Attach(n.id, main[1])
		a.gets(events[1], moment)
	})
}

func TestChoiceAmongFreeVolumes(t *testing.T) {
	withVoters := func(n node, ids ...string) *attempt {
		o := n.options("main")
		o.Voters = func(context.Context) (names []model.Name) {
			for _, id := range ids {
				names = append(names, model.Name("vol-"+id))
			}
			return names
		}
		return start(n.w.t, n.provider(), o)
	}
	for name, test := range map[string]func(w *world, n, other node, main, events []string){
		"a voter's first": func(w *world, n, other node, main, events []string) {
			w.Attach(other.id, events[2])
			withVoters(n, main[2]).gets(main[2], moment)
		},
		"then a free partner": func(w *world, n, other node, main, events []string) {
			w.Attach(other.id, events[1])
			withVoters(n, main[1], main[2]).gets(main[2], moment)
		},
		"a detaching voter's before a leftover": func(w *world, n, other node, main, _ []string) {
			w.Attach(other.id, main[2])
			w.HoldDetaching(main[2])
			a := withVoters(n, main[2])
			a.waits(70*time.Second, other.id)
			w.Detach(main[2])
			a.gets(main[2], 5*time.Second)
		},
		"a leftover in the end": func(w *world, n, other node, main, _ []string) {
			w.Attach(other.id, main[2])
			w.HoldDetaching(main[2])
			withVoters(n, main[2]).gets(main[0], 3*time.Minute)
		},
		"the partner of what is here": func(w *world, n, _ node, main, events []string) {
			w.Attach(n.id, events[1])
			withVoters(n, main[2]).gets(main[1], moment)
		},
		"never another slot's partner": func(w *world, n, other node, main, events []string) {
			w.Attach(n.id, main[1])
			w.Attach(other.id, events[1])
			n.claim("events").waits(5*time.Minute, other.id)
		},
		"two here is an error": func(w *world, n, _ node, main, _ []string) {
			w.Attach(n.id, main[0])
			w.Attach(n.id, main[2])
			n.claim("main").waits(time.Minute, main[0], main[2], "detach")
		},
		"a mixed pair runs and is reported": func(w *world, n, _ node, main, events []string) {
			w.Attach(n.id, main[1])
			w.Attach(n.id, events[2])
			for _, c := range []*volumes.Claimed{n.claim("main").gets(main[1], moment), n.claim("events").gets(events[2], moment)} {
				if !strings.Contains(c.Warning, "etcd-2-main") || !strings.Contains(c.Warning, "etcd-3-events") {
					w.t.Errorf("the warning is %q", c.Warning)
				}
			}
		},
		"the slot tag beats names": func(w *world, n, _ node, _, _ []string) {
			w.Attach(n.id, w.volume("x-main", "main", "pool", "slot=7"))
			w.volume("x-events", "events", "pool", "slot=70")
			want := w.volume("y-events", "events", "pool", "slot=7")
			o := n.options("events")
			o.SlotTag = "slot"
			start(w.t, n.provider(), o).gets(want, moment)
		},
		"a group of one needs no pairing": func(w *world, n, _ node, _, _ []string) {
			n.group = "solo"
			w.Attach(n.id, w.volume("apple", "main", "solo"))
			want := w.volume("pear", "events", "solo")
			if c := n.claim("events").gets(want, moment); c.Warning != "" {
				w.t.Errorf("the warning is %q", c.Warning)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(_ *testing.T, w *world) {
				main, events := w.slots(3)
				test(w, w.node("pool"), w.node("pool"), main, events)
			})
		})
	}
}

func TestCloneIsReportedUntilAdopted(t *testing.T) {
	simulate(t, 1, func(t *testing.T, w *world) {
		original, clone := w.volume("a", "main", "g"), w.volume("b", "main", "h")
		dir := w.node("g").claim("main").gets(original, moment).Dir
		if err := os.CopyFS(filepath.Join(w.dir, clone), os.DirFS(dir)); err != nil {
			t.Fatal(err)
		}
		n := w.node("h")
		n.claim("main").gets(clone, moment)
		c := n.claim("main").gets(clone, moment)
		if want := model.Name("vol-" + original); c.ClonedFrom != want {
			t.Fatalf("ClonedFrom = %q, want %q", c.ClonedFrom, want)
		}
		if err := c.AdoptClone(); err != nil {
			t.Fatal(err)
		}
		if again := n.claim("main").gets(clone, moment); c.ClonedFrom != "" || again.ClonedFrom != "" {
			t.Errorf("still a clone of %q and %q", c.ClonedFrom, again.ClonedFrom)
		}
	})
}

func TestExplainNamesNearMisses(t *testing.T) {
	simulate(t, 1, func(t *testing.T, w *world) {
		w.volume("a", "main", "cp-10")
		w.AddVolume(fakecloud.Volume{Name: "b", Tags: []string{"cluster=Alpha ", "etcd=main", "role=cp", "group=cp-1"}})
		w.AddVolume(fakecloud.Volume{Name: "c", Tags: append(clusterTags("main"), "group=cp-1"), Zone: "fr-par-2"})
		n := w.node("cp-1")
		m, err := volumes.Explain(t.Context(), n.provider(), n.options("main"))
		if err != nil || len(m.Mine) != 0 || len(m.Peers) != 2 || len(m.NearMisses) != 3 {
			t.Fatalf("Explain = %+v, %v", m, err)
		}
		for _, miss := range m.NearMisses {
			if want := map[string]string{"a": `"group=cp-10", not`, "b": `"cluster=Alpha ", not`, "c": "zone fr-par-2"}[miss.Volume.Name]; !strings.Contains(miss.Reason, want) {
				t.Errorf("%s: %q lacks %q", miss.Volume.Name, miss.Reason, want)
			}
		}
		n.holds()
	})
}
