package openstack

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

const (
	// serialLength is as much of the ID as fits in the serial number of a virtio disk.
	serialLength = 20
	rescanEvery  = 6 * time.Second
)

// Device goes by the serial number. The name that the API gives is only Nova's guess.
func (p *provider) Device(v volumes.Volume) (volumes.Device, error) {
	if !isUUID(v.ID) {
		return volumes.Device{}, fmt.Errorf("%.40q is not the ID of an OpenStack volume", v.ID)
	}
	serial, digits := v.ID[:serialLength], strings.ReplaceAll(v.ID, "-", "")
	const virtio, scsi, vmware = "virtio-", "scsi-0QEMU_QEMU_HARDDISK_", "wwn-0x"
	for _, link := range []struct{ name, serial string }{
		{virtio + serial, serial}, {virtio + v.ID, serial}, {scsi + serial, serial}, {scsi + v.ID, serial}, {vmware + digits, digits},
	} {
		if path := filepath.Join(p.opts.DeviceDir, "by-id", link.name); exists(path) {
			return volumes.Device{Path: path, Serial: link.serial}, nil
		}
	}
	missing := fmt.Errorf("%w in %s with the serial number %s", volumes.ErrNoDevice, filepath.Join(p.opts.DeviceDir, "by-id"), serial)
	if v.State != volumes.Attached {
		return volumes.Device{}, missing
	}
	if path := p.unlinked(serial); path != "" {
		return volumes.Device{Path: path, Serial: serial}, nil
	}
	if err := p.rescan(); err != nil {
		missing = fmt.Errorf("%w, and the search for new SCSI disks failed: %w", missing, err)
	}
	return volumes.Device{}, missing
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// unlinked finds a disk of which udev missed the arrival.
func (p *provider) unlinked(serial string) string {
	block := filepath.Join(kit.SysDir(p.opts), "block")
	disks, _ := os.ReadDir(block) // What cannot be read is not found.
	for _, disk := range disks {
		for _, file := range []string{"serial", "device/vpd_pg80"} {
			said, err := os.ReadFile(filepath.Join(block, disk.Name(), file))
			if path := filepath.Join(kit.DevDir(p.opts), disk.Name()); err == nil && strings.Contains(string(said), serial) && exists(path) {
				return path
			}
		}
	}
	return ""
}

// rescan has the kernel look for new SCSI disks, which some hypervisors do not announce.
func (p *provider) rescan() (err error) {
	last := p.rescanned.Load()
	if last != nil && time.Since(*last) < rescanEvery || !p.rescanned.CompareAndSwap(last, new(time.Now())) {
		return nil
	}
	dir := filepath.Join(kit.SysDir(p.opts), "class", "scsi_host")
	hosts, _ := os.ReadDir(dir) // A server with only virtio disks may have none.
	for _, host := range hosts {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, host.Name(), "scan"), []byte("- - -"), 0o200))
	}
	return err
}
