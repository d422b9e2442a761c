package disk

import (
	"bytes"
	"errors"
	"io"
	"syscall"
	"testing"
)

// failing is a disk of zeros that cannot be read at one offset.
type failing struct{ at int64 }

func (f failing) ReadAt(p []byte, offset int64) (int, error) {
	if offset <= f.at && f.at < offset+int64(len(p)) {
		return 0, syscall.EIO
	}
	return len(p), nil
}

func TestUnreadableDiskIsNeverBlank(t *testing.T) {
	const size = 1024 * mib
	blank := func(r io.ReaderAt, marked bool) error {
		return checkBlank(r, content{size: size, marked: marked}, Request{FormatUnrecognised: true})
	}
	if err := blank(failing{-1}, false); err != nil {
		t.Fatalf("a disk of zeros: %v", err)
	}
	for _, at := range []int64{0, 3 * mib, size / 2, size - 1} {
		for _, marked := range []bool{false, true} {
			if err := blank(failing{at}, marked); !errors.Is(err, syscall.EIO) {
				t.Errorf("unreadable at %d, marked %v: %v", at, marked, err)
			}
		}
	}
}

func FuzzFilesystemSize(f *testing.F) {
	super := bytes.Repeat([]byte{0xff}, kib)
	copy(super[0x18:], []byte{6, 0, 0, 0})
	copy(super[0x38:], []byte{0x53, 0xef})
	f.Add(super)
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, data []byte) {
		if size := filesystemSize(data); size < 0 || size%kib != 0 {
			t.Errorf("size %d", size)
		}
	})
}
