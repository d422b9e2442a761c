package store

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"etcd-manager/test/need"
	"etcd-manager/test/s3server"
)

const block = 1 << 20

// numbered is a stream of blocks that each start with their own number.
type numbered struct{ next, count uint64 }

func (n *numbered) Read(p []byte) (int, error) {
	if n.next == n.count*block {
		return 0, io.EOF
	}
	if n.next%block == 0 {
		binary.BigEndian.PutUint64(p, n.next/block)
	}
	size := min(uint64(len(p)), block-n.next%block)
	n.next += size
	return int(size), nil
}

// sink is an S3 service with Scaleway's limit. Of each part it keeps only the blocks' numbers.
type sink struct {
	mu       sync.Mutex
	parts    map[int][]uint64
	peakHeap uint64
}

func (s *sink) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	number, _ := strconv.Atoi(r.URL.Query().Get("partNumber"))
	switch {
	case r.Method == http.MethodPost:
		fmt.Fprint(w, "<Result><UploadId>1</UploadId></Result>")
	case number > 1000:
		_, _ = io.Copy(io.Discard, r.Body)
		http.Error(w, "<Error><Code>InvalidArgument</Code><Message>Part number must be an integer between 1 and 1000</Message></Error>", http.StatusBadRequest)
	case number > 0:
		var blocks []uint64
		for n := uint64(0); binary.Read(r.Body, binary.BigEndian, &n) == nil; {
			blocks = append(blocks, n)
			_, _ = io.CopyN(io.Discard, r.Body, block-8) // A short block shows in the numbers.
		}
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.parts[number], s.peakHeap = blocks, max(s.peakHeap, memory.HeapAlloc)
		w.Header().Set("ETag", strconv.Itoa(number))
	}
}

func TestEightGiBFitInAThousandParts(t *testing.T) {
	const blocks = 8 << 10
	s := &sink{parts: map[int][]uint64{}}
	server := httptest.NewServer(s)
	defer server.Close()
	s3server.Setenv(t, server.URL)
	runtime.GC()
	need.NoError(t, open(t, "scw://bucket").Put(t.Context(), "big", &numbered{count: blocks}))
	next := uint64(0)
	for number := 1; number <= len(s.parts); number++ {
		for _, got := range s.parts[number] {
			if got != next {
				t.Fatalf("part %d has block %d in place of %d", number, got, next)
			}
			next++
		}
	}
	t.Logf("%d parts, with a heap of at most %d MiB", len(s.parts), s.peakHeap>>20)
	if next != blocks || s.peakHeap > 96<<20 {
		t.Errorf("%d of %d blocks arrived, or the heap was above 96 MiB", next, blocks)
	}
}

func TestPartsHoldAsMuchAsTenThousandSmallOnes(t *testing.T) {
	total := 0
	for number := 1; number <= maxParts; number++ {
		if size := sizeOfPart(number); size > max(partSize, total*3/100) {
			t.Fatalf("part %d takes %d bytes of memory after only %d were sent", number, size, total)
		}
		total += sizeOfPart(number)
	}
	if total < 10000*partSize {
		t.Errorf("only %d GiB fit", total>>30)
	}
}
