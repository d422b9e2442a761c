package kit

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// The kinds of designator that hold text. udev's links named scsi-0... are made of the first.
const (
	VendorSpecific = 0
	VendorID       = 1
)

// IdentityPage reads SCSI's page of device identification, 0x83, in a disk's folder in
// sysfs. Shown is false if the kernel has none, which older ones say with EINVAL.
func IdentityPage(block string) (page []byte, shown bool, err error) {
	page, err = os.ReadFile(filepath.Join(block, "device", "vpd_pg83"))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.EINVAL) {
		return nil, false, nil
	}
	return page, err == nil, err
}

// Designators are those of these kinds in the page. It and each of them have four bytes of header.
func Designators(page []byte, kinds ...byte) (texts []string) {
	const header, kindBits = 4, 0x0f
	for rest := page[min(header, len(page)):]; len(rest) >= header; {
		end := min(header+int(rest[3]), len(rest))
		if slices.Contains(kinds, rest[1]&kindBits) {
			texts = append(texts, strings.Trim(string(rest[header:end]), " \x00"))
		}
		rest = rest[end:]
	}
	return texts
}
