package gce

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/test/need"
	"etcd-manager/volumes"
)

// host lays out files under a root, and has NVMe devices answer with their contents.
func host(t *testing.T, files map[string]string) (*provider, string) {
	root := t.TempDir()
	for name, text := range files {
		need.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o700))
		need.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(text), 0o600))
	}
	return &provider{settings: volumes.Settings{DeviceDir: root + "/dev/disk"}, identifyNVMe: os.ReadFile, unlinked: map[string]string{}}, root
}

func namespace(name string) string {
	return strings.Repeat("\x01", 384) + fmt.Sprintf(`{"device_name":%q,"disk_type":"PERSISTENT"}`, name) + "\x00\x00"
}

// page83 has a binary designator before the vendor's.
func page83(name string) string {
	return "\x00\x83\x00\x00" + "\x01\x03\x00\x02ab" + "\x02\x00\x00" + string(rune(len(name))) + name
}

func TestADeviceMustGiveTheWholeName(t *testing.T) {
	p, root := host(t, map[string]string{
		"sys/class/block/sdb/device/vpd_pg83": page83("etcd-1"), "sys/class/block/sdc/device/vpd_pg83": page83("etcd-10"), "sys/class/block/sdd/device/vpd_pg83": "",
		"dev/nvme0n2": namespace("etcd-1"), "dev/nvme0n3": namespace("etcd-10"), "dev/nvme1n1": strings.Repeat("\x00", 4096),
	})
	for device, want := range map[string]string{
		"sdb": "", "nvme0n2": "", "loop0": "",
		"sdc": `the disk "etcd-10"`, "nvme0n3": `the disk "etcd-10"`, "sdd": "left untouched", "nvme1n1": "no persistent disk", "nvme2n1": "which disk it is",
	} {
		if err := p.verify(root+"/sys", root+"/dev/"+device, "etcd-1"); want == "" {
			need.NoError(t, err)
		} else {
			need.Error(t, err, want)
		}
	}
}

func TestDevicesAreFoundWithoutGooglesRules(t *testing.T) {
	p, root := host(t, map[string]string{
		"dev/disk/by-id/scsi-0Google_PersistentDisk_scsi": "",
		"sys/class/block/nvme0n1/device/model":            "nvme_card-pd   \n", "dev/nvme0n1": namespace("boot"),
		"sys/class/block/nvme0n2/device/model": "nvme_card-pd   \n", "dev/nvme0n2": namespace("nvme"),
	})
	find := func(name, want string) {
		t.Helper()
		d, err := p.Device(volumes.Volume{Name: name})
		if want == "" && !errors.Is(err, volumes.ErrNoDevice) || want != "" && (d.Path != root+want || d.Verify == nil) {
			t.Errorf("%s is at %q (%v), want %q", name, d.Path, err, want)
		}
	}
	find("scsi", "/dev/disk/by-id/scsi-0Google_PersistentDisk_scsi")
	find("nvme", "/dev/nvme0n2")
	p.identifyNVMe = func(string) ([]byte, error) { return nil, errors.New("no answer") }
	find("nvme", "/dev/nvme0n2")
	find("absent", "")
	p.identifyNVMe = func(string) ([]byte, error) { return []byte(namespace("other")), nil }
	find("nvme", "")
}

func FuzzSCSIName(f *testing.F) {
	f.Add([]byte(page83("etcd-1")))
	f.Add([]byte("\x00\x83\x00\x00\x02\x01\x00\xffGoogle  a"))
	f.Fuzz(func(t *testing.T, page []byte) {
		if name := scsiName(page); !strings.Contains(string(page), name) || strings.ContainsAny(name, " \x00") {
			t.Errorf("%q gives %q", page, name)
		}
	})
}
