package spill

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestSpoolLeavesNothingReadable(t *testing.T) {
	dir := t.TempDir()
	s, want := NewSpool(dir, 100), []byte{}
	defer s.Close()
	for i := range 300 {
		part := fmt.Appendf(nil, "password %d %s", i, strings.Repeat("x", i%150))
		if _, err := s.Write(part); err != nil {
			t.Fatal(err)
		}
		want = append(want, part...)
	}
	for offset := 0; offset < len(want); offset += 37 {
		got := make([]byte, 200)
		n, err := s.ReadAt(got, int64(offset))
		if !bytes.Equal(got[:n], want[offset:min(offset+200, len(want))]) || (err != nil) != (n < 200) {
			t.Fatalf("at %d: %q, %v", offset, got[:n], err)
		}
	}
	stored, err := io.ReadAll(io.NewSectionReader(s.file, 0, s.flushed))
	if names, _ := os.ReadDir(dir); err != nil || len(stored) == 0 || bytes.Contains(stored, []byte("password")) || len(names) > 0 {
		t.Errorf("the file is %v, with %.80q: %v", names, stored, err)
	}
}

func TestSpoolNamesTheFixForAMissingDirectory(t *testing.T) {
	s := NewSpool(t.TempDir()+"/missing", 1)
	_, first := s.Write([]byte("held"))
	if _, err := s.Write([]byte("spilt")); first != nil || err == nil || !strings.Contains(err.Error(), "TMPDIR") {
		t.Errorf("got %v, then %v", first, err)
	}
}

func TestSorterOrdersWhateverItsLimit(t *testing.T) {
	for _, limit := range []int{1, 300, 1 << 20} {
		random, spool := rand.New(rand.NewPCG(1, 2)), NewSpool(t.TempDir(), limit)
		defer spool.Close()
		sorter := NewSorter(spool, limit)
		var want, got [][]string
		for range 2000 {
			pair := []string{"a\x00a\xff"[:random.IntN(5)], strings.Repeat(fmt.Sprint(random.IntN(500)), random.IntN(3))}
			if err := sorter.Add([]byte(pair[0]), []byte(pair[1])); err != nil {
				t.Fatal(err)
			}
			want = append(want, pair)
		}
		slices.SortFunc(want, slices.Compare)
		err := sorter.Drain(t.Context(), func(name, rest []byte) error {
			got = append(got, []string{string(name), string(rest)})
			return nil
		})
		if err != nil || !slices.EqualFunc(got, want, slices.Equal) {
			t.Errorf("with a limit of %d, got %d pairs of %d: %v", limit, len(got), len(want), err)
		}
	}
}
