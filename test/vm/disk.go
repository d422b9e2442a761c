package vm

import (
	"io"
	"maps"
	"slices"
	"sync"
)

const blockSize = 4096

type block = [blockSize]byte

// Request is a write or a flush that a guest asks of a disk.
type Request struct {
	Flush  bool
	Offset int64
	Data   []byte
}

// Disk is a drive with a volatile write cache, in the test's memory. With a file in
// its place, writes that were never flushed would outlive the emulator in the host's cache.
type Disk struct {
	base io.ReaderAt // Nil reads as zeros.

	mu              sync.Mutex
	size            int64
	durable, cached map[int64]*block
	intercept       func(Request) bool
}

// NewDisk makes a blank disk.
func NewDisk(size int64) *Disk {
	return &Disk{size: size, durable: map[int64]*block{}, cached: map[int64]*block{}}
}

// Size is the disk's size in bytes.
func (d *Disk) Size() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.size
}

// Grow enlarges the disk. A guest sees that at its next boot.
func (d *Disk) Grow(size int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.size = size
}

// Intercept shows f each request before it is carried out. Once f returns true, the
// disk does and answers no more on that connection. Nil ends the watch.
func (d *Disk) Intercept(f func(Request) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.intercept = f
}

// losePower empties the cache, and returns how many blocks were lost. A drive may have
// written any of them already: those for which written is true.
func (d *Disk) losePower(written func() bool) (lost int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, number := range slices.Sorted(maps.Keys(d.cached)) {
		if written() {
			d.durable[number] = d.cached[number]
		} else {
			lost++
		}
	}
	clear(d.cached)
	d.intercept = nil
	return lost
}

func (d *Disk) read(data []byte, offset int64) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(data) > 0 {
		b, err := d.block(offset / blockSize)
		if err != nil {
			return err
		}
		n := copy(data, b[offset%blockSize:])
		data, offset = data[n:], offset+int64(n)
	}
	return nil
}

// apply carries out a request, unless it is intercepted.
func (d *Disk) apply(r Request) (done bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.intercept != nil && d.intercept(r) {
		return false, nil
	}
	if r.Flush {
		maps.Copy(d.durable, d.cached)
		clear(d.cached)
	}
	for data, offset := r.Data, r.Offset; len(data) > 0; {
		b, err := d.block(offset / blockSize)
		if err != nil {
			return false, err
		}
		n := copy(b[offset%blockSize:], data)
		d.cached[offset/blockSize] = &b
		data, offset = data[n:], offset+int64(n)
	}
	return true, nil
}

func (d *Disk) block(number int64) (b block, err error) {
	switch {
	case d.cached[number] != nil:
		b = *d.cached[number]
	case d.durable[number] != nil:
		b = *d.durable[number]
	case d.base != nil:
		_, err = d.base.ReadAt(b[:], number*blockSize)
	}
	return b, err
}
