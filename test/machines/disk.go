//go:build linux

package machines

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"etcd-manager/test/need"
)

// DiskSize leaves room for etcd's preallocated logs, and for data set aside.
const DiskSize = 1 << 30

const loopControl = "/dev/loop-control"

// Disk is a sparse file with no name. Each machine that it is plugged into sees
// it through a loop device of its own.
type Disk struct {
	n    *Network
	file *os.File
}

// NewDisk makes a blank disk.
func (n *Network) NewDisk(size int64) *Disk {
	n.T.Helper()
	file, err := os.CreateTemp("", "etcd-manager-disk-")
	need.NoError(n.T, err)
	d := &Disk{n: n, file: file}
	n.disks = append(n.disks, d)
	need.NoError(n.T, errors.Join(os.Remove(file.Name()), file.Truncate(size)))
	return d
}

// Size is the disk's size in bytes.
func (d *Disk) Size() int64 {
	d.n.T.Helper()
	info, err := d.file.Stat()
	need.NoError(d.n.T, err)
	return info.Size()
}

// Untouched reports whether nothing was ever written to the disk.
func (d *Disk) Untouched() bool {
	_, err := d.file.Seek(0, unix.SEEK_DATA)
	return errors.Is(err, unix.ENXIO)
}

// NoisySize is the least that holds a member, since a noisy disk is not sparse.
const NoisySize = 320 << 20

// Scramble makes the disk NoisySize of random bytes. No running machine may have it.
func (d *Disk) Scramble() *Disk {
	d.n.T.Helper()
	_, err := io.CopyN(io.NewOffsetWriter(d.file, 0), rand.Reader, NoisySize)
	need.NoError(d.n.T, errors.Join(err, d.file.Truncate(NoisySize)))
	return d
}

// Clone copies the disk, which no running machine may have mounted.
func (d *Disk) Clone() *Disk {
	d.n.T.Helper()
	clone := d.n.NewDisk(d.Size())
	for end := int64(0); ; {
		start, err := d.file.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return clone
		}
		need.NoError(d.n.T, err)
		end, err = d.file.Seek(start, unix.SEEK_HOLE)
		need.NoError(d.n.T, err)
		_, err = io.Copy(io.NewOffsetWriter(clone.file, start), io.NewSectionReader(d.file, start, end-start))
		need.NoError(d.n.T, err)
	}
}

// openLoop makes a device that the kernel frees once it is closed and unmounted.
func (d *Disk) openLoop() (*os.File, error) {
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	for {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return nil, fmt.Errorf("finding a free loop device: %w", err)
		}
		loop, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", number), os.O_RDWR, 0)
		if errors.Is(err, unix.ENXIO) {
			continue // Someone took it, and is freeing it already.
		} else if err != nil {
			return nil, err
		}
		config := unix.LoopConfig{Fd: uint32(d.file.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
		if err = unix.IoctlLoopConfigure(int(loop.Fd()), &config); err == nil {
			return loop, nil
		}
		_ = loop.Close()
		if !errors.Is(err, unix.EBUSY) {
			return nil, fmt.Errorf("setting up %s: %w", loop.Name(), err)
		}
	}
}

// sever shrinks a device to nothing, also under a mount. As when a cable is pulled,
// files' unsynced data never reaches the disk.
func sever(loop *os.File) error {
	// A write that is under way goes to the new offset, so that is one which no file can reach.
	info := unix.LoopInfo64{Offset: math.MaxInt64, Flags: unix.LO_FLAGS_AUTOCLEAR}
	if err := unix.IoctlLoopSetStatus64(int(loop.Fd()), &info); err != nil {
		return fmt.Errorf("severing %s: %w", loop.Name(), err)
	}
	return nil
}
