package dbstream

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"

	bolt "go.etcd.io/bbolt"
)

// database returns a file shaped like etcd's, whose last key has a revision. Its
// free pages hold later ones.
func database(t testing.TB, revision, valueSize, otherBuckets int) []byte {
	db, err := bolt.Open(filepath.Join(t.TempDir(), "db"), 0o600, &bolt.Options{NoSync: true, PageSize: 4096})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	random := rand.New(rand.NewPCG(1, 2))
	key := func(i int) []byte {
		return append(binary.BigEndian.AppendUint64(nil, uint64(i)), "_\x00\x00\x00\x00\x00\x00\x00\x00"...)
	}
	each := func(from, to int, f func(tx *bolt.Tx, keys *bolt.Bucket, i int) error) {
		err := db.Update(func(tx *bolt.Tx) error {
			keys, err := tx.CreateBucketIfNotExists([]byte("key"))
			for i := from; i <= to && err == nil; i++ {
				err = f(tx, keys, i)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	each(1, otherBuckets, func(tx *bolt.Tx, _ *bolt.Bucket, i int) error {
		b, err := tx.CreateBucket(fmt.Append(nil, "bucket", i))
		if err != nil {
			return err
		}
		return b.Put(key(1e6), make([]byte, 900))
	})
	each(2, revision+50, func(_ *bolt.Tx, keys *bolt.Bucket, i int) error {
		return keys.Put(key(i), make([]byte, random.IntN(valueSize)))
	})
	each(revision+1, revision+50, func(_ *bolt.Tx, keys *bolt.Bucket, i int) error { return keys.Delete(key(i)) })
	var out bytes.Buffer
	if err := db.View(func(tx *bolt.Tx) error { _, err := tx.WriteTo(&out); return err }); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestTrackerFindsTheRevision(t *testing.T) {
	for _, c := range []struct{ revision, valueSize, otherBuckets int }{
		{1, 10, 0}, {3, 10, 2}, {3, 10, 12}, {500, 100, 0}, {3000, 3000, 12}, {40, 100_000, 3},
	} {
		data := database(t, c.revision, c.valueSize, c.otherBuckets)
		for _, chunk := range []int{37, 4096, 32 << 10} {
			tracker := NewTracker(1)
			for part := range slices.Chunk(data, chunk) {
				_, _ = tracker.Write(part)
			}
			if got := tracker.Revision(); got != int64(c.revision) || tracker.head.Size != int64(len(data)) {
				t.Errorf("%+v in chunks of %d: revision %d, size %d of %d", c, chunk, got, tracker.head.Size, len(data))
			}
		}
	}
}

func TestCheckerInAnyChunks(t *testing.T) {
	body := bytes.Repeat([]byte("0123456789abcdef"), 64)
	sum := sha256.Sum256(body)
	good := append(body, sum[:]...)
	for chunk := 1; chunk < 100; chunk++ {
		for i, data := range [][]byte{good, good[:len(good)-1], good[512:], body} {
			c := NewChecker()
			for part := range slices.Chunk(data, chunk) {
				_, _ = c.Write(part)
			}
			if got, err := c.Finish(); (i == 0) != (err == nil) || err == nil && got != fmt.Sprintf("%x", sha256.Sum256(good)) {
				t.Errorf("case %d in chunks of %d: %s, %v", i, chunk, got, err)
			}
		}
	}
}

func FuzzTracker(f *testing.F) {
	f.Add(database(f, 3, 10, 1))
	f.Fuzz(func(t *testing.T, data []byte) {
		tracker := NewTracker(2)
		if n, err := tracker.Write(data); n != len(data) || err != nil || tracker.Revision() < 2 {
			t.Errorf("wrote %d, %v, with revision %d", n, err, tracker.Revision())
		}
	})
}
