package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// Options say which volume a node may claim, and how to prepare it.
type Options struct {
	// Cluster is the name of the etcd cluster.
	Cluster string
	// Tags together select the cluster's volumes. NameTag, if set, narrows them
	// to those that this node may take, unless the provider is a Selector.
	Tags    []string
	NameTag string
	// SlotTag is the key of the tag whose value pairs volumes. Without it they
	// pair by name.
	SlotTag string
	// FollowsTags select the volumes of the cluster whose slot this one follows,
	// and PartnerTags those of the cluster that follows this one.
	FollowsTags, PartnerTags []string
	// StateDir holds the node's note of its claim, and the lock that goes with it.
	StateDir string
	// MountRoot is the host's directory for mount points. Empty means /mnt/disks
	// if that exists, else /mnt.
	MountRoot string
	// Containerized means that the host's root is at /rootfs.
	Containerized bool
	// FormatUnrecognised allows formatting a disk that has no signature and is
	// not all zeros.
	FormatUnrecognised bool

	// Inspect looks at a volume's files, and fails with model.ErrForeign if they are
	// not this cluster's to use.
	Inspect func(dir string) (model.Contents, error)

	// Voters names the current voters, or nil if they are unknown. It must return
	// promptly. It may be nil, as may the hooks below.
	Voters func(context.Context) []model.Name
	// NeverUsed fails unless the volume is known to hold none of the cluster's data.
	// Without it a disk that reads as random bytes is not formatted.
	NeverUsed func(context.Context, Volume) error
	// Mounted fails while a volume that is a folder lacks its filesystem, and WhyNone
	// while a missing mount may be why no such volume is found.
	Mounted func(dir string) error
	WhyNone func() error
	// OnWait is called each time the reason for waiting changes.
	OnWait func(reason string)
	// OnAttach is called with the outcome of each attempt to attach.
	OnAttach func(ok bool, took time.Duration)
	// OnState is called with the number of volumes that this node may take, and
	// how far the claim has come.
	OnState func(matched int, attached, mounted bool)
}

func (o Options) follows() bool { return len(o.FollowsTags) > 0 }

// pairTags select the other half of a slot.
func (o Options) pairTags() []string {
	if o.follows() {
		return o.FollowsTags
	}
	return o.PartnerTags
}

const (
	// cloudGrace is how long a node that could start from its note lets the cloud
	// take to answer.
	cloudGrace = 3 * time.Second
	// voterPatience is how long a spare volume is passed over for a voter's busy
	// one. A detach takes about a minute.
	voterPatience = 2 * time.Minute
	// devicePoll can be short, since looking for a device calls no cloud.
	devicePoll = 50 * time.Millisecond
)

// standingBy is a wait in which nothing has failed.
type standingBy string

func (s standingBy) Error() string { return string(s) }

// claimer is the state of one call of Claim.
type claimer struct {
	provider Provider
	opts     Options
	tags     Selection
	self     Machine
	note     note
	request  *request  // The attach that is not settled yet.
	stuck    string    // The ID of a free volume that would not attach.
	started  time.Time // Of the current wait for a voter's volume.
	matched  int
	watch    []Volume        // A device of one of these ends a pause.
	seen     map[string]bool // Those whose device is known to be here.
}

// Claim takes a volume for this node and makes it ready for use. It retries,
// reporting through OnWait, until it has both a volume and an address. It fails
// only when the context ends.
func Claim(ctx context.Context, p Provider, o Options) (*Claimed, error) {
	c := &claimer{provider: p, opts: o, tags: Select(p, o.Tags, o.NameTag), seen: map[string]bool{}}
	c.loadNote(ctx)
	limits := paceOf(p)
	idle := wait.Backoff{Min: limits.Shortest, Max: limits.Longest}
	failing := wait.Backoff{Min: 2 * limits.Shortest, Max: max(15*time.Second, limits.Longest)}
	for last := ""; ctx.Err() == nil; {
		claimed, err := c.try(ctx)
		if err == nil {
			return claimed, nil
		}
		if ctx.Err() != nil {
			break
		}
		if reason := err.Error(); reason != last {
			last = reason
			idle.Reset()
			c.report(ctx, reason)
		}
		pace := &failing
		if _, ok := errors.AsType[standingBy](err); ok {
			failing.Reset()
			pace = &idle
		}
		if c.pause(ctx, pace.Next()) {
			idle.Reset()
		}
	}
	release(p, c.note.volume())
	return nil, fmt.Errorf("claiming a volume: %w", ctx.Err())
}

