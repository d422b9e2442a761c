package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"sigs.k8s.io/yaml"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
	"etcd-manager/volumes/providers"
)

// loadDaemon reads a daemon's arguments. An empty file stands in for the operator's keys.
func loadDaemon(t *testing.T, args ...string) config.Daemon {
	t.Helper()
	s3server.Setenv(t, "http://127.0.0.1:1")
	set := pflag.NewFlagSet("run", pflag.ContinueOnError)
	flags := config.Bind(set)
	need.NoError(t, set.Parse(append(slices.Clip(args), "--env-file="+os.DevNull)))
	d, err := flags.Load()
	need.NoError(t, err)
	for _, c := range d.Clusters {
		_, err := stores.Open(c.BackupStore, d.Env)
		need.NoError(t, err)
	}
	return d
}

func TestExamplesLoad(t *testing.T) {
	for name, provider := range map[string]providers.Name{"scaleway": "scaleway", "exoscale": "exoscale", "plain": ""} {
		t.Run(name, func(t *testing.T) {
			d := loadDaemon(t, "--config="+filepath.Join(rig.Root(), "deploy/examples/"+name+".yaml"))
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
			data, err := os.ReadFile(filepath.Join(rig.Root(), "deploy/pods", name+".yaml"))
			need.NoError(t, err)
			var p pod
			need.NoError(t, yaml.Unmarshal(data, &p))
			c := p.Spec.Containers[0]
			if i := slices.Index(c.Command, "--config="+config.DefaultFile); i >= 0 {
				c.Command[i] = "--config=" + filepath.Join(rig.Root(), "deploy/examples/scaleway.yaml")
			}
			d := loadDaemon(t, c.Command[1:]...)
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
