package digitalocean

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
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
	page, shown, err := kit.IdentityPage(filepath.Join(sys, "block", kernelName))
	switch said := kit.Designators(page, kit.VendorSpecific); {
	case err != nil:
		return fmt.Errorf("reading the identity of %s: %w", device, err)
	case !shown && !strings.HasPrefix(kernelName, "vd") && !strings.HasPrefix(kernelName, "nvme"):
		return nil // The kernel does not tell. A Droplet's own disks are of those two kinds.
	case !slices.Contains(said, name):
		return fmt.Errorf("the link of volume %.80q leads to another disk, %s %.80q, which is left untouched: run `udevadm trigger` to renew the links", name, device, said)
	}
	return nil
}
