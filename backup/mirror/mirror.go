package mirror

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

const (
	// stopLimit is how long a manager that stops waits for its last segment to reach the copies.
	stopLimit = time.Second
	// lookLimit is how long a copy may hold up the creation of a cluster.
	lookLimit = 5 * time.Second
)

// Mirror keeps the copies of a cluster's store while this manager takes the backups. It is told of
// writes and never polls, and none of its methods but Stop and InUse waits for a store.
type Mirror struct {
	keep Retention

	mu      sync.Mutex
	copies  []*place
	duty    Duty
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// place is one copy.
type place struct {
	pair
	name string
	// follower is nil while another manager takes the backups, or none.
	follower *follower
	// whole is the last moment at which the copy is known to have lacked nothing, or else the daemon's start.
	whole time.Time
	// neglected is true while the manager that takes the backups does not copy them there.
	neglected bool
}

// Duty is what the manager's loop sees.
type Duty struct {
	// Generation is the one that this manager backs up, or empty.
	Generation model.Token
	// The rest is of the control files, which others may write.
	Recorded model.Token
	Created  bool
	Spec     model.Spec
	Quota    int64
}

// New does no I/O.
func New(from store.Store, to []Destination, keep Retention) *Mirror {
	m := &Mirror{keep: keep}
	for i, d := range to {
		name := d.Store.String()
		if slices.ContainsFunc(m.copies, func(c *place) bool { return c.name == name }) { // On another server.
			name = fmt.Sprintf("%s (%d)", name, i+1)
		}
		m.copies = append(m.copies, &place{pair: newPair(from, d), name: name, whole: time.Now()})
	}
	return m
}

// InUse names a copy that has the records of a cluster, unless they give it another name. A copy
// that cannot be read is passed over, since its failure must delay nothing else.
func (m *Mirror) InUse(ctx context.Context, cluster string) string {
	for _, c := range m.copies {
		ctx, cancel := context.WithTimeout(ctx, lookLimit)
		held, err := c.to.control.Lasting(ctx)
		cancel()
		if err != nil {
			klog.FromContext(ctx).Error(err, "Cannot tell whether a copy holds an earlier cluster", "copy", c.name)
		} else if cmp.Or(held.Owner, cluster) == cluster && (held.Latest != nil || held.Marker != "") {
			return c.name
		}
	}
	return ""
}

// Follow starts or ends the copying. That outlasts the context, until Stop.
func (m *Mirror) Follow(ctx context.Context, d Duty) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before := m.duty
	m.duty = d
	if d.Generation == before.Generation {
		for _, f := range m.followers() {
			if d != before {
				f.recordsChanged()
			}
		}
		return
	}
	m.end()
	if d.Generation == "" {
		return
	}
	ctx, m.cancel = context.WithCancel(context.WithoutCancel(ctx))
	for _, c := range m.copies {
		ctx := klog.NewContext(ctx, klog.FromContext(ctx).WithValues("copy", c.name))
		c.follower, c.neglected = newFollower(c.pair, m.keep, c.whole), false
		for _, part := range []func(context.Context){c.follower.keepComparing, c.follower.keepUp, c.follower.settle} {
			m.running.Go(func() { wait.KeepRunning(ctx, part) })
		}
	}
}

func (m *Mirror) followers() (all []*follower) {
	for _, c := range m.copies {
		if c.follower != nil {
			all = append(all, c.follower)
		}
	}
	return all
}

func (m *Mirror) end() {
	if m.cancel != nil {
		m.cancel()
	}
	for _, c := range m.copies {
		if c.follower != nil {
			c.learn(c.follower.status())
		}
		c.follower = nil
	}
}

func (c *place) learn(s model.CopyStatus) {
	if c.whole = s.BehindSince; c.whole.IsZero() {
		c.whole = time.Now()
	}
}

// Stop ends the copying, once the copies that work have caught up or after a second.
func (m *Mirror) Stop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopLimit)
	defer cancel()
	busy := func(s model.CopyStatus) bool { return s.Error == "" && !s.BehindSince.IsZero() }
	for slices.ContainsFunc(m.Status(), busy) && wait.For(ctx, 10*time.Millisecond) == nil {
		continue
	}
	m.Follow(ctx, Duty{})
	go func() { m.running.Wait(); cancel() }() // A share that hangs must not keep the daemon.
	<-ctx.Done()
}

// Stored tells that this manager has written a key to the store.
func (m *Mirror) Stored(key string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, f := range m.followers() {
		f.stored(key)
	}
}

// Status describes the copies that this manager keeps now.
func (m *Mirror) Status() (all []model.CopyStatus) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.copies {
		if c.follower != nil {
			s := c.follower.status()
			s.Store = c.name
			all = append(all, s)
		}
	}
	return all
}

// Account adds, to what the manager that takes the backups says, the copies that nobody keeps.
// Their lag goes on from what was last heard. Reported is nil if no manager takes backups.
func (m *Mirror) Account(reported *model.BackupStatus) (all []model.CopyStatus) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if reported != nil {
		all = slices.Clone(reported.Copies)
	}
	for _, c := range m.copies {
		i := slices.IndexFunc(all, func(s model.CopyStatus) bool { return s.Store == c.name })
		c.neglected = i < 0 && reported != nil && c.follower == nil
		switch {
		case i >= 0:
			c.learn(all[i])
		case c.neglected:
			all = append(all, model.CopyStatus{Store: c.name, BehindSince: c.whole, Error: neglect})
		default:
			all = append(all, model.CopyStatus{Store: c.name, BehindSince: c.whole})
		}
	}
	return all
}

const neglect = "the manager that takes the backups is of the first release, or lacks this --backup-copy: update it"

// Warnings names the copies that nobody keeps. Even a manager of the first release passes those on to the stored status.
func (m *Mirror) Warnings() (all []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range m.copies {
		if c.neglected {
			all = append(all, fmt.Sprintf("the copy %s is behind since %s: %s", c.name, c.whole.UTC().Format(time.RFC3339), neglect))
		}
	}
	return all
}
