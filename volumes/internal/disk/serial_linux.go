package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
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
	}{{"serial", 0, false}, {"device/vpd_pg80", pageHeader, false}, {"device/vpd_pg83", pageHeader, true}} {
		data, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/%s", unix.Major(device), unix.Minor(device), source.file))
		if err != nil && !hasNone(err) {
			return fmt.Errorf("reading the serial number of %s: %w", r.Device, err)
		}
		said := strings.TrimFunc(string(data[min(source.skip, len(data)):]), func(c rune) bool { return c == 0 || unicode.IsSpace(c) })
		if strings.Contains(said, r.Serial) {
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

// hasNone reports whether an error is how the kernel says that a device lacks an attribute.
func hasNone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported)
}
