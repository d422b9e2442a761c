package vm

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/vm"
)

const (
	cutsOfEachKind = 5
	// Only a snapshot is written in pieces of this size.
	largeWrite = 256 << 10
)

// outages cuts the power of a cluster of one, which has no peer to make up for a loss.
// Its store is a directory on a second disk, and so loses power too.
type outages struct {
	*node
	data, store *vm.Disk
	writes      *ledger
	random      *rand.Rand
	count       int
}

func TestPowerCutsLoseNoAcknowledgedWrite(t *testing.T) {
	n := newNode(t)
	seed := uint64(time.Now().Unix())
	if given := os.Getenv("VM_SEED"); given != "" {
		var err error
		seed, err = strconv.ParseUint(given, 10, 64)
		need.NoError(t, err)
	}
	t.Logf("VM_SEED=%d", seed)
	deb, cloud := currentPackage(t), n.Join("scaleway", seat("main"))
	volume := cloud.AddVolume(seat("main"))
	store := vm.NewDisk(1 << 30)
	n.Plug(store, vm.Virtio("store"))
	n.Boot()
	n.Write("/etc/fstab", "/dev/vda /var/backups ext4 defaults 0 0\n")
	n.Run("mkfs.ext4 -q -E lazy_itable_init=0 /dev/vda; mount /var/backups")
	n.install(deb)
	n.copyPKI(pkiDir)
	n.configure(onVolume(cloud, volume), cloud.Variables...)
	n.Run("systemctl enable etcd-manager; sync")

	// The cuts prove nothing unless they lose what the guest has written and not flushed.
	n.Run("cd /var/backups; head -c 4096 /dev/zero >probe; sync probe; yes | dd of=probe bs=4096 count=1 iflag=fullblock oflag=direct conv=notrunc")
	n.PowerOff()
	o := &outages{node: n, data: volume.Disk, store: store, writes: n.newLedger(4001), random: rand.New(rand.NewPCG(seed, 0))}
	o.whileFormatting()
	n.Run("cmp -n 4096 /var/backups/probe /dev/zero")

	o.addBulk()
	requests := o.measureRestore()
	for i := range cutsOfEachKind {
		o.whileWriting()
		o.whileBackingUp()
		o.whileRestoring(requests*i/cutsOfEachKind, requests*(i+1)/cutsOfEachKind)
	}
	o.serving(rig.Healthy())
	n.Run(fmt.Sprintf("systemctl stop etcd-manager; device=$(findmnt -no SOURCE %[1]s); umount %[1]s; e2fsck -fn $device", volume.Dir))
	t.Logf("%d power cuts lost none of %d acknowledged writes", o.count, len(o.writes.keys))
}

// after is true once so many requests have passed, counted from the first that begins.
func after(count int, begins func(vm.Request) bool) func(vm.Request) bool {
	begun := false
	return func(r vm.Request) bool {
		if begun = begun || begins(r); begun {
			count--
		}
		return count < 0
	}
}

func anyRequest(vm.Request) bool { return true }

func isLarge(r vm.Request) bool { return len(r.Data) >= largeWrite }

// isSuperblock knows mkfs' last write by ext4's magic number.
func isSuperblock(r vm.Request) bool {
	at := 1080 - r.Offset
	return at >= 0 && at+2 <= int64(len(r.Data)) && string(r.Data[at:at+2]) == "\x53\xef"
}

func (o *outages) wait(cut <-chan struct{}) {
	o.t.Helper()
	select {
	case <-cut:
	case <-time.After(vm.Patience):
		o.t.Fatal("the moment of the power cut did not come")
	}
}

// powerOff loses all that was not flushed, or every other time a random half of it.
func (o *outages) powerOff(during string) {
	o.count++
	lost := o.PowerOffKeeping(func() bool { return o.count%2 == 0 && o.random.IntN(2) == 0 })
	o.t.Logf("cut %d, during %s, lost %d blocks from the disks' caches", o.count, during, lost)
}

