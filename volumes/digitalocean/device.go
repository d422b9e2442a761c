package digitalocean

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
)

// Device finds the volume's link, which has its name.
func (p *provider) Device(v volumes.Volume) (volumes.Device, error) {
	link := filepath.Join(p.settings.DeviceDir, "by-id", "scsi-0DO_Volume_"+v.Name)
	if _, err := os.Stat(link); err != nil || model.Name(v.Name).Validate() != nil {
		return volumes.Device{}, fmt.Errorf("%w at %s", volumes.ErrNoDevice, link)
	}
	return volumes.Device{Path: link, Verify: func(device string) error { return checkName("/sys", device, v.Name) }}, nil
}

// checkName refuses a SCSI disk that does not give the volume's name, in the page from which udev made
// the link. A serial number would not do: it may be cut short, and one name can start with another.
func checkName(sys, device, name string) error {
	kernelName := filepath.Base(device)
	page, err := os.ReadFile(filepath.Join(sys, "block", kernelName, "device", "vpd_pg83"))
	switch {
	case errors.Is(err, fs.ErrNotExist) && !strings.HasPrefix(kernelName, "vd") && !strings.HasPrefix(kernelName, "nvme"):
		return nil // The kernel does not tell. A Droplet's own disks are of those two kinds.
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("reading the identity of %s: %w", device, err)
	case vendorID(page) != name:
		return fmt.Errorf("the link of volume %.80q leads to another disk, %s (%.80q), which is left untouched: run `udevadm trigger` to renew the links", name, device, vendorID(page))
	}
	return nil
}

// vendorID finds the vendor's own designator in a SCSI device identification page.
// The page and each designator have four bytes of header.
func vendorID(page []byte) string {
	const header, typeBits = 4, 0x0f
	for rest := page[min(header, len(page)):]; len(rest) >= header; {
		end := min(header+int(rest[3]), len(rest))
		if rest[1]&typeBits == 0 {
			return strings.Trim(string(rest[header:end]), " \x00")
		}
		rest = rest[end:]
	}
	return ""
}
