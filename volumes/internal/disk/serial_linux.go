package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
)

// checkSerial refuses a device that says it is another disk. A link in /dev/disk/by-id
// can outlive its disk, and the kernel gives a freed name to the next one.
func checkSerial(device uint64, r Request) error {
	// A SCSI disk's page starts with four bytes of header.
	const pageHeader = 4
	var serial string
	for _, source := range []struct {
		file string
		skip int
		// A disk with no serial number has this page too, so it can only confirm.
		confirmsOnly bool
	}{{"serial", 0, false}, {"device/serial", 0, false}, {"device/vpd_pg80", pageHeader, false}, {"device/vpd_pg83", pageHeader, true}} {
		said, err := attribute(device, source.file, source.skip)
		if err != nil {
			return fmt.Errorf("reading the serial number of %s: %w", r.Device, err)
		}
		if said == r.Serial && said != "" || !r.WholeSerial && strings.Contains(said, r.Serial) {
			return nil
		}
		if said != "" && !source.confirmsOnly {
			serial = said
		}
	}
	if serial == "" {
		return nil
	}
	return fmt.Errorf("%s leads to another disk, with the serial number %.60q, which is left untouched: run `udevadm trigger` to renew the links", r.Device, serial)
}

// checkState refuses a disk that is not fully attached, since it may read as blank.
func checkState(device uint64, r Request) error {
	state, err := attribute(device, "device/state", 0)
	switch {
	case err != nil:
		return fmt.Errorf("reading the state of %s: %w", r.Device, err)
	case !slices.Contains([]string{"", "running", "live", "Connected"}, state): // As SCSI, NVMe and Xen say it.
		return fmt.Errorf("%s is not ready: the kernel says that it is %.40q", r.Device, state)
	}
	return nil
}

// attribute reads a device's file in sysfs, and is empty if there is none.
func attribute(device uint64, file string, skip int) (string, error) {
	data, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/%s", unix.Major(device), unix.Minor(device), file))
	if err != nil && !hasNone(err) {
		return "", err
	}
	return strings.TrimFunc(string(data[min(skip, len(data)):]), func(c rune) bool { return c == 0 || unicode.IsSpace(c) }), nil
}

// hasNone reports whether an error is how the kernel says that a device lacks an attribute.
func hasNone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported)
}
