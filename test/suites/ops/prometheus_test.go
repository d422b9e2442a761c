package ops

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// prometheus is a real one, with the shipped rules.
type prometheus struct {
	t   *testing.T
	url string
}

// startPrometheus scrapes each second, with every wait and range cut to seconds.
func startPrometheus(t *testing.T, targets ...string) prometheus {
	t.Helper()
	dir, address := t.TempDir(), fmt.Sprint("127.0.0.1:", need.Ports(t, 1))
	rules := read(t, checkout("deploy/monitoring/alerts.yaml"))
	rules = regexp.MustCompile(`for: \w+`).ReplaceAllString(rules, "for: 1s")
	rules = regexp.MustCompile(`\[\d+[mhd]\]`).ReplaceAllString(rules, "[30s]")
	write(t, filepath.Join(dir, "alerts.yaml"), rules)
	settings := write(t, filepath.Join(dir, "prometheus.yaml"), fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [alerts.yaml]
scrape_configs: [{job_name: etcd-manager, static_configs: [{targets: ["%s"]}]}]
`, strings.Join(targets, `", "`)))
	rig.Start(t, filepath.Join(rig.Logs(t), "prometheus.log"), rig.Env(), need.Program(t, "prometheus"),
		"--config.file="+settings, "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address="+address)
	return prometheus{t, "http://" + address}
}

// await waits until a query returns data, and returns its first value.
func (p prometheus) await(format string, args ...any) (value float64) {
	p.t.Helper()
	query := fmt.Sprintf(format, args...)
	need.Eventually(p.t, rig.Patience, query, func(ctx context.Context) error {
		body, err := get(ctx, p.url+"/api/v1/query?query="+url.QueryEscape(query))
		if err != nil {
			return err
		}
		var reply struct {
			Data struct {
				Result []struct{ Value [2]json.RawMessage }
			}
		}
		if err := json.Unmarshal([]byte(body), &reply); err != nil || len(reply.Data.Result) == 0 {
			return fmt.Errorf("no data in %s", body)
		}
		value, err = strconv.ParseFloat(strings.Trim(string(reply.Data.Result[0].Value[1]), `"`), 64)
		return err
	})
	return value
}

// fires waits for an alert, with more label matchers if any are given.
func (p prometheus) fires(alert string, labels ...string) {
	p.t.Helper()
	p.await(`ALERTS{alertname=%q, alertstate="firing", %s}`, alert, strings.Join(labels, ","))
}

// queries lists the dashboard's queries, and each selector that a rule reads.
func queries(t *testing.T, cluster string) (all []string) {
	t.Helper()
	type dashboard struct {
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	d := decode[dashboard](t, checkout("deploy/monitoring/dashboard.json"))
	fill := strings.NewReplacer("$job", "etcd-manager", "$cluster", cluster, "$__rate_interval", "1m").Replace
	for _, panel := range d.Panels {
		for _, target := range panel.Targets {
			all = append(all, fill(target.Expr))
		}
	}
	for _, v := range d.Templating.List {
		if v.Type == "query" {
			all = append(all, regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).ReplaceAllString(fill(v.Query), `count by ($2) ($1)`))
		}
	}
	if len(all) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	selector := regexp.MustCompile(`\b(etcd_manager_\w+|up)\b(\{[^}]*\})?`)
	for _, a := range alerts(t) {
		found := selector.FindAllString(a.Expr, -1)
		if len(found) == 0 {
			t.Errorf("%s reads no series of ours", a.Alert)
		}
		all = append(all, found...)
	}
	return all
}
