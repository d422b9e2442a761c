package discovery

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// These tests run on synctest's clock, and dial nothing.

func ip(n int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 0, byte(n)}) }

func peer(name model.Name, n int) model.Peer {
	return model.Peer{Name: name, Endpoint: netip.AddrPortFrom(ip(n), 3996)}
}

var (
	self   = peer("a", 1)
	others = []model.Peer{peer("b", 2), peer("c", 3)}
	voters = []model.Name{"a", "b", "c"}
	three  = []Member{{"a", true, ip(1)}, {"b", true, ip(2)}, {"c", true, ip(3)}}
)

type cloud struct {
	mu      sync.Mutex
	members []Member
	err     error
	polls   int
}

func (c *cloud) list(context.Context) ([]Member, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.polls++
	return c.members, c.err
}

func (c *cloud) answer(err error, members ...Member) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.members, c.err = members, err
}

func (c *cloud) pollsDuring(t *testing.T, d time.Duration) int {
	c.mu.Lock()
	c.polls = 0
	c.mu.Unlock()
	pass(t, d)
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.polls
}

func pass(t *testing.T, d time.Duration) {
	_ = wait.For(t.Context(), d)
	synctest.Wait()
}

func run(t *testing.T, d *Discovery) *Discovery {
	var running sync.WaitGroup
	running.Go(func() { d.Run(t.Context()) })
	t.Cleanup(running.Wait)
	synctest.Wait()
	return d
}

func healthy(t *testing.T) (*Discovery, *cloud) {
	c := &cloud{members: three}
	d := run(t, New(Options{Self: self, List: c.list, PollInterval: time.Minute}))
	d.Expect(voters, 3)
	d.Seen(others)
	pass(t, time.Minute)
	return d, c
}

func wantEndpoints(t *testing.T, d *Discovery, want string) {
	t.Helper()
	if got := strings.Trim(fmt.Sprint(d.Endpoints()), "[]"); got != strings.Trim(want, "[]") {
		t.Errorf("endpoints are %s, want %s", got, want)
	}
}

func TestFewCallsWhenIdleOrThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, c := healthy(t)
		if polls := c.pollsDuring(t, 10*time.Hour); polls == 0 || 10*polls >= 600 {
			t.Errorf("%d polls of ten calls in 600 idle minutes", polls)
		}
		c.answer(errors.New("429"))
		d.Seen(nil)
		go func() {
			for i := 0; wait.For(t.Context(), time.Second) == nil; i++ {
				d.Refresh()
				d.Seen(others[:i%2])
			}
		}()
		if polls := c.pollsDuring(t, 5*time.Minute); polls < 5 || polls > 15 {
			t.Errorf("%d polls in five throttled minutes", polls)
		}
		wantEndpoints(t, d, "10.0.0.2:3996 10.0.0.3:3996")
		if _, complete := d.Listing(); complete || d.Problem() == nil {
			t.Errorf("complete: %v, problem: %v", complete, d.Problem())
		}
		c.answer(nil, three...)
		pass(t, time.Minute)
		if _, complete := d.Listing(); !complete || d.Problem() != nil {
			t.Errorf("complete: %v, problem: %v", complete, d.Problem())
		}
	})
}

func TestPollsFastWhileAPeerIsMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, c := healthy(t)
		d.Seen(others[:1])
		pass(t, time.Second)
		c.answer(nil, three[0], three[1], Member{"c", true, ip(9)})
		pass(t, 3*time.Second)
		wantEndpoints(t, d, "10.0.0.2:3996 10.0.0.9:3996")
		pass(t, 5*time.Minute)
		if polls := c.pollsDuring(t, time.Hour); polls < 60 || polls > 81 {
			t.Errorf("%d polls in an hour", polls)
		}
	})
}

func TestRefreshIsRateLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, c := healthy(t)
		go func() {
			for wait.For(t.Context(), 10*time.Millisecond) == nil {
				d.Refresh()
			}
		}()
		if polls := c.pollsDuring(t, time.Minute); polls < 11 || polls > 13 {
			t.Errorf("%d polls in a minute", polls)
		}
	})
}

func TestOnlyACompleteAnswerDropsAPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, c := healthy(t)
		c.answer(errors.New("one zone is down"), three[0], Member{Name: "b", OnMachine: true})
		d.Seen(nil)
		pass(t, 3*time.Hour)
		wantEndpoints(t, d, "10.0.0.2:3996 10.0.0.3:3996")
		c.answer(nil, three[0], three[1], Member{Name: "c"})
		pass(t, time.Minute)
		wantEndpoints(t, d, "10.0.0.2:3996")
	})
}

func TestAListingOlderThanAMemberIsNotComplete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, c := healthy(t)
		c.answer(nil, append(slices.Clone(three), Member{"d", true, ip(4)})...)
		d.Seen(append(slices.Clone(others), peer("d", 4)))
		if members, complete := d.Listing(); complete && len(members) < 4 {
			t.Error("the new member's volume would pass for deleted")
		}
		pass(t, time.Second)
		if members, complete := d.Listing(); !complete || len(members) != 4 {
			t.Errorf("listing is %v, %v", members, complete)
		}
	})
}

