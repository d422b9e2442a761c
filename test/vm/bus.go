package vm

import (
	"strings"

	"etcd-manager/test/fakecloud"
)

// Device is the driver and the properties with which qemu shows a disk to the guest.
type Device map[string]string

// Virtio is a virtio disk, of whose serial number the guest sees 20 characters.
func Virtio(serial string) Device { return Device{"driver": "virtio-blk-pci", "serial": serial} }

// nvme has no write cache. qemu's NVMe passes no FUA on, so with one a synced file could be lost.
func nvme(serial string) Device {
	return Device{"driver": "nvme", "serial": serial, "write-cache": "off"}
}

func scsi(vendor, product, id string) Device {
	const longestSerial = 36
	return Device{"driver": "scsi-hd", "vendor": vendor, "product": product, "device_id": id, "serial": id[:min(len(id), longestSerial)]}
}

// Buses says how each cloud shows a volume, by its --volume-provider. Azure is missing:
// qemu has no VMBus disks, and its NVMe model cannot be named.
func Buses() map[string]func(fakecloud.Volume) Device {
	return map[string]func(fakecloud.Volume) Device{
		"aws":       func(v fakecloud.Volume) Device { return nvme(strings.Replace(v.ID, "-", "", 1)) },
		"do":        func(v fakecloud.Volume) Device { return scsi("DO", "Volume", v.Name) },
		"exoscale":  func(v fakecloud.Volume) Device { return Virtio(v.ID) },
		"gce":       func(v fakecloud.Volume) Device { return scsi("Google", "PersistentDisk", v.Name) },
		"hetzner":   func(v fakecloud.Volume) Device { return scsi("HC", "Volume", v.ID) },
		"linode":    func(v fakecloud.Volume) Device { return scsi("Linode", "Volume", v.Name) },
		"openstack": func(v fakecloud.Volume) Device { return Virtio(v.ID) },
		"scaleway":  func(v fakecloud.Volume) Device { return scsi("SCW", "sbs", "volume-"+v.ID) },
	}
}
