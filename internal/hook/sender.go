package hook

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/wait"
)

// Kind is one of the hooks. Its flag is --KIND-url.
type Kind string

// The hooks.
const (
	Heartbeat Kind = "heartbeat"
	Notify    Kind = "notify"
)

// Failing starts the warning of a hook that fails.
func (k Kind) Failing() string { return fmt.Sprintf("--%s-url fails: ", k) }

// limits are how many calls may wait, for how long each is tried, and for how long
// a failure is shown. A late heartbeat would be a lie, and the next is a minute away.
func (k Kind) limits() (waiting int, tried, shown time.Duration) {
	if k == Heartbeat {
		return 1, 20 * time.Second, 3 * time.Minute
	}
	return 32, 30 * time.Minute, 24 * time.Hour
}

// Call is one message. Its functions may be nil.
type Call struct {
	// Body is JSON, or nil for a GET.
	Body []byte
	// Wanted is asked before each try.
	Wanted func() bool
	// Ended runs once it has arrived or was given up, but not if the sender stops first.
	Ended func()

	deadline time.Time
}

// Sender calls one hook, in order, beside everything else.
type Sender struct {
	kind      Kind
	url       URL
	transport http.RoundTripper
	observe   func(ok bool)
	queue     chan Call

	mu      sync.Mutex
	failure string
	failed  time.Time
}

// NewSender does no I/O. Observe hears how each try went.
func NewSender(kind Kind, url URL, transport http.RoundTripper, observe func(ok bool)) *Sender {
	waiting, _, _ := kind.limits()
	return &Sender{kind: kind, url: url, transport: transport, observe: observe, queue: make(chan Call, waiting)}
}

// Send never waits. If too many calls do, the oldest is dropped.
func (s *Sender) Send(ctx context.Context, c Call) {
	_, tried, _ := s.kind.limits()
	c.deadline = time.Now().Add(tried)
	for {
		select {
		case s.queue <- c:
			return
		default:
		}
		select {
		case <-s.queue:
			klog.FromContext(ctx).Error(nil, "Dropped a call, since too many wait for the hook", "hook", s.kind)
		default:
		}
	}
}

// Run returns when the context ends.
func (s *Sender) Run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case c := <-s.queue:
			s.deliver(ctx, c)
			if c.Ended != nil && ctx.Err() == nil {
				c.Ended()
			}
		}
	}
}

func (s *Sender) deliver(ctx context.Context, c Call) {
	backoff := wait.Backoff{Min: 2 * time.Second, Max: 2 * time.Minute}
	for c.Wanted == nil || c.Wanted() {
		err := call(ctx, s.transport, s.url, c.Body)
		if ctx.Err() != nil {
			return
		}
		s.note(ctx, err)
		if err == nil {
			return
		}
		pause := backoff.Next()
		if _, refused := errors.AsType[refusal](err); refused || time.Until(c.deadline) < pause {
			if c.Body != nil {
				klog.FromContext(ctx).Error(err, "Gave up a notice", "notice", string(c.Body))
			}
			return
		}
		if wait.For(ctx, pause) != nil {
			return
		}
	}
}

func (s *Sender) note(ctx context.Context, err error) {
	s.observe(err == nil)
	failure := ""
	if err != nil {
		failure = err.Error()
	}
	s.mu.Lock()
	before := s.failure
	s.failure, s.failed = failure, time.Now()
	s.mu.Unlock()
	if log := klog.FromContext(ctx); err != nil && failure != before {
		log.Error(err, "A hook fails; etcd is not affected", "hook", s.kind)
	} else if failure != before {
		log.Info("The hook answers again", "hook", s.kind)
	}
}

// Warning says why the last call failed, if that was not long ago. It is empty for nil.
func (s *Sender) Warning() string {
	if s == nil {
		return ""
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, _, shown := s.kind.limits(); s.failure == "" || time.Since(s.failed) > shown {
		return ""
	}
	return s.kind.Failing() + s.failure
}
