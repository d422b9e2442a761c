package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/net/netutil"

	"etcd-manager/internal/metrics"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	maxHTTPConnections = 128
	// stuckAfter is far longer than any round of the loop that is not in a step.
	stuckAfter = time.Minute
)

func listenHTTP(ctx context.Context, port int) (net.Listener, error) {
	if port == 0 {
		return nil, nil
	}
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+strconv.Itoa(port))
	if err != nil {
		return nil, fmt.Errorf("%w: choose another --etcd-manager-metrics-port", err)
	}
	return netutil.LimitListener(l, maxHTTPConnections), nil
}

// serveHTTP answers on the one port without authentication, so it changes nothing
// and reads only memory.
func serveHTTP(ctx context.Context, l net.Listener, registry *metrics.Registry, nodes []*node) error {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", registry.Handler())
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { check(w, nodes, (*node).alive) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { check(w, nodes, (*node).ready) })
	mux.HandleFunc("GET /readyz/{cluster}", func(w http.ResponseWriter, r *http.Request) {
		i := slices.IndexFunc(nodes, func(n *node) bool { return n.cfg.Name == r.PathValue("cluster") })
		if i < 0 {
			http.NotFound(w, r)
			return
		}
		check(w, nodes[i:i+1], (*node).ready)
	})
	server := &http.Server{Handler: mux, ReadTimeout: 5 * time.Second, WriteTimeout: 15 * time.Second, IdleTimeout: 30 * time.Second, MaxHeaderBytes: 16 << 10}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving metrics: %w", err)
	}
	return nil
}

func check(w http.ResponseWriter, nodes []*node, test func(*node) error) {
	if err := all(nodes, test); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

func all(nodes []*node, test func(*node) error) (err error) {
	for _, n := range nodes {
		if problem := test(n); problem != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", n.cfg.Name, problem))
		}
	}
	return err
}

// alive fails only if restarting the daemon could help. Waiting, healing and
// restoring are all signs of life.
func (n *node) alive() error {
	if c, _ := n.current(); c != nil && time.Since(c.Looked()) > stuckAfter {
		return errors.New("the controller is stuck")
	}
	return nil
}

// ready passes while this node's etcd is a voter in a quorum.
func (n *node) ready() error {
	s := n.status()
	if slices.ContainsFunc(s.Members, func(m model.MemberStatus) bool { return m.Name == s.ReportedBy && m.Healthy && m.Role.Votes() }) {
		return nil
	}
	return errors.New("not serving; `etcd-manager status` says why")
}

const notifyInterval = 2 * time.Second

// notifySystemd plays the daemon's part of Type=notify. It is ready once it runs:
// a node may rightly wait for a volume or its peers for longer than any time limit.
func notifySystemd(ctx context.Context, nodes []*node) {
	send := func(message string) { _, _ = systemd.SdNotify(false, message) }
	if listening, _ := systemd.SdNotify(false, systemd.SdNotifyReady); !listening {
		return
	}
	defer send(systemd.SdNotifyStopping)
	interval := notifyInterval
	watchdog, _ := systemd.SdWatchdogEnabled(false)
	if watchdog > 0 {
		interval = min(interval, watchdog/3)
	}
	for last := ""; ; {
		if text := statusLine(nodes); text != last {
			send("STATUS=" + text)
			last = text
		}
		if watchdog > 0 && all(nodes, (*node).alive) == nil {
			send(systemd.SdNotifyWatchdog)
		}
		if wait.For(ctx, interval) != nil {
			return
		}
	}
}

// statusLine is one line, since a second would be another message to systemd.
func statusLine(nodes []*node) string {
	var parts []string
	for _, n := range nodes {
		s := n.status()
		detail := s.Summary
		if s.Verdict != model.Healthy && s.Current.Rule != model.RuleSteady && s.Current.Rule != model.RuleFollow {
			detail = s.Current.Reason
		}
		parts = append(parts, fmt.Sprintf("%s is %s (%.200s)", s.Cluster, s.Verdict, detail))
	}
	return strings.Join(strings.FieldsFunc(strings.Join(parts, "; "), func(r rune) bool { return r <= ' ' }), " ")
}