func release(p Provider, v Volume) {
	if r, ok := p.(Releaser); ok && v.ID != "" {
		r.Release(v)
	}
}

func (c *claimer) report(ctx context.Context, reason string) {
	klog.FromContext(ctx).Info("Waiting for a volume", "reason", reason)
	if c.opts.OnWait != nil {
		c.opts.OnWait(reason)
	}
}

func (c *claimer) setState(attached, mounted bool) {
	if c.opts.OnState != nil {
		c.opts.OnState(c.matched, attached, mounted)
	}
}

// pause waits for d, and ends early with true if a watched device appears. That
// is how a follower learns of its leader's attach, even from another process.
func (c *claimer) pause(ctx context.Context, d time.Duration) bool {
	for end := time.Now().Add(d); ; {
		appeared := false
		for _, v := range c.watch {
			_, err := c.provider.Device(v)
			appeared = appeared || err == nil && !c.seen[v.ID]
			c.seen[v.ID] = err == nil
		}
		left := time.Until(end)
		if appeared || left <= 0 || wait.For(ctx, min(left, devicePoll)) != nil {
			return appeared
		}
	}
}

// try goes as far as it can without waiting long.
func (c *claimer) try(ctx context.Context) (*Claimed, error) {
	unlock, err := c.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()

	asking, offline := ctx, c.canStartFromNote()
	if offline {
		var cancel context.CancelFunc
		asking, cancel = context.WithTimeout(ctx, cloudGrace)
		defer cancel()
	}
	w, next, err := c.decide(asking)
	if len(w.mine) == 0 && c.opts.WhyNone != nil {
		if cause := c.opts.WhyNone(); cause != nil {
			return nil, standingBy(cause.Error())
		}
	}
	if err != nil {
		if !offline || !c.canStartFromNote() || ctx.Err() != nil {
			return nil, err
		}
		klog.FromContext(ctx).Info("The cloud does not answer; using the volume that this node noted", "cause", err)
		c.matched = 1
		return c.prepare(ctx, &Claimed{Volume: c.note.volume(), Machine: c.note.machine(), Address: c.note.Address}, false)
	}
	if next.action == standBy {
		return nil, standingBy(next.reason)
	}
	// A node that has served from its volume keeps it when another gives the same name.
	served := c.note.Volume == next.volume.ID && c.note.Address.IsValid()
	if err := checkName(next.volume, w.cluster); err != nil && !served {
		return nil, standingBy(err.Error())
	}
	if err := checkFit(next.volume); err != nil {
		return nil, standingBy(err.Error())
	}
	// The address comes first: a machine that cannot serve must not use up a slot.
	address, err := c.address(asking, offline)
	if err != nil {
		return nil, err
	}
	v := next.volume
	if next.action == attach {
		if v, err = c.attach(ctx, v); err != nil {
			return nil, err
		}
	}
	return c.prepare(ctx, &Claimed{Volume: v, Machine: c.self, Address: address, Warning: cmp.Or(v.Warning, Unnamed(c.provider, v, c.opts.NameTag), w.mixed(v))}, true)
}

func (c *claimer) address(ctx context.Context, noted bool) (netip.Addr, error) {
	address, err := c.provider.Address(ctx, c.self)
	switch {
	case err == nil:
		return address, nil
	case errors.Is(err, ErrNoAddress):
		c.note.Address = netip.Addr{}
		return address, standingBy(err.Error())
	case noted && c.note.Address.IsValid() && c.note.Machine == c.self.ID:
		klog.FromContext(ctx).Info("The cloud does not answer; using the address that this node noted", "cause", err)
		return c.note.Address, nil
	}
	return address, fmt.Errorf("finding this machine's address: %w", err)
}
