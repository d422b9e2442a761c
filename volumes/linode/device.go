package linode

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

const linkPrefix = "scsi-0Linode_Volume_"

// Device goes by the label, which is all that a disk is known to tell of itself. A label can be
// changed under a mounted volume, which is then known by its mount.
func (p *provider) Device(v volumes.Volume) (volumes.Device, error) {
	link, dir := cmp.Or(v.Attachment, linkPrefix+v.Name), filepath.Join(p.opts.DeviceDir, "by-id")
	label := strings.TrimPrefix(link, linkPrefix)
	missing := fmt.Errorf("%w at %q", volumes.ErrNoDevice, filepath.Join(dir, link))
	for _, name := range []string{link, "linode-" + label} {
		path := filepath.Join(dir, name)
		device, err := filepath.EvalSymlinks(path)
		if err != nil || filepath.Dir(path) != dir {
			continue
		}
		if missing = p.checkLabel(device, label); missing == nil {
			return volumes.Device{Path: path}, nil
		}
	}
	if v.State == volumes.Attached {
		if device := p.mountedAs(v.MountName); device != "" {
			return volumes.Device{Path: device}, nil
		}
	}
	return volumes.Device{}, missing
}

// checkLabel refuses a disk that has another label. A link can outlive its disk, and the kernel
// gives a freed name to the next one. udev makes the link of the page that is read here.
func (p *provider) checkLabel(device, label string) error {
	page, _, err := kit.IdentityPage(filepath.Join(kit.SysDir(p.opts), "block", filepath.Base(device)))
	if err != nil {
		return fmt.Errorf("reading the label of %s: %w", device, err)
	}
	if said := kit.Designators(page, kit.VendorSpecific); len(said) > 0 && !slices.Contains(said, label) {
		return fmt.Errorf("its link leads to another disk, %s, with the label %.60q, which is left untouched: run `udevadm trigger` to renew the links", device, said[0])
	}
	return nil
}

// mountedAs is the disk that the host has at a mount point of this name, if it is still there.
func (p *provider) mountedAs(name string) string {
	dev := kit.DevDir(p.opts)
	table, _ := os.ReadFile(filepath.Join(filepath.Dir(dev), "proc", "1", "mountinfo")) // What cannot be read is not found.
	for line := range strings.Lines(string(table)) {
		const number, root, point = 2, 3, 4
		fields := strings.Fields(line)
		if len(fields) <= point || fields[root] != "/" || filepath.Base(fields[point]) != name {
			continue
		}
		if disk, err := os.Readlink(filepath.Join(kit.SysDir(p.opts), "dev", "block", fields[number])); err == nil {
			return filepath.Join(dev, filepath.Base(disk))
		}
	}
	return ""
}
