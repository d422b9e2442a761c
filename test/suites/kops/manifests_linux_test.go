package kops

import (
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakeclouds"
	"etcd-manager/test/loopdev"
	"etcd-manager/test/need"
	"etcd-manager/test/pod"
	"etcd-manager/test/rig"
)

// container is the daemon's part of a manifest.
type container struct {
	Command, Args []string
	Env           []struct{ Name, Value string }
}

func readContainer(t *testing.T, path string) container {
	var manifest struct {
		Spec struct{ Containers []container }
	}
	need.NoError(t, yaml.Unmarshal([]byte(read(t, path)), &manifest))
	return manifest.Spec.Containers[0]
}

func (c container) flag(name string) string {
	for _, arg := range c.Args {
		if value, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			return value
		}
	}
	return ""
}

// seat is the member that kOps would make for the manifest.
func (c container) seat() fakecloud.Seat {
	_, group, _ := strings.Cut(c.flag("volume-name-tag"), "instance-group=")
	return fakecloud.NewSeat(strings.TrimPrefix(c.flag("dns-suffix"), ".internal."), filepath.Base(c.flag("backup-store")), 1, group)
}

// Only the store is replaced. The endpoints are set by variables, as under kOps they must be.
func TestEachOfKopsManifestsStartsAsItIs(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join(need.Shared(t, "kops-manifests"), "*.yaml"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("found %v: %v", paths, err)
	}
	onHost(t, func(h *host) {
		need.Program(t, "mkfs.ext4")
		need.Program(t, "pivot_root")
		h.addAddresses("10.1.0.5")
		loopdev.Run(t, "ip", "address", "add", "fd00::5/128", "dev", "lo", "nodad")
		for _, path := range paths {
			t.Run(filepath.Base(path), func(t *testing.T) { runManifest(t, h, path) })
		}
	})
}

func runManifest(t *testing.T, h *host, path string) {
	c := readContainer(t, path)
	seat, cloud := c.seat(), fakeclouds.All()[c.flag("volume-provider")](t, 1)
	sim, layout, api := cloud.Fake(), cloud.Kops(seat), httptest.NewServer(cloud)
	t.Cleanup(func() { sim.Close(); api.Close() })

	machine := fakecloud.Machine{Name: "cp", Private: netip.MustParseAddr("10.1.0.5"), Tags: layout.MachineTags}
	address := machine.Private
	if strings.Contains(path, "ipv6") {
		machine.IPv6 = netip.MustParseAddr("fd00::5")
		address = machine.IPv6
	}
	server := sim.AddMachine(machine)
	layout.Volume.ID = sim.AddVolume(layout.Volume)
	device, devices, store := loopdev.New(t, 512<<20), t.TempDir(), specStore(t, 1, sampleVersion)
	sim.OnAttach(func(_, volume string) {
		if err := fakecloud.Link(cloud.DevicePath(devices, volume), device.Path); err != nil {
			t.Error(err)
		}
	})

	p := pod.Pod{Root: t.TempDir(), Host: "/proc/1", Binary: h.binary, PKI: pkiDir, Releases: "/opt", Log: filepath.Join(t.TempDir(), "etcd.log")}
	args := slices.Concat(c.Command, c.Args)
	args[slices.Index(args, "--backup-store="+c.flag("backup-store"))] = "--backup-store=file://" + store
	env := rig.Env()
	for _, v := range c.Env {
		env = append(env, v.Name+"="+v.Value)
	}
	// The manifests' keys and regions are made up.
	env = append(append(env, cloud.Env(api.URL)...),
		"ETCD_MANAGER_CLOUD_API_URL="+api.URL, "ETCD_MANAGER_METADATA_URL="+fakecloud.MetadataURL(api.URL, server), "ETCD_MANAGER_DEVICE_DIR="+devices)
	runner := rig.Start(t, filepath.Join(h.logs, filepath.Base(path)+".log"), env, p.Run(args...)...)
	status := awaitStatus(t, stateDir, c.flag("cluster-name"), rig.Voters(1), rig.Healthy())
	runner.Stop()

	member, mount := cloud.Names(layout.Volume)
	if got := status.Members[0]; string(got.Name) != member || got.Address != address {
		t.Errorf("the member is %s at %s, not %s at %s", got.Name, got.Address, member, address)
	}
	if !exists("/mnt/" + mount + "/state") {
		t.Errorf("the host has no member at /mnt/%s", mount)
	}
	// The next manifest is another machine's.
	loopdev.Run(t, "umount", "/mnt/"+mount)
	need.NoError(t, os.RemoveAll(stateDir))
}