func TestALivePeersAddressWins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, _ := healthy(t)
		d.Seen([]model.Peer{peer("b", 7), others[1]})
		pass(t, time.Hour)
		if got := fmt.Sprint(d.Addresses()); got != "map[a:10.0.0.1 b:10.0.0.7 c:10.0.0.3]" {
			t.Error(got)
		}
	})
}

func TestCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		changes := wait.NewSignal()
		opts := Options{Self: self, CacheFile: filepath.Join(t.TempDir(), "peers.json"), OnChange: changes.Send}
		put(t, opts.CacheFile, "{broken")
		d := New(opts)
		if d.Problem() == nil {
			t.Error("a damaged cache was not reported")
		}
		run(t, d)
		<-changes
		d.Seen([]model.Peer{others[0], peer("gone", 8)})
		<-changes
		d.Seen(nil)
		pass(t, 48*time.Hour)
		wantEndpoints(t, New(opts), "10.0.0.2:3996 10.0.0.8:3996")
		d.Expect(voters, 3)
		synctest.Wait()
		wantEndpoints(t, New(opts), "10.0.0.2:3996")
		for i := range 200 {
			d.Seen([]model.Peer{peer(model.Name(fmt.Sprint("n", i)), 10+i)})
		}
		synctest.Wait()
		if got := New(opts).Addresses(); len(got) != maxKnown+1 || got["b"] != ip(2) || d.Problem() != nil {
			t.Errorf("%d addresses, b at %s, problem %v", len(got), got["b"], d.Problem())
		}
	})
}

func TestSeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		put(t, filepath.Join(dir, "10.0.0.4"), "")
		put(t, filepath.Join(dir, "README"), "")
		d := New(Options{
			Self: self, SeedsDir: dir,
			Join:   []string{"10.0.0.1", " 10.0.0.2:99", "fd00::1", "seed.test", "hangs.test"},
			Static: map[model.Name][]string{"a": {"10.0.0.99"}, "b": {"b.test"}, "c": {"fd00::3", "10.0.0.3"}},
		})
		wantEndpoints(t, d, "10.0.0.2:99 10.0.0.3:3996 10.0.0.4:3996 [fd00::1]:3996")
		outage := time.Now().Add(time.Minute)
		d.lookup = func(ctx context.Context, _, host string) ([]netip.Addr, error) {
			if host == "hangs.test" || time.Now().After(outage) {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			return map[string][]netip.Addr{"seed.test": {ip(5)}, "b.test": {netip.MustParseAddr("fd00::6"), ip(6)}}[host], nil
		}
		run(t, d)
		wantEndpoints(t, d, "10.0.0.2:99 10.0.0.3:3996 10.0.0.4:3996 10.0.0.5:3996 10.0.0.6:3996 [fd00::1]:3996")
		if err := os.Remove(filepath.Join(dir, "10.0.0.4")); err != nil {
			t.Fatal(err)
		}
		pass(t, time.Hour)
		wantEndpoints(t, d, "10.0.0.2:99 10.0.0.3:3996 10.0.0.5:3996 10.0.0.6:3996 [fd00::1]:3996")
		if got := fmt.Sprint(d.Addresses(), d.Problem()); !strings.Contains(got, "map[a:10.0.0.1 b:10.0.0.6 c:10.0.0.3]") || !strings.Contains(got, "hangs.test") {
			t.Error(got)
		}
	})
}

func FuzzEntry(f *testing.F) {
	for _, seed := range []string{"a.test", "a.test:0", "[::1]:80", "::1", "10.0.0.1:70000", "https://a", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if e, err := parseEntry(text, 1); err == nil && (e.port == 0 || isHostName(e.host) == (len(e.endpoints) == 1)) {
			t.Fatalf("%q was read as %+v", text, e)
		}
	})
}

func TestAPanicInASourceOrAListenerIsSurvived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var broken atomic.Bool
		broken.Store(true)
		bug := func() {
			if broken.Load() {
				panic("a bug")
			}
		}
		d := New(Options{Self: self, Join: []string{"d.example"}, OnChange: bug, List: func(context.Context) ([]Member, error) { bug(); return three, nil }})
		d.lookup = func(context.Context, string, string) ([]netip.Addr, error) { bug(); return []netip.Addr{ip(4)}, nil }
		run(t, d)
		if _, complete := d.Listing(); complete || strings.Count(fmt.Sprint(d.Problem()), "panic: a bug") != 2 {
			t.Errorf("the listing is complete: %v; the problem is %v", complete, d.Problem())
		}
		broken.Store(false)
		pass(t, time.Minute)
		wantEndpoints(t, d, "10.0.0.2:3996 10.0.0.3:3996 10.0.0.4:3996")
	})
}
