// Package member keeps one member: its state on disk, its data, and the etcd
// process that runs exactly while that state says so.
package member

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/model"
	"etcd-manager/internal/pki"
	"etcd-manager/internal/wait"
)

// Options say which member this is.
type Options struct {
	Cluster string
	// EtcdDir holds the installed etcd releases.
	EtcdDir      string
	EtcdInsecure bool
	// OwnsName is true where the name is kept in Dir, and not given by a volume.
	OwnsName bool
	// URLs gives the addresses of any member of the cluster.
	URLs     func(model.Name, netip.Addr) model.URLs
	Env      []string
	Dir      string
	Name     model.Name
	Location model.Location
	// Cloned is true if Dir is a copy of another member's.
	Cloned    bool
	Authority *pki.Authority
	// Kubeadm is set if Dir is the data directory of kubeadm's etcd.
	Kubeadm *Kubeadm

	// Mounted fails once Dir is no longer the volume. Nothing is written or started then.
	Mounted func() error
	// BeforeStart runs before each start of etcd, and OnRestart with each but the first.
	BeforeStart func(model.State)
	OnRestart   func()
	// OnChange is told when the report has changed in a way that may call for a step.
	OnChange func()
}

// Member is safe for concurrent use.
type Member struct {
	opts        Options
	dir         layout
	urls        model.URLs
	boot        model.BootID
	bootCounter uint64
	lock        io.Closer
	finder      *etcd.Finder
	certs       *pki.Member // Nil without TLS.
	client      *etcd.Client
	clientTLS   *tls.Config
	// released ends the wait before etcd's first start, and reconcile wakes the supervisor.
	released, reconcile wait.Signal
	// life ends with Run, and jobs are the goroutines that Run waits for.
	life context.Context
	end  context.CancelFunc
	jobs sync.WaitGroup

	// change is held across each change of state, with the stop or start of etcd
	// that goes with it. It is taken before mu, and may be held for long.
	change   sync.Mutex
	upstream []byte // What kOps' state file was last seen to hold.

	mu sync.Mutex
	// state is what reports show. Whatever safety rests on is durable before it is here.
	state      model.State
	run        process
	inquiry    inquiry
	logFault   logFault
	position   *model.LogPosition
	hash       hashCache
	members    []model.EtcdMember // The last list that a quorum confirmed.
	successors []model.MemberID
	managed    []string // The peer URLs of the peers whose etcd should run.
	busy       model.StepKind
	stage      staging
	defrag     model.Job
	space      space
	yielded    time.Time
	// olderPeers is true while a manager of the first release answers.
	olderPeers bool
	warnings   map[topic]string
}

// ReleaseLimit is how long etcd waits for Release. It starts then all the same,
// since no fault of a manager may keep the cluster down.
const ReleaseLimit = 10 * time.Second

// topic keys a warning, so that its next occurrence or its end replaces it.
type topic string

// Open locks the directory, which Inspect has passed, and reads the member's state, adopting data that
// kOps' etcd-manager left. It starts nothing. The context gives only the logger.
func Open(ctx context.Context, opts Options) (_ *Member, err error) {
	m := &Member{
		opts: opts, dir: layout(opts.Dir), urls: opts.URLs(opts.Name, opts.Location.Address),
		boot: model.BootID(randomID()), finder: etcd.NewFinder(opts.EtcdDir),
		released: wait.NewSignal(), reconcile: wait.NewSignal(), warnings: map[topic]string{},
	}
	m.life, m.end = context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		if err != nil {
			m.Close()
		}
	}()
	if m.lock, err = m.dir.lock(); err != nil {
		return nil, err
	}
	if err := m.load(); err != nil {
		return nil, err
	}
	if !opts.EtcdInsecure {
		m.clientTLS = opts.Authority.EtcdClientTLS()
		m.certs = opts.Authority.Member(m.dir.certificates(), pki.Identity{
			Name: opts.Name, Address: opts.Location.Address, PeerHosts: m.urls.PeerHosts, ClientHosts: m.urls.ClientHosts,
			CipherSuites: etcd.CipherSuites(opts.Env),
		})
	}
	if m.client, err = etcd.Dial(m.urls.Local, m.clientTLS); err != nil {
		return nil, err
	}
	return m, nil
}

// Run keeps etcd running as the state says. When the context ends it hands over
// leadership and stops etcd.
func (m *Member) Run(ctx context.Context) {
	m.jobs.Go(func() { wait.KeepRunning(ctx, m.keepHouse) })
	if m.released.For(ctx, ReleaseLimit) == nil {
		wait.KeepRunning(ctx, m.supervise)
	}
	m.mu.Lock()
	m.end()
	m.mu.Unlock()
	m.change.Lock()
	m.stopEtcd(true)
	m.change.Unlock()
	m.jobs.Wait()
}

// Release lets etcd start, now that the peers have nothing against this disk. Quota, unless it is zero,
// is the cluster's: a member that was away while that rose would stop every write with its old one.
func (m *Member) Release(peers []model.Report, quota int64) {
	if quota != 0 && quota != m.State().Quota {
		m.warn("state", m.Apply(func(s model.State, _ model.DiskID) (model.State, error) { return s.WithQuota(quota), nil }))
	}
	m.mu.Lock()
	m.managed = managedURLs(peers)
	m.mu.Unlock()
	m.released.Send()
}

// Close frees the directory. Run must have returned.
func (m *Member) Close() {
	m.end()
	if m.client != nil {
		_ = m.client.Close()
	}
	if m.lock != nil {
		_ = m.lock.Close()
	}
}

// Boot names this run of the member.
func (m *Member) Boot() model.BootID { return m.boot }

// Client reaches this member's etcd, across its restarts.
func (m *Member) Client() *etcd.Client { return m.client }

// DrillDir is where restore drills may work.
func (m *Member) DrillDir() string { return m.dir.own("drill") }

// warn shows a standing problem in reports, and logs it when it changes.
func (m *Member) warn(t topic, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		delete(m.warnings, t)
	} else if m.warnings[t] != err.Error() {
		m.warnings[t] = err.Error()
		m.log().Error(err, "The member has a problem", "topic", t)
	}
}

// spawn runs work beside the loop, unless the member is stopping. The caller holds m.mu.
func (m *Member) spawn(work func()) error {
	if err := m.life.Err(); err != nil {
		return fmt.Errorf("the manager is stopping: %w", err)
	}
	m.jobs.Go(func() {
		defer m.opts.OnChange()
		wait.LogPanic(m.life, work)
	})
	return nil
}

func (m *Member) log() klog.Logger { return klog.FromContext(m.life) }

func randomID() string { return rand.Text()[:16] }
