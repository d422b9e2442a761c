//go:build linux

package clouds

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/machines"
	"etcd-manager/test/rig"
)

// One story on one cluster holds what every cloud must show, since forming takes the most time.
func TestAClustersLife(t *testing.T) {
	onEveryCloud(t, 1, func(t *testing.T, w *machines.Cloud) {
		w.IPv6 = w.Adapter.Provider() == "aws"
		formAndReplaceEach(t, w)
		ever := slices.Clone(w.Nodes)
		expectSoundSetUp(w, w.Nodes[0])

		// A second cluster would show nothing more.
		for _, n := range w.Nodes {
			n.Daemon(w.Events).Stop()
		}
		mainOnly(w)
		writer := rig.WriteEvery(t, w.Main.Client(), storyPace)
		remade := swapVolume(w, w.Nodes[0], w.NewDisk(machines.DiskSize))
		awaitLogged(w, w.Nodes[0], fmt.Sprint(remade.Member(), " joins as a learner"), 1)
		writer.Advance()
		untagAndThenDelete(w, w.Nodes[1])
		writer.Advance()
		restartWithTheAPIDown(w)
		writer.Verify()
		expectNoSecrets(w, append(ever, w.Nodes...))
	})
}

func doctor(w *machines.Cloud, n *machines.Node) string {
	// Its exit code also tells of the test's small disks, so callers read the lines.
	out, _ := n.Try(w.T.Context(), n.Environ(), append([]string{w.Binary, "doctor"}, n.Args(w.Main)...)...)
	return out
}

// resultsOf lists the results of one of doctor's checks.
func resultsOf(report, check string) (results []string) {
	for line := range strings.Lines(report) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[1] == check {
			results = append(results, fields[0])
		}
	}
	return results
}

// expectSoundSetUp has doctor pass the node, and then fail credentials that lack permission.
func expectSoundSetUp(w *machines.Cloud, n *machines.Node) {
	faults := w.Sim.Faults()
	defer w.Sim.SetFaults(faults)
	w.Sim.SetFaults(fakecloud.Faults{})
	report := doctor(w, n)
	for _, check := range []string{"provider", "volumes", "attach", "address"} {
		if results := resultsOf(report, check); len(results) == 0 || slices.Contains(results, "FAIL") {
			w.T.Errorf("the check %s gave %v:\n%s", check, results, report)
		}
	}
	w.Sim.SetFaults(fakecloud.Faults{Outage: http.StatusForbidden})
	if report = doctor(w, n); !slices.Equal(resultsOf(report, "provider"), []string{"FAIL"}) {
		w.T.Errorf("with no permission, doctor says:\n%s", report)
	}
}

// untagAndThenDelete takes a machine away while a spare is ready. Its member must keep
// its place while the volume only lacks its tags, and lose it once that is deleted.
func untagAndThenDelete(w *machines.Cloud, n *machines.Node) {
	before, v := w.Main.Await(rig.Healthy()), w.VolumeOf(n, w.Main)
	w.Sim.SetTags(v.ID, nil)
	w.Delete(n)
	fresh := w.AddSlot("cp-4", 4)[0]
	spare := w.AddServer("cp-4")
	spare.Start()
	spare.Await(w.Main, rig.That("the spare is ready", func(s model.Status) bool { return rig.Member(s, fresh.Member()).Role == model.RoleSpare }))
	holds(w.T, 5*time.Second, "the members stay", func() error {
		if now := rig.IDs(w.Nodes[0].Await(w.Main)); now[v.Member()] != rig.IDs(before)[v.Member()] || now[fresh.Member()] != 0 {
			return fmt.Errorf("they are %v", now)
		}
		return nil
	})
	w.Sim.DeleteVolume(v.ID)
	if after := w.Main.Await(onEveryNode(w.Nodes), rig.Voters(3), rig.Healthy()); after.ClusterID != before.ClusterID || maps.Equal(rig.IDs(after), rig.IDs(before)) {
		w.T.Fatalf("cluster %s with %v became %s with %v", before.ClusterID, rig.IDs(before), after.ClusterID, rig.IDs(after))
	}
}

func restartWithTheAPIDown(w *machines.Cloud) {
	before := w.Main.Await(rig.Healthy())
	for _, n := range w.Nodes {
		n.PowerOff()
	}
	w.Sim.SetFaults(fakecloud.Faults{Outage: http.StatusServiceUnavailable})
	w.Start()
	expectSame(w.T, before, w.Main.Await(onEveryNode(w.Nodes), rig.Voters(3)))
}

// expectNoSecrets looks for the keys of the daemons' environment in their logs.
func expectNoSecrets(w *machines.Cloud, nodes []*machines.Node) {
	for _, variable := range w.Env {
		name, value, _ := strings.Cut(variable, "=")
		if value == "" || !slices.ContainsFunc([]string{"SECRET", "TOKEN", "PASSWORD"}, func(word string) bool { return strings.Contains(name, word) }) {
			continue
		}
		for _, n := range nodes {
			if strings.Contains(n.Daemon(w.Main).Log(), value) {
				w.T.Errorf("the log of %s holds %s", n.Name, name)
			}
		}
	}
}
