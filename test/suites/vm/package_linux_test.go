package vm

import (
	"context"
	"fmt"
	"testing"

	"etcd-manager/test/rig"
	"etcd-manager/test/vm"
)

func releasedPackage(t *testing.T) string {
	t.Helper()
	binary, source := rig.Release(t), t.TempDir()
	vm.Host(t, nil, "sh", "-ec", `git -C "$1" archive "$2" deploy | tar -x -C "$3"`, "sh", rig.Root(), rig.ReleaseCommit, source)
	return buildPackage(t, source, binary, "1.0.0")
}

func TestThePackagesLifeUnderSystemd(t *testing.T) {
	n := newNode(t)
	released, current := releasedPackage(t), currentPackage(t)
	disk, writes := vm.NewDisk(1<<30), n.newLedger(4001)
	unit := func(property string) string { return n.Run("systemctl show etcd-manager --value -p " + property) }
	const device = "/dev/disk/by-id/virtio-data"
	n.Plug(disk, vm.Virtio("data"))
	n.Boot()
	n.Write("/etc/fstab", device+" /srv/etcd ext4 nofail,x-systemd.device-timeout=5 0 0\n")
	n.Run("udevadm wait " + device + "; mkfs.ext4 -q " + device + "; mkdir /srv/etcd; mount /srv/etcd")

	t.Log("The release is installed, and started.")
	n.install(released)
	n.copyPKI(pkiDir)
	n.configure(settings{"address": n.Address, "data-dir": "/srv/etcd/main", "backup-store": "/var/backups/etcd"})
	n.Run("systemctl enable --now etcd-manager")
	generation := n.serving().Generation
	writes.write()
	same := func() {
		t.Helper()
		if now := n.serving().Generation; now != generation {
			t.Fatalf("the generation is %s, and was %s", now, generation)
		}
		writes.check()
		writes.write()
	}

	t.Log("An upgrade restarts nothing, and a restart runs the new program.")
	pid := unit("MainPID")
	writes.during(func() { n.install(current) })
	if now := unit("MainPID"); now != pid {
		t.Errorf("the daemon was process %s, and is %s", pid, now)
	}
	n.Run("systemctl restart etcd-manager; test /usr/bin/etcd-manager -ef /proc/$(systemctl show etcd-manager --value -p MainPID)/exe")
	same()
	n.serving(rig.Healthy())
	contains(t, n.Run("etcd-manager status"), "etcd is HEALTHY")

	t.Log("The watchdog restarts a daemon that is stuck.")
	if restarts := unit("NRestarts"); restarts != "0" {
		t.Fatalf("a sound daemon was restarted %s times", restarts)
	}
	n.Run("kill -STOP " + unit("MainPID"))
	n.Await("the restart", func(context.Context) error {
		if restarts := unit("NRestarts"); restarts != "1" {
			return fmt.Errorf("there were %s", restarts)
		}
		return nil
	})
	contains(t, n.Console(), "etcd-manager.service: Failed with result 'watchdog'")
	same()

	t.Log("A mount that fails at boot is waited for.")
	n.Run("sync -f /etc")
	n.PowerOff()
	n.Unplug(disk)
	n.Boot()
	n.AwaitStatus(stateDir, "etcd", rig.Says("/srv/etcd"), rig.Says("mount"))
	if beneath := n.Run("ls -A /srv/etcd"); beneath != "" {
		t.Errorf("the daemon wrote %s beneath the mount point", beneath)
	}
	n.Plug(disk, vm.Virtio("data"))
	n.Run("udevadm wait " + device + "; systemctl start srv-etcd.mount")
	same()

	t.Log("A purge stops the daemon and etcd, and keeps the data for the next install.")
	n.Run("dpkg --purge etcd-manager; test ! -e /usr/bin/etcd-manager; test ! -L /etc/systemd/system/multi-user.target.wants/etcd-manager.service")
	if left := n.Run("ss -Hltn 'sport = 4001 or sport = 8000'"); left != "" {
		t.Errorf("something still listens: %s", left)
	}
	n.install(current)
	n.Run("systemctl start etcd-manager")
	same()
}
