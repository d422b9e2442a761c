package hetzner

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// Device goes by the serial number, which is the volume's ID. For a while after a boot
// or an attach, a volume's link can lead to another's disk.
func (p *provider) Device(v volumes.Volume) (volumes.Device, error) {
	link := filepath.Join(p.settings.DeviceDir, "by-id", "scsi-0HC_Volume_"+v.ID)
	device := volumes.Device{Path: link, Serial: v.ID, WholeSerial: true}
	if target, err := filepath.EvalSymlinks(link); err == nil {
		if said := p.serial(filepath.Base(target)); said == v.ID || said == "" {
			return device, nil
		}
	}
	entries, _ := os.ReadDir(p.blocks()) // Without them, no device is found.
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "sd") && p.serial(entry.Name()) == v.ID {
			device.Path = filepath.Join(kit.DevDir(p.settings), entry.Name())
			return device, nil
		}
	}
	return volumes.Device{}, fmt.Errorf("%w at %s", volumes.ErrNoDevice, link)
}

func (p *provider) blocks() string { return filepath.Join(kit.SysDir(p.settings), "class", "block") }

// serial is empty if it cannot be read. It is checked again before a mount, and a failure counts there.
func (p *provider) serial(block string) string {
	const header = 4
	page, _ := os.ReadFile(filepath.Join(p.blocks(), block, "device", "vpd_pg80"))
	return strings.Trim(string(page[min(header, len(page)):]), "\x00 \n")
}
