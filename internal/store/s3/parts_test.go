package s3

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"etcd-manager/test/need"
	"etcd-manager/test/s3server"
	"etcd-manager/test/storetest"
)

// The upload is made at a 64th of its size: the same parts, with a block for each MiB.
const (
	scale = 64
	block = 1 << 20 / scale
)

// numbered is a stream of blocks that each start with their own number.
type numbered struct {
	next, count uint64
	// arrived counts the bytes that the server has, and peakAhead the most that were read beyond those.
	arrived   atomic.Uint64
	peakAhead uint64
}

func (n *numbered) Read(p []byte) (int, error) {
	if n.next == n.count*block {
		return 0, io.EOF
	}
	if n.next%block == 0 {
		binary.BigEndian.PutUint64(p, n.next/block)
	}
	size := min(uint64(len(p)), block-n.next%block)
	n.next += size
	n.peakAhead = max(n.peakAhead, n.next-n.arrived.Load())
	return int(size), nil
}

// sink is an S3 service with Scaleway's limit. Of each part it keeps only the blocks' numbers.
type sink struct {
	mu     sync.Mutex
	parts  map[int][]uint64
	source *numbered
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
		s.source.arrived.Add(uint64(len(blocks)) * block)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.parts[number] = blocks
		w.Header().Set("ETag", strconv.Itoa(number))
	}
}

func TestEightGiBFitInAThousandParts(t *testing.T) {
	const blocks = 8 << 10
	s := &sink{parts: map[int][]uint64{}, source: &numbered{count: blocks}}
	server := httptest.NewServer(s)
	defer server.Close()
	b := open(t, "scw://bucket", s3server.Env(server.URL)...)
	b.partSize /= scale
	need.NoError(t, b.Put(t.Context(), "big", s.source))
	next := uint64(0)
	for number := 1; number <= len(s.parts); number++ {
		for _, got := range s.parts[number] {
			if got != next {
				t.Fatalf("part %d has block %d in place of %d", number, got, next)
			}
			next++
		}
	}
	if held := s.source.peakAhead / block; next != blocks || held > 32 {
		t.Errorf("%d of %d blocks arrived in %d parts, and %d were held at once", next, blocks, len(s.parts), held)
	}
}

func TestPartsAreEqualOnceTheServerHasMinded(t *testing.T) {
	var mu sync.Mutex
	sizes := map[int64]bool{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		mu.Lock()
		defer mu.Unlock()
		switch query := r.URL.Query(); {
		case query.Has("partNumber"):
			sizes[size] = true
		case query.Has("uploads"):
			clear(sizes)
			fmt.Fprint(w, "<Result><UploadId>1</UploadId></Result>")
		case r.Method == http.MethodPost && len(sizes) > 1:
			http.Error(w, "<Error><Code>InvalidPart</Code></Error>", http.StatusBadRequest)
		case r.Method == http.MethodPost:
			fmt.Fprint(w, "<Result></Result>")
		}
	}))
	defer server.Close()
	b := open(t, "s3://bucket", s3server.Env(server.URL)...)
	b.partSize = 16
	need.Error(t, b.Put(t.Context(), "big", storetest.Noise(16*(maxParts+4))), "InvalidPart")
	need.NoError(t, b.Put(t.Context(), "big", storetest.Noise(16*(maxParts+4))))
	if r2 := open(t, "s3://bucket", s3server.Env("account.r2.cloudflarestorage.com")...); !r2.equalParts.Load() {
		t.Error("R2 would have to refuse an upload first")
	}
}

func TestEightGiBReuseTheirBuffers(t *testing.T) {
	buffers, buf := newPartBuffers(partSize), make([]byte, 0, partSize)
	made, total := map[*byte]bool{}, 0
	for number, sent := 2, 0; sent < 8<<30; number++ {
		if start := &buf[:1][0]; !made[start] {
			made[start] = true
			total += cap(buf)
		}
		sent += cap(buf)
		buffers.giveBack(buf)
		buf = buffers.take(sizeOfPart(number, partSize))
	}
	if total > 64<<20 {
		t.Errorf("the buffers took %d MiB in all", total>>20)
	}
}

func TestPartsHoldAsMuchAsTenThousandSmallOnes(t *testing.T) {
	total := 0
	for number := 1; number <= maxParts; number++ {
		if size := sizeOfPart(number, partSize); size > max(partSize, total*3/100) {
			t.Fatalf("part %d takes %d bytes of memory after only %d were sent", number, size, total)
		}
		total += sizeOfPart(number, partSize)
	}
	if total < 10000*partSize {
		t.Errorf("only %d GiB fit", total>>30)
	}
}
