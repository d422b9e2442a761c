package gce

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// Device finds the disk by the device name under which it is attached.
func (p *provider) Device(v volumes.Volume) (volumes.Device, error) {
	name := cmp.Or(v.Attachment, v.Name)
	// Verify runs in the host's mount namespace.
	device := volumes.Device{Verify: func(path string) error { return p.verify("/sys", path, name) }}
	link := func(prefix string) string { return filepath.Join(p.settings.DeviceDir, "by-id", prefix+name) }
	for _, device.Path = range []string{link("google-"), link("scsi-0Google_PersistentDisk_")} {
		if _, err := os.Stat(device.Path); err == nil {
			return device, nil
		}
	}
	if device.Path = p.findNVMe(name); device.Path != "" {
		return device, nil
	}
	return volumes.Device{}, fmt.Errorf("%w at %s", volumes.ErrNoDevice, link("google-"))
}

// findNVMe asks each persistent disk for its name, since only Google's udev rules make links for NVMe.
func (p *provider) findNVMe(name string) string {
	p.mu.Lock()
	last := p.unlinked[name]
	p.mu.Unlock()
	blocks := filepath.Join(kit.SysDir(p.settings), "class", "block")
	entries, _ := os.ReadDir(blocks) // Without them, no device is found.
	for _, entry := range entries {
		if model, err := os.ReadFile(filepath.Join(blocks, entry.Name(), "device", "model")); err != nil || !bytes.HasPrefix(model, []byte("nvme_card-pd")) {
			continue
		}
		path := filepath.Join(kit.DevDir(p.settings), entry.Name())
		// One failed question must not take a mounted disk away. Verify guards each new mount.
		if said, err := p.nvmeName(path); said == name || err != nil && path == last {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.unlinked[name] = path
			return path
		}
	}
	return ""
}

// verify asks the device itself, since a link can outlive its disk.
func (p *provider) verify(sys, device, name string) (err error) {
	var said string
	if block := filepath.Base(device); strings.HasPrefix(block, "nvme") {
		said, err = p.nvmeName(device)
	} else {
		page, shown, unread := kit.IdentityPage(filepath.Join(sys, "class", "block", block))
		if !shown && unread == nil {
			return nil // The kernel shows no name for it.
		}
		said, err = scsiName(page), unread
	}
	switch {
	case err != nil:
		return fmt.Errorf("asking %s which disk it is: %w", device, err)
	case said != name:
		return fmt.Errorf("the link for %.70q leads to %s, which is the disk %.70q and is left untouched: run `udevadm trigger` to renew the links", name, device, said)
	}
	return nil
}

// scsiName reads VPD page 0x83, a list of designators. The vendor's own holds the device name.
func scsiName(page []byte) string {
	for _, text := range kit.Designators(page, kit.VendorSpecific, kit.VendorID) {
		if words := strings.FieldsFunc(text, func(r rune) bool { return r <= ' ' }); len(words) > 0 {
			return words[len(words)-1]
		}
	}
	return ""
}

// nvmeName reads the JSON in the vendor's part of a namespace's description.
func (p *provider) nvmeName(device string) (string, error) {
	const vendorPart = 384
	data, err := p.identifyNVMe(device)
	if err != nil {
		return "", err
	}
	var said struct {
		Name string `json:"device_name"`
	}
	if json.NewDecoder(bytes.NewReader(data[min(vendorPart, len(data)):])).Decode(&said) != nil || said.Name == "" {
		return "", errors.New("it gives no device name, and so is no persistent disk")
	}
	return said.Name, nil
}
