package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Prepare mounts the device, formatting it first if it is blank. Repeating it is
// harmless.
func Prepare(ctx context.Context, r Request) (*Mount, error) {
	m := &Mount{containerized: r.Containerized}
	var device string
	err := onHost(r.Containerized, func() (err error) {
		if device, m.device, err = findDevice(r); err != nil {
			return err
		}
		m.Dir = filepath.Join(mountRoot(r), r.Name)
		return m.mountOnHost(ctx, device, r)
	})
	if err == nil && r.Containerized {
		// The host's mount shows here only if /rootfs has mount propagation.
		m.Dir = hostRoot + m.Dir
		var mounted bool
		if mounted, err = m.reuse(); err == nil && !mounted {
			err = mount(hostRoot+device, m.Dir)
		}
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

// Examine fails if Prepare would refuse the device for what it holds. It only reads,
// and so passes over a device that is in use.
func Examine(ctx context.Context, r Request) error {
	return onHost(r.Containerized, func() error {
		device, _, err := findDevice(r)
		if err != nil || inUse(device) {
			return err
		}
		if _, blank, err := judge(ctx, device, r); err != nil || blank {
			return err
		}
		if err := peek(device, r.Accept); errors.Is(err, r.Refusal) {
			return err
		}
		return nil
	})
}

// findDevice follows the link to the volume's device.
func findDevice(r Request) (path string, number uint64, err error) {
	if path, err = filepath.EvalSymlinks(hostPath(r.Device, r.Containerized)); err != nil {
		return "", 0, err
	}
	if number, err = deviceNumber(path); err != nil {
		return "", 0, err
	}
	if err = errors.Join(checkState(number, r), checkSerial(number, r)); err == nil && r.Verify != nil {
		err = r.Verify(path)
	}
	return path, number, err
}

func mountRoot(r Request) string {
	if r.MountRoot != "" {
		return hostPath(r.MountRoot, r.Containerized)
	}
	if info, err := os.Stat("/mnt/disks"); err == nil && info.IsDir() {
		return "/mnt/disks"
	}
	return "/mnt"
}

func (m *Mount) mountOnHost(ctx context.Context, device string, r Request) error {
	mounted, err := m.reuse()
	if err != nil {
		return err
	}
	live := mounted || inUse(device)
	if !live {
		if err := readyOffline(ctx, device, r); err != nil {
			return err
		}
	}
	if !mounted {
		if err := mount(device, m.Dir); err != nil {
			return err
		}
	}
	if err := r.Accept(m.Dir); err != nil {
		if !mounted && errors.Is(err, r.Refusal) {
			err = errors.Join(err, unmount(m.Dir, 0))
		}
		return err
	}
	if live && canGrow(device) {
		grow(ctx, device)
	}
	return nil
}

// readyOffline does all that needs the device not to be mounted.
func readyOffline(ctx context.Context, device string, r Request) error {
	if made, err := ensureFilesystem(ctx, device, r); err != nil || made {
		return err
	}
	// Look before the first write. Without its journal a filesystem may not mount,
	// or may show old content, so the real mount is judged again.
	if err := peek(device, r.Accept); errors.Is(err, r.Refusal) {
		return err
	}
	if err := unmark(device); err != nil {
		return err
	}
	return checkAndGrow(ctx, device)
}

// peek shows f the filesystem without writing to it. The mount is at no path, so
// a container that starts meanwhile cannot keep a copy of it. It needs Linux 5.2.
func peek(device string, f func(dir string) error) error {
	config, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(config) }()
	if err := errors.Join(unix.FsconfigSetString(config, "source", device), unix.FsconfigSetFlag(config, "ro"), unix.FsconfigSetFlag(config, "noload")); err != nil {
		return err
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return err
	}
	root, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(root) }()
	return f(fmt.Sprintf("/proc/self/fd/%d", root))
}

// reuse says whether the device is soundly mounted at Dir. It clears away a
// read-only mount of it, and a mount whose device is gone.
func (m *Mount) reuse() (bool, error) {
	var dir, parent unix.Stat_t
	switch err := unix.Stat(m.Dir, &dir); {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case errors.Is(err, unix.EIO):
		return false, unmount(m.Dir, unix.MNT_DETACH)
	case err != nil:
		return false, fmt.Errorf("%s: %w", m.Dir, err)
	}
	if err := unix.Stat(filepath.Dir(m.Dir), &parent); err != nil || dir.Dev == parent.Dev {
		return false, err
	}
	switch {
	case dir.Dev == m.device && writable(m.Dir):
		return true, nil
	case dir.Dev == m.device || vanished(dir.Dev):
		return false, unmount(m.Dir, unix.MNT_DETACH)
	default:
		return false, fmt.Errorf("another filesystem is mounted at %s: unmount it", m.Dir)
	}
}

// vanished is true only if sysfs is there, and does not know the block device.
func vanished(device uint64) bool {
	const devices = "/sys/dev/block"
	if _, err := os.Stat(devices); err != nil || unix.Major(device) == 0 {
		return false
	}
	_, err := os.Stat(fmt.Sprintf("%s/%d:%d", devices, unix.Major(device), unix.Minor(device)))
	return errors.Is(err, fs.ErrNotExist)
}

func writable(dir string) bool {
	var st unix.Statfs_t
	return unix.Statfs(dir, &st) == nil && st.Flags&unix.ST_RDONLY == 0
}

func deviceNumber(path string) (uint64, error) {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	if st.Mode&unix.S_IFMT != unix.S_IFBLK {
		return 0, fmt.Errorf("%s is not a block device", path)
	}
	return st.Rdev, nil
}

func mount(device, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(device, dir, "ext4", unix.MS_NODEV|unix.MS_NOSUID, ""); err != nil {
		return fmt.Errorf("mounting %s at %s: %w", device, dir, err)
	}
	return nil
}

func unmount(dir string, flags int) error {
	if err := unix.Unmount(dir, flags); err != nil {
		return fmt.Errorf("unmounting %s: %w", dir, err)
	}
	return nil
}

// Check fails unless Dir is still a writable mount of the device at path.
func (m *Mount) Check(path string) error {
	if m.containerized {
		path = hostRoot + hostPath(path, true)
	}
	var dir unix.Stat_t
	if err := unix.Stat(m.Dir, &dir); err != nil {
		return fmt.Errorf("%s: %w", m.Dir, err)
	}
	if dir.Dev != m.device {
		return fmt.Errorf("%s is no longer mounted", m.Dir)
	}
	if !writable(m.Dir) {
		return fmt.Errorf("%s has become read-only", m.Dir)
	}
	if now, err := deviceNumber(path); err != nil || now != m.device || emptied(path) {
		return fmt.Errorf("the device of %s was detached while it was mounted", m.Dir)
	}
	return nil
}

// emptied is true if the device's node remains, with no disk behind it.
func emptied(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return errors.Is(err, unix.ENXIO) || errors.Is(err, unix.ENOMEDIUM)
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	return err == nil && size == 0
}

// Drop unmounts what is left of a dead mount.
func (m *Mount) Drop() error {
	err := m.dropAt(m.Dir)
	if m.containerized {
		err = errors.Join(err, onHost(true, func() error { return m.dropAt(hostPath(m.Dir, true)) }))
	}
	return err
}

func (m *Mount) dropAt(dir string) error {
	var st unix.Stat_t
	if err := unix.Stat(dir, &st); errors.Is(err, unix.EIO) || err == nil && st.Dev == m.device {
		return unmount(dir, unix.MNT_DETACH)
	}
	return nil
}
