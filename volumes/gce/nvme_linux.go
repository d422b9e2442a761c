package gce

import (
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These are from the kernel's nvme_ioctl.h, and from the NVMe specification.
const (
	ioctlNamespaceID  = 0x4e40
	ioctlAdminCommand = 0xc0484e41
	opcodeIdentify    = 0x06
	descriptionSize   = 4096
)

// adminCommand is the kernel's nvme_passthru_cmd. Zeros in its command words ask about a namespace.
type adminCommand struct {
	opcode    uint8
	_         [3]uint8
	namespace uint32
	_         [4]uint32
	address   uint64
	_         uint32
	length    uint32
	_         [8]uint32
}

// identifyNamespace sends Identify Namespace, which only reads.
func identifyNamespace(device string) ([]byte, error) {
	f, err := os.Open(device)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	namespace, err := unix.IoctlRetInt(int(f.Fd()), ioctlNamespaceID)
	if err != nil {
		return nil, fmt.Errorf("reading its NVMe namespace: %w", err)
	}
	data := make([]byte, descriptionSize)
	var pinner runtime.Pinner
	pinner.Pin(&data[0])
	defer pinner.Unpin()
	command := adminCommand{opcode: opcodeIdentify, namespace: uint32(namespace), address: uint64(uintptr(unsafe.Pointer(&data[0]))), length: descriptionSize}
	status, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), ioctlAdminCommand, uintptr(unsafe.Pointer(&command)))
	switch {
	case errno != 0:
		return nil, fmt.Errorf("sending NVMe Identify: %w", errno)
	case status != 0:
		return nil, fmt.Errorf("NVMe Identify ended with status %#x", status)
	}
	return data, nil
}
