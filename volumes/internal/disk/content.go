package disk

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	blockSize = 4 * kib
	// tailSize is kept out of a new filesystem, so that mkfs spares the mark.
	tailSize = mib
	// markText is in a disk's last block from before mkfs until after it. It is on
	// the disk because another machine may have to finish the job.
	markText = "etcd-manager: formatting, format 1\n"
)

// content is what reading a disk shows.
type content struct {
	size       int64
	filesystem int64 // The size that an ext superblock gives, or 0.
	marked     bool  // A format of ours began, and is not known to have ended.
}

func markOffset(size int64) int64 { return (size/blockSize - 1) * blockSize }

func mark() []byte { return append([]byte(markText), make([]byte, blockSize-len(markText))...) }

func readAt(r io.ReaderAt, offset, length int64) ([]byte, error) {
	buf := make([]byte, length)
	if _, err := r.ReadAt(buf, offset); err != nil {
		return nil, fmt.Errorf("the disk cannot be read at byte %d: %w", offset, err)
	}
	return buf, nil
}

func readContent(r io.ReaderAt, size int64) (content, error) {
	if size < 8*mib {
		return content{}, fmt.Errorf("the disk has only %d bytes: it is not ready, or too small", size)
	}
	super, err := readAt(r, kib, kib)
	if err != nil {
		return content{}, err
	}
	last, err := readAt(r, markOffset(size), blockSize)
	if err != nil {
		return content{}, err
	}
	return content{size: size, filesystem: filesystemSize(super), marked: bytes.Equal(last, mark())}, nil
}

// filesystemSize reads an ext superblock, and returns 0 for anything else.
func filesystemSize(super []byte) int64 {
	const blocksLow, logBlockSize, magic, incompat, blocksHigh, is64Bit = 0x4, 0x18, 0x38, 0x60, 0x150, 0x80
	le := binary.LittleEndian
	if len(super) < kib || le.Uint16(super[magic:]) != 0xEF53 || le.Uint32(super[logBlockSize:]) > 6 {
		return 0
	}
	blocks := int64(le.Uint32(super[blocksLow:]))
	if le.Uint32(super[incompat:])&is64Bit != 0 {
		blocks |= int64(le.Uint16(super[blocksHigh:])&0x3fff) << 32
	}
	return blocks * kib << le.Uint32(super[logBlockSize:])
}

// findSuperblock looks where ext filesystems keep their superblock and its first
// backups. It returns an offset, or -1.
func findSuperblock(r io.ReaderAt, size int64) (int64, error) {
	offsets := []int64{kib}
	for _, group := range []int64{1, 3, 5, 7, 9, 25, 27, 49} {
		// For blocks of 1, 2 and 4 KiB.
		offsets = append(offsets, group*8*mib+kib, group*32*mib, group*128*mib)
	}
	for _, offset := range offsets {
		if offset+kib > size {
			continue
		}
		super, err := readAt(r, offset, kib)
		if err != nil || filesystemSize(super) > 0 {
			return offset, err
		}
	}
	return -1, nil
}

type span struct{ offset, length int64 }

// spread is both ends of a disk, and so many samples between.
func spread(size, samples int64) []span {
	const sampleSize, endSize = 16 * kib, 4 * mib
	spans := []span{{0, endSize}, {size - endSize, endSize}}
	for i := range samples {
		offset := size / samples * i / blockSize * blockSize
		spans = append(spans, span{offset, min(sampleSize, size-offset)})
	}
	return spans
}

// findData samples both ends of a disk and 256 places between. It returns the
// offset of a byte that is not zero, or -1. It reads every sample even so, since
// a disk that cannot be read must never be formatted.
func findData(r io.ReaderAt, size int64) (int64, error) {
	found := int64(-1)
	for _, s := range spread(size, 256) {
		data, err := readAt(r, s.offset, s.length)
		if err != nil {
			return -1, err
		}
		if i := slices.IndexFunc(data, func(b byte) bool { return b != 0 }); i >= 0 && found < 0 {
			found = s.offset + int64(i)
		}
	}
	return found, nil
}

// checkBlank decides on a disk in which blkid found no signature.
func checkBlank(r io.ReaderAt, c content, request Request) error {
	data, err := findData(r, c.size)
	if err != nil {
		return err
	}
	if c.marked && c.filesystem == 0 {
		return nil // It was judged before, and mkfs was cut off.
	}
	super, err := findSuperblock(r, c.size)
	switch {
	case err != nil:
		return err
	case super >= 0:
		return fmt.Errorf("the disk holds a damaged ext filesystem (a superblock is at byte %d) and is never formatted: repair it with e2fsck, or replace the volume", super)
	case data < 0 || request.FormatUnrecognised:
		return nil
	}
	if err := checkNoise(r, c.size, request.New); err != nil {
		return fmt.Errorf("the disk has no filesystem, and is not blank (%w): set --format-unrecognised if it may be erased", err)
	}
	return nil
}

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
