package metrics

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/golden"
	"etcd-manager/test/need"
)

// allSeries lists every series of ours, by name.
func allSeries() []Series {
	all := eventSeries()
	for _, g := range statusGauges() {
		all = append(all, g.Series)
	}
	slices.SortFunc(all, func(a, b Series) int { return strings.Compare(a.Name, b.Name) })
	return all
}

func scrape(t *testing.T, r *Registry) string {
	t.Helper()
	w := httptest.NewRecorder()
	r.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	if w.Code != http.StatusOK {
		t.Fatalf("scrape: %d %s", w.Code, w.Body)
	}
	return w.Body.String()
}

func wantLines(t *testing.T, page string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(page, "\n"+prefix+line+"\n") {
			t.Errorf("no line %s%s", prefix, line)
		}
	}
}

func busyRegistry() *Registry {
	r, now := New("1.2.3"), time.Now()
	c := r.Cluster("main", func() model.Status {
		return model.Status{
			ReportedBy: "b", Verdict: model.Degraded, Spec: model.Spec{MemberCount: 3},
			Alarms: []model.AlarmKind{model.AlarmNoSpace}, Space: model.Space{Live: 3000, Quota: 9000, Growth: 7200, SecondsLeft: new(int64(3000))},
			Members: []model.MemberStatus{
				{Name: "a", Role: model.RoleVoter},
				{Name: "b", Role: model.RoleLeader, Healthy: true, DBSize: 4096, SyncSeconds: 0.4, PeerSeconds: 0.002, SlowDisk: true, CertExpiry: time.Unix(5000, 0)},
				{Name: "c", Role: model.RoleLearner, Healthy: true},
			},
			Current: model.Activity{Time: now.Add(-7 * time.Second), Step: model.StepWait, Rule: "catch-up"},
			Backup:  model.BackupStatus{Taken: now.Add(-time.Minute), Size: 99, LogPendingSince: now.Add(-3 * time.Second), Copies: []model.CopyStatus{{Store: "gs://b", BehindSince: now.Add(-9 * time.Second), Backlog: 4, Error: "y"}}, Error: "x"},
		}
	})
	c.Attach(false, 2*time.Second)
	c.Volumes(2, true, false)
	c.Peers(2, 1, 4)
	c.CloudCall("list", model.CallThrottled)
	c.EtcdRestarted()
	c.LeaderChanged()
	c.Step("promote", "catch-up", errors.New("no"))
	c.Step(model.StepWait, "catch-up", nil)
	c.Backup("snapshot", errors.New("no"))
	c.Backup("snapshot", nil)
	c.StoreUp(true)
	return r
}

func TestEventsAndStatusBecomeSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page := scrape(t, busyRegistry())
		wantLines(t, page,
			`volume_attach_attempts_total{cluster="main",result="error"} 1`, `volume_attach_duration_seconds_sum{cluster="main"} 2`,
			`volume_matched{cluster="main"} 2`, `volume_attached{cluster="main"} 1`, `volume_mounted{cluster="main"} 0`,
			`peer_discovered{cluster="main"} 2`, `peer_alive{cluster="main"} 1`, `gossip_health_score{cluster="main"} 4`,
			`cloud_throttled_total{cluster="main"} 1`, `cloud_errors_total{cluster="main"} 0`, `etcd_restarts_total{cluster="main"} 1`,
			`etcd_voters{cluster="main"} 2`, `etcd_healthy_voters{cluster="main"} 1`, `etcd_learners{cluster="main"} 1`, `etcd_is_leader{cluster="main"} 1`,
			`controller_verdict{cluster="main",verdict="degraded"} 1`, `controller_verdict{cluster="main",verdict="healthy"} 0`,
			`etcd_db_live_bytes{cluster="main"} 3000`, `etcd_db_quota_bytes{cluster="main"} 9000`, `etcd_db_growth_bytes_per_second{cluster="main"} 2`,
			`etcd_db_time_left_seconds{cluster="main"} 3000`, `etcd_alarm{alarm="NOSPACE",cluster="main"} 1`, `etcd_alarm{alarm="CORRUPT",cluster="main"} 0`,
			`etcd_sync_seconds{cluster="main"} 0.4`, `etcd_peer_round_trip_seconds{cluster="main"} 0.002`, `etcd_slow_disk{cluster="main"} 1`, `etcd_leader_changes_total{cluster="main"} 1`,
			`controller_step_failures_total{cluster="main"} 1`, `controller_waits_total{cluster="main"} 1`,
			`controller_current_step_seconds{cluster="main",rule="catch-up",step="wait"} 7`,
			`backup_age_seconds{cluster="main"} 60`, `backup_change_log_lag_seconds{cluster="main"} 3`, `backup_store_up{cluster="main"} 1`,
			`backup_failures_total{cluster="main",operation="snapshot"} 1`, `backup_operations_total{cluster="main",operation="snapshot"} 2`,
			`backup_copy_lag_seconds{cluster="main",copy="gs://b"} 9`, `backup_copy_backlog{cluster="main",copy="gs://b"} 4`, `backup_copy_failing{cluster="main",copy="gs://b"} 1`,
			`certificate_expiry_timestamp_seconds{cluster="main"} 5000`)
		for _, s := range allSeries() {
			if !strings.Contains(page, "# TYPE "+s.Name+" "+s.Type+"\n") {
				t.Errorf("the reference lists %s, which is not served", s.Name)
			}
		}
	})
}

