package daemon

import (
	"context"

	"etcd-manager/controller"
	"etcd-manager/internal/events"
	"etcd-manager/internal/model"
	"etcd-manager/internal/socket"
)

// What commands may ask a daemon, besides its status and its settings.
const (
	EventsTopic  socket.Topic[Account] = "events"
	InsightTopic socket.Topic[Insight] = "insight"
	// WakeTopic has the cluster's managers read the store now.
	WakeTopic socket.Topic[struct{}] = "wake"
)

// maxAccount keeps an answer within what the socket carries.
const maxAccount = 2000

// Account is the events that the managers keep, which needs no store.
type Account struct {
	Events []model.Event `json:"events"`
	// Silent names the members whose manager gave none.
	Silent []model.Name `json:"silent,omitempty"`
}

// Insight is what only the running daemon knows.
type Insight struct {
	Version string   `json:"version"`
	Log     []string `json:"log"`
	// Decision is nil while the node has no member.
	Decision *controller.Decision `json:"decision,omitempty"`
}

func (n *node) account(ctx context.Context) (a Account) {
	if c, _ := n.current(); c != nil {
		a.Events, a.Silent = c.PeerEvents(ctx)
	}
	a.Events = events.Query{Limit: maxAccount}.Choose(append(a.Events, n.reporter.Events()...))
	return a
}

func (n *node) insight(context.Context) Insight {
	i := Insight{Version: n.reporter.version, Log: n.tail.Lines()}
	if c, _ := n.current(); c != nil {
		i.Decision = c.LastDecision()
	}
	return i
}

func (n *node) readStore(context.Context) struct{} {
	if c, _ := n.current(); c != nil {
		c.ReadStore()
	}
	return struct{}{}
}
