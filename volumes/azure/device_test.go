package azure

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
)

func (w *world) write(path, content string) {
	path = filepath.Join(w.root, path)
	need.NoError(w.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content+"\n"), 0o644)))
}

func (w *world) link(path, target string) {
	need.NoError(w.t, fakecloud.Link(filepath.Join(w.root, path), filepath.Join(w.root, target)))
}

// scsi lays out a disk as the kernel shows it.
func (w *world) scsi(name, controller string, lun int) {
	bus := "sys/devices/vmbus/" + controller
	address := fmt.Sprintf("%s/host1/target1:0:0/1:0:0:%d", bus, lun)
	w.write(bus+"/device_id", "{"+controller+"-1e82-4818-a1c3-63d806ec15bb}")
	w.write(address+"/model", "Virtual Disk")
	w.link("sys/block/"+name+"/device", address)
	w.write("dev/"+name, "")
}

func (w *world) nvme(name, model string, namespace int) {
	w.write("sys/block/"+name+"/device/model", model+"    ")
	w.write("sys/block/"+name+"/nsid", fmt.Sprint(namespace))
	w.write("dev/"+name, "")
}

func TestTheKernelDecidesWhichDiskHasALUN(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.scsi("sda", "f8b3781a", 0)
		w.scsi("sdb", "f8b3781a", 1)
		w.scsi("sdc", "f8b3781b", 1)
		w.scsi("sdd", "f8b3781b", 2)
		w.nvme("nvme0n1", "MSFT NVMe Accelerator v1.0", 1)
		w.nvme("nvme0n2", "MSFT NVMe Accelerator v1.0", 5)
		w.nvme("nvme1n1", "Microsoft NVMe Direct Disk", 6)
		w.link("dev/disk/azure/data/by-lun/0", "dev/sda")
		w.link("dev/disk/azure/data/by-lun/1", "dev/sdd")
		w.link("dev/disk/azure/scsi1/lun2", "dev/sdd")
		w.link("dev/disk/azure/data/by-lun/4", "dev/nvme1n1")
		w.link("dev/disk/azure/scsi1/lun5", "dev/gone")
		p, v, _ := w.disk("main")
		for lun, want := range map[string]string{"": "", "0": "", "1": "dev/sdc", "2": "dev/disk/azure/scsi1/lun2", "3": "dev/nvme0n2", "4": "", "5": ""} {
			got, err := p.Device(volumes.Volume{Attachment: lun})
			if want == "" && !errors.Is(err, volumes.ErrNoDevice) || want != "" && got.Path != filepath.Join(w.root, want) {
				t.Errorf("LUN %q is %q, %v; want %q", lun, got.Path, err, want)
			}
		}

		// The machine's list is empty, but each of those LUNs has left a trace.
		need.NoError(t, p.Attach(t.Context(), v))
		if v = w.read(p, v); v.Attachment != "6" {
			t.Errorf("the disk was given LUN %q", v.Attachment)
		}
	})
}