func TestCountersStartAtZero(t *testing.T) {
	r := New("1.2.3")
	r.Cluster("main", func() model.Status { return model.Status{} })
	page := scrape(t, r)
	for _, s := range allSeries() {
		_, rest, _ := strings.Cut(page, "\n"+s.Name+`{cluster="main"`)
		if line, _, _ := strings.Cut(rest, "\n"); s.Type == counter && !strings.HasSuffix(line, "} 0") {
			t.Errorf("%s does not start at zero", s.Name)
		}
	}
	if !strings.Contains(page, "\ngo_goroutines ") {
		t.Error("no Go series")
	}
}

func TestLabelsAreBounded(t *testing.T) {
	r := New("1.2.3")
	c := r.Cluster("main", func() model.Status { return model.Status{} })
	for i := range 1000 {
		c.CloudCall(fmt.Sprint("op\xff", i), model.CallOK)
	}
	if n := strings.Count(scrape(t, r), "\n"+cloudCalls+"{"); n != maxLabelValues+1 {
		t.Errorf("%d series", n)
	}
}

func TestPromtoolFindsNothing(t *testing.T) {
	cmd := exec.Command(need.Program(t, "promtool"), "check", "metrics")
	cmd.Stdin = strings.NewReader(scrape(t, busyRegistry()))
	if out, err := cmd.CombinedOutput(); err != nil || len(out) > 0 {
		t.Errorf("promtool: %v\n%s", err, out)
	}
}

func TestMetricReferenceIsCurrent(t *testing.T) {
	var b strings.Builder
	b.WriteString("# Metrics\n\n<!-- Generated: go test ./internal/metrics -update -->\n\n" +
		"The daemon serves these at `/metrics` on `--etcd-manager-metrics-port`, beside the usual `go_*` and `process_*` series. A scrape reads\n" +
		"memory only. Counters start at zero, and no label holds a member's or a volume's name. Each manager reports its own view, so\n" +
		"aggregate by `cluster`. etcd serves its own series at `--listen-metrics-urls`.\n\n" +
		"| Name | Type | Labels | Meaning |\n|---|---|---|---|\n")
	for _, s := range allSeries() {
		fmt.Fprintf(&b, "| `%s` | %s | %s | %s |\n", s.Name, s.Type, strings.Join(s.Labels, ", "), s.Help)
	}
	golden.Check(t, "../../docs/reference/metrics.md", b.String())
}

func TestAPanicInOneStatusSparesTheScrape(t *testing.T) {
	r := busyRegistry()
	r.Cluster("events", func() model.Status { panic("a bug") })
	wantLines(t, scrape(t, r), `etcd_voters{cluster="main"} 2`)
}
