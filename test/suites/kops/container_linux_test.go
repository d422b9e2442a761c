package kops

import (
	"fmt"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/scalewaysim"
	"etcd-manager/test/loopdev"
	"etcd-manager/test/need"
	"etcd-manager/test/pod"
	"etcd-manager/test/rig"
)

// As in a stock kOps cluster, the server is on no Private Network.
func TestPodFormatsMountsAndServes(t *testing.T) {
	onHost(t, func(h *host) {
		const kubernetes, address = "example.k8s.local", "192.0.2.5"
		need.Program(t, "mkfs.ext4")
		need.Program(t, "pivot_root")
		h.addAddresses(address)
		need.NoError(t, os.Mkdir("/mnt/disks", 0o755))
		device, devices, store := loopdev.New(t, 512<<20), t.TempDir(), t.TempDir()
		write(t, filepath.Join(store, "control", "etcd-cluster-spec"), `{"memberCount": 1, "etcdVersion": "3.6.18"}`)

		sim := scalewaysim.New(1)
		api := httptest.NewServer(sim)
		t.Cleanup(func() { sim.Close(); api.Close() })
		server := sim.AddMachine(fakecloud.Machine{Name: "cp", Public: netip.MustParseAddr(address)})
		seat := fakecloud.NewSeat(kubernetes, "main", 1, "cp")
		volume := sim.AddVolume(sim.Kops(seat).Volume)
		sim.OnAttach(func(_, volume string) {
			if err := fakecloud.Link(scalewaysim.DevicePath(devices, volume), device.Path); err != nil {
				t.Error(err)
			}
		})

		p := pod.Pod{Root: t.TempDir(), Host: "/proc/1", Binary: h.binary, PKI: pkiDir, Releases: "/opt", Log: filepath.Join(t.TempDir(), "etcd.log")}
		args := append(pod.Args(sim, seat, "file:///rootfs"+store),
			"--metadata-url="+fakecloud.MetadataURL(api.URL, server), "--device-dir="+devices)
		client := rig.Dial(t, rig.ClientTLS(t, pkiDir), []string{"https://127.0.0.1:4001"})
		env := append(rig.Env(scalewaysim.Env(api.URL)...), "ETCD_MANAGER_USE_PUBLIC_IP=true")
		dir := "/mnt/disks/scw-" + volume
		for run := range 2 { // The second is a restarted pod.
			runner := rig.Start(t, filepath.Join(h.logs, "pod.log"), env, p.Command(args...)...)
			awaitStatus(t, stateDir, "etcd", rig.Voters(1), rig.Healthy(), rig.Runs(sampleVersion))
			for _, folder := range []string{"bin", "sbin", "usr"} {
				if exists(fmt.Sprintf("/proc/%d/root/%s", runner.PID(), folder)) {
					t.Fatalf("the image has /%s", folder)
				}
			}
			rig.Put(t, client, fmt.Sprintf("/run/%d", run), "")
			if keys := rig.Read(t, client, "/run/"); len(keys) != run+1 {
				t.Errorf("after run %d there are the keys %v", run, keys)
			}
			runner.Stop()
			if got := strings.Fields(loopdev.Run(t, "findmnt", "-no", "SOURCE,FSTYPE", dir)); len(got) != 2 || got[0] != device.Path || got[1] != "ext4" {
				t.Errorf("the host has mounted %v", got)
			}
			if log := read(t, p.Log); log != runner.Log() || strings.Count(log, `"Stopped etcd"`) != run+1 {
				t.Errorf("the log file differs from the standard output, or shows no clean stop")
			}
		}
		if state, err := decodeState(dir + "/state"); err != nil || len(state.Nodes) != 1 || string(state.Nodes[0].Name) != "vol-"+volume {
			t.Errorf("the state on the host is %+v, %v", state, err)
		}
		if entry := address + "\tvol-" + volume + ".internal." + kubernetes + "\n"; !strings.Contains(read(t, "/etc/hosts"), entry) {
			t.Errorf("the hosts file lacks %q", entry)
		}
	})
}
