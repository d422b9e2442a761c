package store

const (
	// maxParts is Scaleway's limit. AWS and most others allow 10,000.
	maxParts = 1000
	// partSize is that of the first parts, and so of all for an object under 3.9 GiB.
	partSize = 8 << 20
	// uploadMemory bounds the parts that a Put holds at once, unless one alone is larger.
	uploadMemory = 3 * partSize
)

// sizeOfPart takes a part's number, from 1. A stream does not tell its length, so the parts
// grow as they run out. Each is held in memory: 32 MiB up to 11.7 GiB, 64 MiB up to 19.5 GiB,
// and under 3% of what was sent up to the limit of 88 GiB.
func sizeOfPart(number int) int {
	switch {
	case number <= 500:
		return partSize
	case number <= 750:
		return 32 << 20
	case number <= 875:
		return 64 << 20
	case number <= 950:
		return 256 << 20
	}
	return 1 << 30
}

// partBuffers lends the memory of one upload. Only one goroutine may take.
type partBuffers struct {
	free  chan []byte
	total int // The bytes of all that are lent or free.
}

// newPartBuffers counts the first part as lent.
func newPartBuffers() *partBuffers {
	return &partBuffers{free: make(chan []byte, uploadMemory/partSize), total: partSize}
}

// take returns an empty buffer, and waits for parts on their way if there is no room for it.
func (p *partBuffers) take(size int) []byte {
	for p.total > 0 && p.total+size > uploadMemory {
		buf := <-p.free
		if cap(buf) == size {
			return buf[:0]
		}
		p.total -= cap(buf)
	}
	p.total += size
	return make([]byte, 0, size)
}

func (p *partBuffers) giveBack(buf []byte) { p.free <- buf }
