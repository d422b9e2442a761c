package ops

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"etcd-manager/internal/config"
	"etcd-manager/internal/store"
	"etcd-manager/test/need"
	"etcd-manager/test/s3server"
)

type alert struct {
	Alert, Expr string
	Annotations struct{ Runbook string }
}

func alerts(t *testing.T) (all []alert) {
	t.Helper()
	for _, group := range decode[struct{ Groups []struct{ Rules []alert } }](t, checkout("deploy/monitoring/alerts.yaml")).Groups {
		all = append(all, group.Rules...)
	}
	if len(all) == 0 {
		t.Fatal("there are no alerts")
	}
	return all
}

func TestEachAlertHasAUnitTestAndARunbookEntry(t *testing.T) {
	t.Parallel()
	file, manual := checkout("deploy/monitoring/alerts_test.yaml"), read(t, checkout("docs/monitoring.md"))
	type expectation struct {
		Alertname string
		Alerts    []struct{} `json:"exp_alerts"`
	}
	type test struct {
		Expectations []expectation `json:"alert_rule_test"`
	}
	fires, quiet := map[string]bool{}, map[string]bool{}
	for _, test := range decode[struct{ Tests []test }](t, file).Tests {
		for _, e := range test.Expectations {
			fires[e.Alertname] = fires[e.Alertname] || len(e.Alerts) > 0
			quiet[e.Alertname] = quiet[e.Alertname] || len(e.Alerts) == 0
		}
	}
	for _, a := range alerts(t) {
		if !fires[a.Alert] || !quiet[a.Alert] {
			t.Errorf("%s needs a test in which it fires, and one in which it does not", a.Alert)
		}
		if !strings.Contains(manual, "\n### "+a.Alert+"\n") || a.Annotations.Runbook != "docs/monitoring.md#"+strings.ToLower(a.Alert) {
			t.Errorf("%s needs an entry in docs/monitoring.md, and a link to it", a.Alert)
		}
	}
	run(t, nil, need.Program(t, "promtool"), "test", "rules", file)
}

// load reads a daemon's arguments. An empty file stands in for the operator's keys.
func load(t *testing.T, args ...string) config.Daemon {
	t.Helper()
	s3server.Setenv(t, "http://127.0.0.1:1")
	set := pflag.NewFlagSet("run", pflag.ContinueOnError)
	flags := config.Bind(set)
	need.NoError(t, set.Parse(append(slices.Clip(args), "--env-file="+write(t, filepath.Join(t.TempDir(), "env"), ""))))
	d, err := flags.Load()
	need.NoError(t, err)
	for _, c := range d.Clusters {
		_, err := store.Open(c.BackupStore)
		need.NoError(t, err)
	}
	return d
}

func TestExamplesLoad(t *testing.T) {
	for name, provider := range map[string]config.Provider{"scaleway": config.Scaleway, "exoscale": config.Exoscale, "plain": ""} {
		t.Run(name, func(t *testing.T) {
			d := load(t, "--config="+checkout("deploy/examples/"+name+".yaml"))
			if len(d.Clusters) != 2 || d.MetricsPort == 0 {
				t.Fatalf("%d clusters, and the metrics port %d", len(d.Clusters), d.MetricsPort)
			}
			for _, c := range d.Clusters {
				if c.Provider != provider || c.InitialSpec.MemberCount != 3 || c.Insecure || c.EtcdInsecure {
					t.Errorf("loaded %+v", c)
				}
			}
		})
	}
}

func TestPodsParseAndProbeTheirOwnPort(t *testing.T) {
	type probe struct{ HTTPGet struct{ Port int } }
	type container struct {
		Command                       []string
		LivenessProbe, ReadinessProbe probe
		VolumeMounts                  []struct{ MountPath string }
	}
	type pod struct {
		Spec struct{ Containers []container }
	}
	for _, name := range []string{"etcd-manager", "main", "events"} {
		t.Run(name, func(t *testing.T) {
			c := decode[pod](t, checkout("deploy/pods/"+name+".yaml")).Spec.Containers[0]
			if i := slices.Index(c.Command, "--config="+config.DefaultFile); i >= 0 {
				c.Command[i] = "--config=" + checkout("deploy/examples/scaleway.yaml")
			}
			d := load(t, c.Command[1:]...)
			if d.MetricsPort == 0 || c.LivenessProbe.HTTPGet.Port != d.MetricsPort || c.ReadinessProbe.HTTPGet.Port != d.MetricsPort {
				t.Errorf("the probes miss port %d: %+v", d.MetricsPort, c)
			}
			mounts := fmt.Sprint(c.VolumeMounts)
			if !d.Containerized || !strings.Contains(mounts, "{"+config.HostRoot+"}") || !strings.Contains(mounts, "{"+filepath.Dir(d.Clusters[0].PKIDir)+"}") {
				t.Errorf("the pod must be containerized, with the host's root and the CAs; it mounts %s", mounts)
			}
		})
	}
}