// comeBack boots, and wants the same cluster with every write.
func (o *outages) comeBack(before model.Status) {
	o.t.Helper()
	o.Boot()
	if now := o.serving().Generation; now != before.Generation {
		o.t.Fatalf("the generation is %s, and was %s", now, before.Generation)
	}
	o.writes.check()
}

// whileFormatting cuts one disk's formatting off again and again: first at the mark,
// then inside mkfs, and last between its superblock and the mark's removal.
func (o *outages) whileFormatting() {
	for i := range cutsOfEachKind {
		early := after(o.random.IntN(3+20*i), anyRequest)
		now := func(r vm.Request) bool { return early(r) || isSuperblock(r) }
		if i == cutsOfEachKind-1 {
			now = after(1+o.random.IntN(3), isSuperblock)
		}
		o.PowerOn()
		o.wait(o.CutAt(o.data, now))
		o.powerOff("formatting")
	}
	o.Boot()
	o.serving()
}

// addBulk makes a snapshot large enough to be told from other writes.
func (o *outages) addBulk() {
	client, noise := o.client(o.writes.port), rand.NewChaCha8([32]byte{})
	defer client.Close()
	for i := range 16 {
		value := make([]byte, 128<<10)
		_, err := noise.Read(value)
		need.NoError(o.t, err)
		rig.Put(o.t, client, fmt.Sprint("/bulk/", i), string(value))
	}
}

func (o *outages) whileWriting() {
	before := o.serving()
	o.writes.during(func() { o.wait(o.CutAt(o.data, after(o.random.IntN(200), anyRequest))) })
	o.powerOff("writes")
	o.comeBack(before)
}

func (o *outages) whileBackingUp() {
	before := o.serving()
	o.writes.during(func() {
		cut := o.CutAt(o.store, after(o.random.IntN(10), isLarge))
		if _, err := o.Try(o.t.Context(), "etcd-manager backup"); !errors.Is(err, context.Canceled) {
			need.NoError(o.t, err)
		}
		o.wait(cut)
	})
	o.powerOff("a backup")
	o.comeBack(before)
	o.Run("etcd-manager verify-backup latest")
}

// askForRestore first has the store take every write, so that the restore may lose none.
func (o *outages) askForRestore() (restored rig.Condition) {
	before := o.serving().Generation
	o.writes.write()
	o.Run("etcd-manager backup --wait; etcd-manager restore-backup latest --yes")
	return rig.That("a new generation serves", func(s model.Status) bool { return s.Generation != before })
}

// measureRestore counts the requests that a restore makes of the data disk.
func (o *outages) measureRestore() int {
	var requests atomic.Int64
	restored := o.askForRestore()
	o.data.Intercept(func(vm.Request) bool { requests.Add(1); return false })
	o.serving(restored)
	o.data.Intercept(nil)
	o.writes.check()
	return int(requests.Load())
}

// whileRestoring cuts the power between two requests of a restore, which must then be finished once.
func (o *outages) whileRestoring(from, to int) {
	records := strings.Count(o.Run("ls /var/backups/scaleway/control/etcd-manager/generations"), "\n")
	restored, request := o.askForRestore(), from+o.random.IntN(to-from)
	cut := o.CutAt(o.data, after(request, anyRequest))
	o.Await("the power cut", func(ctx context.Context) error {
		select {
		case <-cut:
			return nil
		default:
		}
		// This restore made fewer requests than the one that was measured.
		if s, err := o.Status(ctx, stateDir, "etcd"); err == nil && restored(s) == nil && rig.Voters(1)(s) == nil {
			o.t.Log("the restore has just ended")
			return nil
		}
		return errors.New("the restore goes on")
	})
	o.powerOff(fmt.Sprintf("a restore, at its request %d", request))
	o.Boot()
	o.serving(restored)
	o.Run("etcd-manager backup --wait") // Requests are served in order, so the restore is over.
	o.writes.check()
	if now := strings.Count(o.Run("ls /var/backups/scaleway/control/etcd-manager/generations"), "\n"); now != records+1 {
		o.t.Fatalf("one restore founded %d generations", now-records)
	}
}
