package disk

import (
	"bytes"
	"fmt"
	"io"
)

const (
	sectorSize = 512
	// A random sector has 221 different byte values, give or take 4.5.
	fewestValues = 180
	// Filesystems fill a disk from its start, so this much of that is read whole.
	headSize = 256 * mib
)

// checkNoise fails unless a disk is new, and reads as random bytes as some clouds' and
// encrypted volumes do. Ciphertext reads the same, so only isNew can tell them apart.
func checkNoise(r io.ReaderAt, size int64, isNew func() error) error {
	if err := checkRandom(r, spread(size, 256)); err != nil {
		return err
	}
	if err := isNew(); err != nil {
		return fmt.Errorf("it reads as random bytes, but %w", err)
	}
	spans := spread(size, 4096)
	for offset := int64(0); offset < min(size, headSize); offset += mib {
		spans = append(spans, span{offset, min(mib, size-offset)})
	}
	return checkRandom(r, spans)
}

func checkRandom(r io.ReaderAt, spans []span) error {
	for _, s := range spans {
		data, err := readAt(r, s.offset, s.length)
		if err != nil {
			return err
		}
		if what, at := findTrace(data); at >= 0 {
			return fmt.Errorf("%s at byte %d", what, s.offset+int64(at))
		}
	}
	return nil
}

// findTrace names something in data that chance does not make, or returns -1. The
// marks are long enough to occur in fewer than one random disk of 100,000.
func findTrace(data []byte) (what string, at int) {
	for _, trace := range []struct{ mark, what string }{
		{"LUKS\xba\xbe", "a LUKS header"},
		{"SKUL\xba\xbe", "a second LUKS header"},
		{"LABELONE", "an LVM label"},
		{"EFI PART", "a partition table"},
		{"_BHRfS_M", "a btrfs superblock"},
		{"\xed\xda\x0c\xed\x02\x00\x00\x00", "an etcd database"},
		{"/registry/", "a Kubernetes key"},
		{"\x00\x00\x00\x00\x00\x00\x00\x00", "data"},
	} {
		if at := bytes.Index(data, []byte(trace.mark)); at >= 0 {
			return trace.what, at
		}
	}
	for at := 0; at+sectorSize <= len(data); at += sectorSize {
		var seen [256]byte
		for _, b := range data[at : at+sectorSize] {
			seen[b] = 1
		}
		if bytes.Count(seen[:], []byte{1}) < fewestValues {
			return "data", at
		}
	}
	return "", -1
}
