package s3

const (
	// maxParts is Scaleway's limit. AWS and most others allow 10,000.
	maxParts = 1000
	// maxEqualParts is the limit of a server that wants all parts but the last equal, as Cloudflare's R2 does.
	maxEqualParts = 10000
	// firstParts is how many parts there are before they grow.
	firstParts = 500
	// partSize is that of the first parts, and so of all for an object under 3.9 GiB.
	partSize = 8 << 20
	// partsInMemory is how many of the first parts a Put holds at once. It holds a larger one alone.
	partsInMemory = 3
)

// sizeOfPart takes a part's number, from 1, and the size of the first. A
// stream does not tell its length, so the parts
// grow as they run out. Each is held in memory: 32 MiB up to 11.7 GiB, 64 MiB up to 19.5 GiB,
// and under 3% of what was sent up to the limit of 88 GiB.
func sizeOfPart(number, first int) int {
	switch {
	case number <= firstParts:
		return first
	case number <= 750:
		return 4 * first
	case number <= 875:
		return 8 * first
	case number <= 950:
		return 32 * first
	}
	return 128 * first
}

// partBuffers lends the memory of one upload. Only one goroutine may take.
type partBuffers struct {
	free         chan []byte
	total, limit int // Total is the bytes of all that are lent or free.
}

// newPartBuffers counts the first part as lent.
func newPartBuffers(first int) *partBuffers {
	return &partBuffers{free: make(chan []byte, partsInMemory), total: first, limit: partsInMemory * first}
}

// take returns an empty buffer, and waits for parts on their way if there is no room for it.
func (p *partBuffers) take(size int) []byte {
	for p.total > 0 && p.total+size > p.limit {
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
