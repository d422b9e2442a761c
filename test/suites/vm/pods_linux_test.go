package vm

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/awssim"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/vm"
)

func TestPodsUnderAKubelet(t *testing.T) {
	k := newKubelet(t)
	defer func() { // Before the clean-ups, which end the guest.
		if t.Failed() {
			t.Log(k.Try(t.Context(), "tail -n 40 /var/log/pods/*/*/*.log"))
		}
	}()
	t.Log("kOps' manifest for Scaleway, as two pods.")
	runKops(k, "scaleway", fakecloud.NewSeat("scw-minimal.k8s.local", "main", 1, "control-plane-fr-par-1"), "main", "events")
	t.Log("kOps' manifest for AWS.")
	runKops(k, "aws", fakecloud.NewSeat("minimal-aws.example.com", "main", 1, "control-plane"), "main")
	t.Log("Our pod for each cluster.")
	runOurPair(k)
	t.Log("Our pod for a config file.")
	runOurPod(k)
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	need.NoError(t, err)
	return string(data)
}

// kopsManifest changes only what cannot work here: the store, the image's name, the cloud's
// keys and URLs, and the images of etcd, which this containerd cannot mount as volumes.
func kopsManifest(t *testing.T, cloud *vm.Cloud, role string) string {
	t.Helper()
	manifest := read(t, need.Shared(t, "kops-manifests/"+cloud.Provider()+".yaml"))
	env := "    env:\n"
	for _, variable := range append([]string{"ETCD_MANAGER_MEMBER_COUNT=1"}, cloud.Variables...) {
		name, value, _ := strings.Cut(variable, "=")
		env += fmt.Sprintf("    - {name: %s, value: %q}\n", name, value)
	}
	for _, change := range [][2]string{
		{`memfs://`, "/var/backups/"},
		{`image: \S+`, "image: etcd-manager:latest\n    imagePullPolicy: Never"},
		{`    - name: SCW_\w+\n`, ""},
		{`    env:\n`, env},
		{`us-test-1`, awssim.Region},
		{`- image:\n.*\n.*\n`, "- emptyDir: {}\n"},
	} {
		manifest = regexp.MustCompile(change[0]).ReplaceAllLiteralString(manifest, change[1])
	}
	if role == "main" {
		return manifest
	}
	return strings.NewReplacer("main", role, "name=etcd", "name=etcd-"+role,
		"      path: /var/log/etcd.log", "      path: /var/log/etcd-"+role+".log", ":4001", ":4002", ":2380", ":2381", "3996", "3997", "3994", "3995").Replace(manifest)
}

func runKops(k kubelet, provider string, s fakecloud.Seat, roles ...string) {
	t, cloud := k.t, k.Join(provider, s)
	for _, s.Role = range roles {
		cloud.AddVolume(s)
		k.copyPKI("/etc/kubernetes/pki/etcd-manager-" + s.Role)
		k.Write(manifests+s.Role+".yaml", kopsManifest(t, cloud, s.Role))
	}
	for _, role := range roles {
		k.AwaitStatus(stateDir, fakecloud.ClusterName(role), rig.Voters(1), rig.Healthy())
		k.awaitContainer("etcd-manager-"+role, container{Ready: true})
	}
	for _, role := range roles {
		contains(t, k.exec("etcd-manager-"+role, "etcd-manager status"), fakecloud.ClusterName(role)+" is HEALTHY")
		// The pods share a state directory, and a command means the cluster of its own.
		k.exec("etcd-manager-"+role, "etcd-manager pause")
		k.AwaitStatus(stateDir, fakecloud.ClusterName(role), rig.That("it is paused", func(s model.Status) bool { return s.Paused }))
		k.exec("etcd-manager-"+role, "etcd-manager resume")
		k.AwaitStatus(stateDir, fakecloud.ClusterName(role), rig.Healthy())
	}

	writes := k.newLedger(4001)
	writes.during(func() { k.signal("KILL", 3996) })
	k.awaitContainer("etcd-manager-main", container{Ready: true, RestartCount: 1})
	writes.check()
	contains(t, k.Run("cat /var/log/etcd.log"), "Started etcd")
	k.clear()
}

func ourManifest(t *testing.T, name string) string {
	return read(t, filepath.Join(rig.Root(), "deploy/pods", name+".yaml"))
}

func runOurPair(k kubelet) {
	cloud, roles := k.Join("scaleway", seat("main")), []string{"main", "events"}
	k.copyPKI(pkiDir)
	k.Write("/etc/etcd-manager/env", strings.Join(cloud.Variables, "\n"))
	for _, role := range roles {
		cloud.Add(fakecloud.Volume{Name: "etcd-1-" + role, Tags: []string{"cluster=prod", "etcd=" + role}})
		k.Write(manifests+role+".yaml", strings.NewReplacer("scw://", "/var/backups/", "member-count=3", "member-count=1").Replace(ourManifest(k.t, role)))
	}
	for _, role := range roles {
		k.awaitContainer("etcd-manager-"+role, container{Ready: true})
		k.AwaitStatus(stateDir, role, rig.Voters(1), rig.Healthy())
	}
	contains(k.t, k.exec("etcd-manager-events", "etcd-manager status"), "events is HEALTHY")
	k.clear()
}

// runOurPod has its data and store at paths that the pod does not mount.
func runOurPod(k kubelet) {
	const name = "etcd-manager"
	s := settings{"address": k.Address, "data-dir": "/var/lib/etcd/main", "backup-store": "/var/backups/plain"}
	k.configure(s)
	k.Write(manifests+name+".yaml", ourManifest(k.t, name))
	k.awaitContainer(name, container{Ready: true})
	generation, writes := k.serving(rig.Healthy()).Generation, k.newLedger(4001)
	contains(k.t, k.exec(name, "etcd-manager status"), "etcd is HEALTHY")
	writes.write()

	k.t.Log("The probes find a stuck daemon, and the container that is made anew has the data.")
	k.signal("STOP", 8000)
	k.awaitContainer(name, container{Ready: false})
	k.awaitContainer(name, container{Ready: true, RestartCount: 1})
	writes.check()
	if now := k.serving().Generation; now != generation {
		k.t.Errorf("the generation is %s, and was %s", now, generation)
	}
}
