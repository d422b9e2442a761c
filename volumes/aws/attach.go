package aws

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// deviceNames are those that kOps' etcd-manager uses, and the CSI driver leaves alone.
// Each of kOps' clusters starts at its own, so that they do not race for one.
func deviceNames(cluster string) (names []string) {
	const letters = "uvwxyz"
	first := 1 + slices.Index([]string{"etcd-events", "etcd-cilium", "etcd-leases"}, cluster)
	for _, letter := range letters[first:] + letters[:first] {
		names = append(names, "/dev/xvd"+string(letter))
	}
	return names
}

// Attach asks for the volume under the first device name that is free.
func (p *provider) Attach(ctx context.Context, v volumes.Volume) (err error) {
	for _, name := range deviceNames(p.opts.Cluster) {
		err = p.attachAs(ctx, v, url.Values{"Device": {name}})
		if refused := kit.Refused(err); refused.Code != "InvalidParameterValue" || !strings.Contains(refused.Message, "already in use") {
			return err
		}
	}
	return fmt.Errorf("%w; this instance uses all of /dev/xvdu to /dev/xvdz, so detach one of those volumes", err)
}

// CheckAttach makes a dry run, which EC2 judges by the permissions alone.
func (p *provider) CheckAttach(ctx context.Context, v volumes.Volume) error {
	err := p.attachAs(ctx, v, url.Values{"Device": {deviceNames(p.opts.Cluster)[0]}, "DryRun": {"true"}})
	switch kit.Refused(err).Code {
	case "DryRunOperation":
		return nil
	case "UnauthorizedOperation":
		return err
	}
	return errors.Join(errors.ErrUnsupported, err)
}

func (p *provider) attachAs(ctx context.Context, v volumes.Volume, form url.Values) error {
	self, err := p.identify(ctx)
	if err != nil {
		return err
	}
	form.Set("VolumeId", v.ID)
	form.Set("InstanceId", self.machine.ID)
	_, err = call[struct {
		XMLName xml.Name `xml:"AttachVolumeResponse"`
	}](ctx, self.ec2, "AttachVolume", form)
	return err
}

// Device goes by the serial number on Nitro, where the name that was asked for means
// nothing. Only Xen, which has no serial numbers, keeps that name.
func (p *provider) Device(v volumes.Volume) (volumes.Device, error) {
	if !isID(v.ID, "vol-") {
		return volumes.Device{}, fmt.Errorf("%.40q is not the ID of an EBS volume", v.ID)
	}
	serial := strings.Replace(v.ID, "-", "", 1)
	link := filepath.Join(p.opts.DeviceDir, "by-id", "nvme-Amazon_Elastic_Block_Store_"+serial)
	for _, path := range slices.Concat(p.nvmeDevices(serial), []string{link}, p.xenDevices(v.Attachment)) {
		if _, err := os.Stat(path); err == nil {
			return volumes.Device{Path: path, Serial: serial, WholeSerial: true}, nil
		}
	}
	return volumes.Device{}, fmt.Errorf("%w at %s", volumes.ErrNoDevice, link)
}

// nvmeDevices asks the kernel, since udev's link may be late or stale.
func (p *provider) nvmeDevices(serial string) (paths []string) {
	block := filepath.Join(kit.SysDir(p.opts), "block")
	disks, _ := os.ReadDir(block) // Without sysfs there is still the link.
	for _, disk := range disks {
		if !strings.HasPrefix(disk.Name(), "nvme") {
			continue
		}
		if said, err := os.ReadFile(filepath.Join(block, disk.Name(), "device", "serial")); err == nil && strings.TrimSpace(string(said)) == serial {
			paths = append(paths, filepath.Join(kit.DevDir(p.opts), disk.Name()))
		}
	}
	return paths
}

// xenDevices leaves out the links of the same names that some images make to NVMe devices.
func (p *provider) xenDevices(attachment string) (paths []string) {
	name := filepath.Base(attachment)
	letters := strings.TrimPrefix(strings.TrimPrefix(name, "xvd"), "sd")
	if letters == name || !isLabel(letters) {
		return nil
	}
	for _, name := range slices.Compact([]string{"xvd" + letters, name}) {
		path := filepath.Join(kit.DevDir(p.opts), name)
		if target, err := filepath.EvalSymlinks(path); err == nil && !strings.HasPrefix(filepath.Base(target), "nvme") {
			paths = append(paths, path)
		}
	}
	return paths
}
