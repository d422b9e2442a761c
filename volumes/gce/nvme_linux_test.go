package gce

import (
	"os"
	"path/filepath"
	"testing"
	"unsafe"

	"etcd-manager/test/need"
)

func TestTheCommandHasTheKernelsLayout(t *testing.T) {
	var c adminCommand
	got := [4]uintptr{unsafe.Offsetof(c.namespace), unsafe.Offsetof(c.address), unsafe.Offsetof(c.length), unsafe.Sizeof(c)}
	if want := [4]uintptr{4, 24, 36, ioctlAdminCommand >> 16 & 0x3fff}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAFileIsNoNamespace(t *testing.T) {
	path := filepath.Join(t.TempDir(), "nvme0n1")
	need.NoError(t, os.WriteFile(path, nil, 0o600))
	_, err := identifyNamespace(path)
	need.Error(t, err, "NVMe namespace")
}
