package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"etcd-manager/cmd/etcd-manager/internal/pool"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/exoscalesim"
)

// poolFixture is a nodepool of three members and a standby, seen from a laptop.
func poolFixture(t *testing.T) (*exoscalesim.Sim, func(answer string, args ...string) (int, string)) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	sim, dir := exoscalesim.New(t, exoscalesim.Options{}), t.TempDir()
	url := sim.Serve()
	for _, entry := range sim.Env(url) {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	sim.AddPool(exoscalesim.PoolSpec{InstanceSpec: exoscalesim.InstanceSpec{Name: "cp"}, Size: 4, Nodepool: true})
	file := fmt.Sprintf("volume-provider: exoscale\nmetadata-url: %s\ndevice-dir: %s\nclusters:\n", fakecloud.MetadataURL(url, "laptop"), dir)
	for n, name := range []string{"main", "events"} {
		file += fmt.Sprintf("- {cluster-name: %s, backup-store: %s/%[1]s, volume-tag: [etcd=%[1]s], grpc-port: 800%[3]d, "+
			"client-urls: 'https://__address__:400%[3]d', peer-urls: 'https://__address__:238%[3]d'}\n", name, dir, n)
		status := model.Status{Time: time.Now(), Verdict: model.Healthy}
		for slot, i := range sim.Instances()[:3] {
			v := sim.AddLabelled(fmt.Sprintf("etcd-%d-%s", slot+1, name), map[string]string{"etcd": name})
			sim.AttachIfFree(i.ID, v.ID)
			status.Members = append(status.Members, model.MemberStatus{
				Name: model.Name("vol-" + v.ID), Role: model.RoleVoter, Healthy: true, Location: model.Location{MachineID: i.ID},
			})
		}
		s, err := stores.Open(filepath.Join(dir, name), nil)
		check(err)
		check(controlfile.New(s).SetSpec(t.Context(), model.Spec{MemberCount: 3}))
		check(controlfile.New(s).SetStatus(t.Context(), status))
	}
	path := filepath.Join(dir, "config.yaml")
	check(os.WriteFile(path, []byte(file), 0o600))
	return sim, func(answer string, args ...string) (int, string) {
		var out strings.Builder
		code := execute(t.Context(), append([]string{"pool", "--config", path}, args...), strings.NewReader(answer), &out, &out)
		t.Logf("pool %s\n%s", strings.Join(args, " "), &out)
		return code, out.String()
	}
}

func TestPoolList(t *testing.T) {
	sim, run := poolFixture(t)
	code, out := run("", "list")
	for _, want := range []string{"sks-nodepool cp: size 4, running", "cp-2 running main etcd-2-main vol-" + sim.Volumes()[1].ID + " voter healthy", "cp-4 running - - - standby"} {
		if code != 0 || !strings.Contains(strings.Join(strings.Fields(out), " "), want) {
			t.Errorf("exit code %d, want 0 and %q", code, want)
		}
	}
	var l pool.Listing
	_, out = run("", "list", "--json")
	if err := json.Unmarshal([]byte(out), &l); err != nil || len(l.Pools) != 1 || len(l.Pools[0].Instances) != 4 || !l.Pools[0].Instances[0].Members[1].Healthy {
		t.Errorf("%+v, %v", l, err)
	}
}

func TestPoolChangesOnlyWhenConfirmed(t *testing.T) {
	sim, run := poolFixture(t)
	for _, c := range []struct {
		answer, args string
		code         int
		want         string
	}{
		{"y\n", "scale 5 --create-volumes --dry-run --yes", 0, "create volume etcd-4-main"},
		{"y\n", "scale 1 --dry-run", 0, "cp-4 is a standby"},
		{"y\n", "evict cp-1 --replace --dry-run", 0, "grow sks-nodepool cp to 5"},
		{"n\n", "scale 3", 1, "nothing was changed"},
		{"", "evict cp-4", 1, "--yes"},
		{"y\n", "scale 5", 1, "add --create-volumes"},
		{"y\n", "scale three", 2, "not a number"},
		{"y\n", "scale 0", 2, "out of range"},
		{"y\n", "evict", 2, "INSTANCE"},
		{"y\n", "scale 3 --volume-provider=scaleway", 2, "need --volume-provider=exoscale"},
	} {
		if code, out := run(c.answer, strings.Fields(c.args)...); code != c.code || !strings.Contains(out, c.want) {
			t.Errorf("%s: exit code %d, want %d and %q", c.args, code, c.code, c.want)
		}
	}
	for operation := range sim.Calls() {
		if !strings.HasPrefix(operation, "get-") && !strings.HasPrefix(operation, "list-") {
			t.Fatalf("%s was called", operation)
		}
	}
	if code, out := run("y\n", "scale", "3"); code != 0 || !strings.HasSuffix(out, "Done.\n") || len(sim.Instances()) != 3 || sim.Instances()[2].Name != "cp-3" {
		t.Errorf("exit code %d, leaving %+v", code, sim.Instances())
	}
	if code, out := run("", "scale", "3"); code != 0 || out != "Nothing to do.\n" {
		t.Errorf("a repeat gave exit code %d", code)
	}
}

func TestPoolNeedsNeitherZoneNorMetadataBesideAnEndpoint(t *testing.T) {
	_, run := poolFixture(t)
	t.Setenv("EXOSCALE_ZONE", "")
	if code, _ := run("", "list"); code != 0 {
		t.Errorf("exit code %d, though the endpoint says which zone it is", code)
	}
}

func TestPoolReadsTheGuidesConfig(t *testing.T) {
	poolFixture(t)
	guide, err := os.ReadFile("../../docs/guides/exoscale.md")
	if err != nil {
		t.Fatal(err)
	}
	_, text, _ := strings.Cut(string(guide), "```yaml\n")
	text, _, _ = strings.Cut(text, "```")
	dir := t.TempDir()
	path := filepath.Join(dir, "config.yaml")
	if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "sos://demo-etcd", dir)), 0o600); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	args := []string{"pool", "list", "--config", path, "--device-dir", dir, "--metadata-url", os.Getenv("EXOSCALE_API_ENDPOINT")}
	if code := execute(t.Context(), args, nil, &out, &out); code != 1 || !strings.Contains(out.String(), "(cluster=demo, etcd=events)") {
		t.Errorf("exit code %d, want 1 for a zone without the guide's volumes: %s", code, &out)
	}
}
