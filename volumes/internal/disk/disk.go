// Package disk formats, checks, grows and mounts a block device, on the host
// even when the daemon runs in a container.
package disk

// Request says what to mount, and where.
type Request struct {
	// Device is a path to the block device. It and MountRoot may be given as the
	// host sees them, or under /rootfs.
	Device, MountRoot string
	Name              string // Of the mount point.
	Containerized     bool
	// Serial is a part of the device's serial number, should it have one.
	// With WholeSerial it is all of it.
	Serial      string
	WholeSerial bool
	// Verify, if set, fails if the device, as the host names it, is another disk.
	Verify func(device string) error
	// Format allows formatting a blank disk, and FormatUnrecognised also one whose
	// content has no signature.
	Format, FormatUnrecognised bool
	// New is asked about a disk that reads as random bytes, which is formatted unless it fails.
	New func() error
	// Accept judges the filesystem's content. It is first shown a read-only view
	// without the journal, where only an error that wraps Refusal counts.
	Accept  func(dir string) error
	Refusal error
}

// Mount is a mounted filesystem.
type Mount struct {
	// Dir is the mount point as this process sees it.
	Dir string

	device        uint64
	containerized bool
}
