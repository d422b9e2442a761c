//go:build linux

package machines

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"etcd-manager/test/need"
)

// The disk is in memory, since ext4 refuses a file that large and would hide the fault.
func TestWritesThatRaceASeveringDoNotEnlargeTheDisk(t *testing.T) {
	need.Root(t)
	if _, err := os.Stat(loopControl); err != nil {
		need.Missing(t, "loop devices")
	}
	const size, writers = 1 << 20, 4
	fd, err := unix.MemfdCreate("disk", unix.MFD_CLOEXEC)
	need.NoError(t, err)
	d := &Disk{file: os.NewFile(uintptr(fd), "disk")}
	defer d.file.Close()
	need.NoError(t, d.file.Truncate(size))
	for range 20 {
		loop, err := d.openLoop()
		need.NoError(t, err)
		var writing, ended sync.WaitGroup
		var severed atomic.Bool
		writing.Add(writers)
		for i := range int64(writers) {
			ended.Go(func() {
				began := sync.OnceFunc(writing.Done)
				defer began()
				for err := error(nil); err == nil && !severed.Load(); began() {
					_, err = loop.WriteAt([]byte{1}, i*4096)
					err = errors.Join(err, loop.Sync())
				}
			})
		}
		writing.Wait()
		need.NoError(t, sever(loop))
		severed.Store(true)
		ended.Wait()
		need.NoError(t, loop.Close())
	}
	info, err := d.file.Stat()
	need.NoError(t, err)
	if info.Size() != size {
		t.Errorf("the disk has %d bytes, want %d", info.Size(), size)
	}
}
