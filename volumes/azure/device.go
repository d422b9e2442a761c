package azure

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// Device finds the disk by its LUN, which is all that the guest knows of it.
func (p *provider) Device(v volumes.Volume) (volumes.Device, error) {
	lun, err := strconv.Atoi(v.Attachment)
	if err != nil {
		return volumes.Device{}, fmt.Errorf("%w: it has no LUN on this machine", volumes.ErrNoDevice)
	}
	path, err := p.findDevice(lun)
	if err != nil {
		return volumes.Device{}, err
	}
	return volumes.Device{Path: path, Verify: func(device string) error { return checkLUN("/sys", device, lun) }}, nil
}

// links are udev's, under the newer rules and the older.
func (p *provider) links(lun int) []string {
	dir, n := filepath.Join(p.settings.DeviceDir, "azure"), strconv.Itoa(lun)
	return []string{filepath.Join(dir, "data", "by-lun", n), filepath.Join(dir, "scsi1", "lun"+n)}
}

// findDevice takes a link only if the kernel bears it out, and does without one if it must.
func (p *provider) findDevice(lun int) (string, error) {
	sys := kit.SysDir(p.settings)
	missing := fmt.Errorf("%w at %s", volumes.ErrNoDevice, p.links(lun)[0])
	for _, link := range p.links(lun) {
		device, err := filepath.EvalSymlinks(link)
		if err != nil {
			continue
		}
		if err = checkLUN(sys, device, lun); err == nil {
			return link, nil
		}
		missing = fmt.Errorf("%w: %s is stale: %w", volumes.ErrNoDevice, link, err)
	}
	var found []string
	disks, _ := os.ReadDir(filepath.Join(sys, "block")) // Then only a link will do.
	for _, disk := range disks {
		if got, ok := dataLUN(sys, disk.Name()); ok && got == lun {
			device := filepath.Join(kit.DevDir(p.settings), disk.Name())
			if _, err := os.Stat(device); err == nil {
				found = append(found, device)
			}
		}
	}
	if len(found) != 1 {
		return "", missing
	}
	return found[0], nil
}

// hasTraces is true if anything on this machine still stands for the LUN.
func (p *provider) hasTraces(lun int) bool {
	_, err := p.findDevice(lun)
	return err == nil || slices.ContainsFunc(p.links(lun), func(link string) bool {
		_, err := os.Lstat(link)
		return err == nil
	})
}

// checkLUN fails for a SCSI or NVMe device, unless it is the data disk at the LUN. Azure has no other kinds.
func checkLUN(sys, device string, lun int) error {
	name := filepath.Base(device)
	if got, ok := dataLUN(sys, name); ok && got == lun || !strings.HasPrefix(name, "sd") && !strings.HasPrefix(name, "nvme") {
		return nil
	}
	return fmt.Errorf("%s is not the data disk at LUN %d, and is left untouched: run `udevadm trigger` to renew the links", device, lun)
}

// dataLUN is the LUN of a device, if it is a data disk. The OS and scratch disks have LUNs 0 and 1 too, on other controllers.
func dataLUN(sys, name string) (lun int, ok bool) {
	read := func(path ...string) string {
		data, _ := os.ReadFile(filepath.Join(path...)) // What cannot be read matches nothing.
		return strings.TrimSpace(string(data))
	}
	dir := filepath.Join(sys, "block", name)
	if read(dir, "device", "model") == "MSFT NVMe Accelerator v1.0" {
		// The first namespace is the OS disk.
		namespace, err := strconv.Atoi(read(dir, "nsid"))
		return namespace - 2, err == nil && namespace >= 2
	}
	// It ends in CONTROLLER/hostH/targetH:B:T/H:B:T:LUN.
	address, err := filepath.EvalSymlinks(filepath.Join(dir, "device"))
	if err != nil {
		return 0, false
	}
	controller, _, _ := strings.Cut(read(address, "../../../device_id"), "-")
	lun, err = strconv.Atoi(address[strings.LastIndex(address, ":")+1:])
	return lun, err == nil && slices.Contains([]string{"{f8b3781b", "{f8b3781c", "{f8b3781d"}, controller)
}
