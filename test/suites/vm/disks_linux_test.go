package vm

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"etcd-manager/test/rig"
	"etcd-manager/test/vm"
)

// One guest joins each cloud in turn and keeps the disks, so each must be told from the others.
func TestEveryCloudsDiskUnderTheUnitsLimits(t *testing.T) {
	n := newNode(t)
	deb := currentPackage(t)
	n.Boot()
	n.install(deb)
	n.Run("test -d /etc/etcd-manager")
	n.copyPKI(pkiDir)

	type account struct {
		*vm.Cloud
		volume vm.Volume
		writes *ledger
	}
	run := func(a account, f func()) {
		t.Helper()
		s, state := onVolume(a.Cloud, a.volume), stateDir+"/"+a.Provider()
		s["state-dir"] = state
		n.configure(s, a.Variables...)
		n.Run("systemctl start etcd-manager")
		n.AwaitStatus(state, "etcd", rig.Voters(1))
		f()
		n.Run("systemctl stop etcd-manager")
	}
	var accounts []account
	for _, provider := range slices.Sorted(maps.Keys(vm.Buses())) {
		cloud := n.Join(provider, seat("main"))
		a := account{cloud, cloud.AddVolume(seat("main")), n.newLedger(4001)}
		accounts = append(accounts, a)
		run(a, a.writes.write)
		// The mount outlasts the unit, and the host sees it.
		links := n.Run("udevadm info --query=symlink $(findmnt -no SOURCE " + a.volume.Dir + ")")
		t.Logf("%s: formatted and mounted %s", provider, links)
		if provider != "aws" && provider != "gce" { // The one's link has the model's name, and the other's needs Google's rules.
			contains(t, links, a.DevicePath("disk", a.volume.Volume.ID))
		}
	}

	n.Run("sync -f /etc")
	n.PowerOff()
	const grown = 2 << 30
	for _, a := range accounts {
		a.volume.Grow(grown)
	}
	n.Boot()
	for _, a := range accounts {
		if a.Provider() == "exoscale" { // This one is grown while it is mounted.
			link := a.DevicePath("/dev/disk", a.volume.Volume.ID)
			n.Run(fmt.Sprintf("udevadm wait %[1]s; mount %[1]s %s", link, a.volume.Dir))
		}
		run(a, a.writes.check)
		size, err := strconv.ParseInt(n.Run("findmnt -nbo SIZE "+a.volume.Dir), 10, 64)
		if err != nil || size < grown*9/10 {
			t.Errorf("%s: the filesystem has %d bytes: %v", a.Provider(), size, err)
		}
		t.Logf("%s: found, checked and grown after a power cut", a.Provider())
	}
	for line := range strings.Lines(n.Console()) {
		if strings.Contains(line, "etcd-manager[") && strings.Contains(strings.ToLower(line), "not permitted") {
			t.Errorf("the unit forbade something: %s", line)
		}
	}
}
