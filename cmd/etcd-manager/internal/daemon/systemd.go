package daemon

import (
	"context"
	"fmt"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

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
