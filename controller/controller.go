// Package controller runs one manager's loop. It observes, asks package plan for the
// next step, and carries that out. It decides nothing itself.
package controller

import (
	"context"
	"crypto/tls"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/keeper"
	"etcd-manager/backup/mirror"
	"etcd-manager/controller/member"
	"etcd-manager/controller/plan"
	"etcd-manager/discovery"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/metrics"
	"etcd-manager/internal/model"
	"etcd-manager/internal/peerapi"
	"etcd-manager/internal/wait"
)

// Options are the parts that a controller works with.
type Options struct {
	Policy plan.Policy
	// StaticSpec replaces the stored spec if Policy.Static is set.
	StaticSpec model.Spec

	Member     *member.Member
	Transport  *peerapi.Transport
	Discovery  *discovery.Discovery
	Files      *controlfile.Files
	Repository *backup.Repository
	Keeper     *keeper.Keeper
	Mirror     *mirror.Mirror
	Metrics    *metrics.Cluster
	// EtcdPeerTLS lets the manager ask another member's etcd whether it is alive.
	EtcdPeerTLS *tls.Config

	// Wake makes the controller look at the cluster now.
	Wake wait.Signal
	// Gossiping lists the peers that gossip takes to be alive.
	Gossiping func() []model.Peer
	// Deleted asks the provider whether a member's volume is gone. It is nil
	// without a provider that can list the members.
	Deleted func(ctx context.Context, name model.Name, volumeID string) (bool, error)
	// OnPeers runs after each round of calls to peers, with how many answered.
	OnPeers func(answered int)
	// ForLog completes the commands in a reason with the flags that they need on this node.
	ForLog func(reason string) string
	// Warnings are the node's standing problems outside the member.
	Warnings func() []string
	Listener Listener
}

// Controller runs one manager's loop: observe, plan one step, carry it out.
type Controller struct {
	opts     Options
	peers    *peers
	store    *storeWatch
	census   *census
	backups  *backups
	journal  *journal
	decision atomic.Pointer[Decision]
	// storeChanged is a command's word that it has changed the control files.
	storeChanged wait.Signal
	// work counts the goroutines that Run waits for.
	work sync.WaitGroup

	// Only the loop touches these.
	memory       plan.Memory
	retries      map[model.Rule]*retry
	coordinating bool
	etcdAnswered bool
	leader       model.MemberID
	digest       string
}

// New registers the peer API's routes. The transport must not be serving yet.
func New(opts Options) *Controller {
	c := &Controller{opts: opts, retries: map[model.Rule]*retry{}, storeChanged: wait.NewSignal()}
	c.peers = &peers{opts: &c.opts, work: &c.work, links: links{}}
	c.store = newStoreWatch(&c.opts)
	c.census = &census{opts: &c.opts, ask: wait.NewSignal()}
	c.backups = &backups{opts: &c.opts, work: &c.work}
	c.journal = newJournal(&c.opts)
	c.store.onAsk = c.journal.noteAsk
	c.serveRoutes()
	return c
}

// Run returns when the context has ended, and all that it started has too.
func (c *Controller) Run(ctx context.Context) {
	c.work.Go(func() { wait.LogPanic(ctx, func() { c.clearFirstStart(ctx) }) })
	for _, part := range []func(context.Context){c.store.run, c.store.watchCommands, c.passOnStoreChanges, c.census.run, c.journal.publish, c.journal.tidy, c.loop} {
		c.work.Go(func() { wait.KeepRunning(ctx, part) })
	}
	c.work.Wait()
}

// ReadStore has this manager and its peers read the control files now, and not at their next poll.
func (c *Controller) ReadStore() { c.storeChanged.Send() }

func (c *Controller) passOnStoreChanges(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.storeChanged:
			c.store.now.Send()
			c.peers.wake(ctx, wakeRequest{Store: true})
		}
	}
}

// Status is the account from the last observation. It answers from memory.
func (c *Controller) Status() model.Status { return c.journal.status() }

// FreshStatus looks at the cluster first.
func (c *Controller) FreshStatus(ctx context.Context) (status model.Status) {
	panicked := wait.LogPanic(ctx, func() {
		o := c.observe(ctx)
		status = c.journal.account(&o)
	})
	if panicked {
		status = c.Status()
		status.Warnings = append(slices.Clone(status.Warnings), "this is the last status that could be built: the daemon's log has the cause")
	}
	return status
}

// Looked is when the loop last went round, or now while it carries out a step.
func (c *Controller) Looked() time.Time { return c.journal.looked() }
