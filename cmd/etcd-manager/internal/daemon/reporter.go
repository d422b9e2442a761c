package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/controller/announce"
	"etcd-manager/controller/plan"
	"etcd-manager/internal/events"
	"etcd-manager/internal/hook"
	"etcd-manager/internal/model"
	"etcd-manager/internal/redact"
	"etcd-manager/internal/store"
	"etcd-manager/internal/text"
	"etcd-manager/internal/wait"
)

// reporter carries what package announce has to say to the events and the hooks. It is
// the controller's listener, and outlives it.
type reporter struct {
	node     *node
	redactor *redact.Redactor
	journal  *events.Journal
	// The senders are nil without their URL.
	notices, heartbeat *hook.Sender
	// vouchesFor lists the clusters that share the heartbeat, if this one calls it for them.
	vouchesFor []*node
	version    string

	mu        sync.Mutex
	announcer announce.Announcer
	started   bool
	// saved is what the journal knows to have been said.
	saved model.Told
}

func newReporter(n *node, s store.Store) *reporter {
	r := &reporter{node: n, redactor: n.daemon.Redactor()}
	r.journal = events.NewJournal(n.daemon.StateDir, n.cfg.Name, s, r.redactor)
	sender := func(kind hook.Kind, url hook.URL) *hook.Sender {
		if !url.IsSet() {
			return nil
		}
		return hook.NewSender(kind, url, &http.Transport{Proxy: http.ProxyFromEnvironment}, n.metrics.Hook(string(kind)))
	}
	r.notices, r.heartbeat = sender(hook.Notify, n.cfg.NotifyURL), sender(hook.Heartbeat, n.cfg.HeartbeatURL)
	r.announcer.Notifies = r.notices != nil
	return r
}

// join gives a heartbeat that clusters share to the first of them by name, which is the same on every node.
func (r *reporter) join(d *Daemon) {
	r.version = d.version
	own := r.node.cfg
	sharing := slices.DeleteFunc(slices.Clone(d.nodes), func(n *node) bool { return n.cfg.HeartbeatURL != own.HeartbeatURL })
	if r.heartbeat != nil && !slices.ContainsFunc(sharing, func(n *node) bool { return n.cfg.Name < own.Name }) {
		r.vouchesFor = sharing
	}
}

// start runs the journal and the senders. They stop with the context, beside the member and not after it.
func (r *reporter) start(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	told := r.journal.Load(ctx)
	r.mu.Lock()
	r.announcer.Learn(told, time.Now())
	r.saved = told
	r.mu.Unlock()
	var parts sync.WaitGroup
	parts.Go(func() { wait.KeepRunning(ctx, r.journal.Run) })
	for _, s := range []*hook.Sender{r.notices, r.heartbeat} {
		if s != nil {
			parts.Go(func() { wait.KeepRunning(ctx, s.Run) })
		}
	}
	return func() {
		cancel()
		parts.Wait()
	}
}

func (r *reporter) Saw(ctx context.Context, sight announce.Sight) bool {
	r.journal.OwnStore(sight.OwnsStore)
	r.mu.Lock()
	defer r.mu.Unlock()
	news := r.announcer.Saw(sight)
	if s := sight.Status; !r.started {
		r.started = true
		message := fmt.Sprintf("etcd-manager %s has started", r.version)
		news.Events = slices.Insert(news.Events, 0, model.Event{Time: s.Time, Kind: model.EventManager, Member: s.ReportedBy, Message: message})
	}
	if r.vouchesFor != nil && r.announcer.BeatDue() {
		var clusters []announce.Backed
		for _, n := range r.vouchesFor {
			clusters = append(clusters, announce.Backed{Status: n.status(), BackupInterval: n.cfg.BackupInterval, LogInterval: n.cfg.ChangeLogInterval})
		}
		if r.announcer.Beat(clusters) {
			r.heartbeat.Send(ctx, hook.Call{})
		}
	}
	return r.spread(ctx, news) && sight.Speaks
}

func (r *reporter) Took(ctx context.Context, step plan.Step, err error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	news := r.announcer.Took(time.Now(), step, err)
	r.spread(ctx, news)
	return len(news.Notices) > 0
}

// spread reports whether more has been said of the cluster's state.
func (r *reporter) spread(ctx context.Context, news announce.News) bool {
	for _, notice := range news.Notices {
		r.notify(ctx, notice)
	}
	told := r.announcer.Told()
	changed := told.Recorded.Serial != r.saved.Recorded.Serial || told.Notified.Serial != r.saved.Notified.Serial || told.Notified.Pending != r.saved.Notified.Pending
	if changed || len(news.Events) > 0 {
		r.saved = told
		r.journal.Record(told, news.Events...)
	}
	return changed
}

func (r *reporter) notify(ctx context.Context, n announce.Notice) {
	texts := []*string{&n.Summary, &n.Reason, &n.Host, &n.By.User, &n.By.SudoUser, &n.By.Host}
	for i := range n.Causes {
		texts = append(texts, &n.Causes[i].Message)
	}
	for _, s := range texts {
		*s = r.node.daemon.Locator(n.Cluster).Complete(fmt.Sprintf("%.2000s", r.redactor.Text(text.Clean(*s))))
	}
	body, err := json.Marshal(struct {
		Text string `json:"text"`
		announce.Notice
	}{hook.ChatText(n.Sentence()), n})
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot encode a notice")
		return
	}
	r.notices.Send(ctx, hook.Call{
		Body: body,
		Wanted: func() bool {
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.announcer.Current(n)
		},
		Ended: func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.announcer.Ended(n)
			r.journal.Record(r.announcer.Told())
		},
	})
}

func (r *reporter) Told() model.Told {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.announcer.Told()
}

func (r *reporter) Events() []model.Event { return r.journal.Kept() }

func (r *reporter) warnings() []string {
	return slices.DeleteFunc([]string{r.notices.Warning(), r.heartbeat.Warning()}, func(w string) bool { return w == "" })
}
