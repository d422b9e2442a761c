package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"etcd-manager/internal/fsutil"
)

// growSlack is unused space that is not worth a resize: the tail, and a last
// block group too small for ext4 to use.
const growSlack = 8 * mib

// inspect reads a device, and hands it to f while it is open.
func inspect(device string, f func(io.ReaderAt, content) error) (content, error) {
	file, err := os.Open(device)
	if err != nil {
		return content{}, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return content{}, err
	}
	c, err := readContent(file, size)
	if err == nil && f != nil {
		err = f(file, c)
	}
	return c, err
}

// inUse is true if the device is mounted, in any namespace, or otherwise held.
func inUse(device string) bool {
	file, err := os.OpenFile(device, os.O_RDONLY|unix.O_EXCL, 0)
	if err == nil {
		_ = file.Close()
	}
	return errors.Is(err, unix.EBUSY)
}

// signature names what blkid finds, or is empty. blkid says "nothing" also of a
// disk that it cannot read, so that answer alone proves nothing.
func signature(ctx context.Context, device string) (string, error) {
	const nothingFound = 2
	out, status, err := run(ctx, "blkid", "-p", "-o", "export", device)
	if status == nothingFound {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	found := "something unknown"
	for line := range strings.Lines(out) {
		switch key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key {
		case "TYPE":
			return value, nil
		case "PTTYPE":
			found = "a " + value + " partition table"
		}
	}
	return found, nil
}

// judge fails unless the device holds ext4, or may be formatted. It only reads.
func judge(ctx context.Context, device string, r Request) (c content, blank bool, err error) {
	if c, err = inspect(device, nil); err != nil {
		return c, false, err
	}
	switch found, err := signature(ctx, device); {
	case err != nil || found == "ext4":
		return c, false, err
	case found != "":
		return c, false, fmt.Errorf("the disk holds %.60s, not ext4, and is never formatted: correct the volume's tags, or replace it with a blank one", found)
	}
	c, err = inspect(device, func(disk io.ReaderAt, c content) error { return checkBlank(disk, c, r) })
	return c, err == nil, err
}

// ensureFilesystem leaves ext4 on the device, and says whether it is new.
func ensureFilesystem(ctx context.Context, device string, r Request) (made bool, err error) {
	c, blank, err := judge(ctx, device, r)
	if err != nil || !blank {
		return false, err
	}
	if !r.Format {
		return false, errors.New("the disk has no filesystem, and is not formatted until the cloud confirms that it is this node's")
	}
	return true, format(ctx, device, c.size)
}

// format can be cut off at any point. mkfs writes the primary superblock last,
// so a marked disk either has a whole filesystem or can be formatted again.
func format(ctx context.Context, device string, size int64) error {
	klog.FromContext(ctx).Info("Formatting a disk", "device", device, "bytes", size)
	if err := writeLastBlock(device, size, mark()); err != nil {
		return err
	}
	blocks := strconv.FormatInt((size-tailSize)/blockSize, 10)
	if _, _, err := run(ctx, "mkfs.ext4", "-q", "-F", "-m", "0", "-b", strconv.Itoa(blockSize), "-E", "nodiscard", device, blocks); err != nil {
		return err
	}
	return unmark(device)
}

// unmark must succeed before the filesystem is given any data.
func unmark(device string) error {
	c, err := inspect(device, nil)
	if err != nil || !c.marked {
		return err
	}
	return writeLastBlock(device, c.size, make([]byte, blockSize))
}

func writeLastBlock(device string, size int64, block []byte) error {
	file, err := os.OpenFile(device, os.O_WRONLY|unix.O_EXCL, 0)
	if err != nil {
		return err
	}
	fsutil.CrashPoint("before", device)
	defer fsutil.CrashPoint("after", device)
	if err = file.Sync(); err == nil {
		_, err = file.WriteAt(block, markOffset(size))
	}
	return errors.Join(err, file.Sync(), file.Close())
}

func canGrow(device string) bool {
	c, err := inspect(device, nil)
	return err == nil && c.filesystem > 0 && c.size-c.filesystem > growSlack
}

// checkAndGrow readies a filesystem that is not mounted. It fails unless e2fsck ran
// to its end and left no damage.
func checkAndGrow(ctx context.Context, device string) error {
	// The exit status is a sum of bits. The lowest two say that something was mended.
	const mended, unmended = 1 | 2, 4
	args, growing := []string{"-p", device}, canGrow(device)
	if growing {
		args = []string{"-f", "-p", device} // resize2fs insists on a full check.
	}
	// Neither tool is safe to kill.
	_, status, err := run(context.WithoutCancel(ctx), "e2fsck", args...)
	switch {
	case status > 0 && status&unmended != 0:
		return fmt.Errorf("the filesystem is damaged: run e2fsck on %s, or replace the volume: %w", device, err)
	case status&^mended != 0:
		return fmt.Errorf("the filesystem could not be checked, and is not mounted: see that e2fsck runs on %s: %w", device, err)
	case growing:
		grow(ctx, device)
	}
	return nil
}

func grow(ctx context.Context, device string) {
	if _, _, err := run(context.WithoutCancel(ctx), "resize2fs", device); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot grow the filesystem; it keeps its size until it is next mounted", "device", device)
		return
	}
	klog.FromContext(ctx).Info("Grew the filesystem to the size of its disk", "device", device)
}
