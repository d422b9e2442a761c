package dbstream

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

// churned returns a database file whose free pages hold old versions, and the values that it has by revision.
func churned(t testing.TB, rounds, valueSize int) (file []byte, values map[int64]string) {
	path := filepath.Join(t.TempDir(), "db")
	db, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true, PageSize: 4096})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	random, values, revision := rand.New(rand.NewPCG(3, 4)), map[int64]string{}, int64(0)
	key := func(revision int64) []byte {
		return append(binary.BigEndian.AppendUint64(nil, uint64(revision)), "_\x00\x00\x00\x00\x00\x00\x00\x00"...)
	}
	write := func(tx *bolt.Tx, bucket string, value string) error {
		b, err := tx.CreateBucketIfNotExists([]byte(bucket))
		if err != nil {
			return err
		}
		kv, err := proto.Marshal(&mvccpb.KeyValue{Key: []byte("k"), Value: []byte(value), CreateRevision: 1, Version: 2, Lease: -3})
		if err != nil {
			return err
		}
		if err := b.Put(key(revision), kv); err != nil || bucket != "key" {
			return err
		}
		values[revision] = value
		if old := 1 + random.Int64N(2*revision); old < revision {
			delete(values, old)
			return b.Delete(key(old))
		}
		return nil
	}
	for range rounds {
		err := db.Update(func(tx *bolt.Tx) (err error) {
			for i := 0; i < 5 && err == nil; i++ {
				revision++
				err = write(tx, []string{"key", "key", "key", "look-alike", "key"}[i], fmt.Sprint(revision, strings.Repeat("v", random.IntN(valueSize))))
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if file, err = os.ReadFile(path); err != nil {
		t.Fatal(err)
	}
	return file, values
}

func scan(file []byte, chunk int) (values map[int64]string, err error) {
	var all []Version
	s := NewScanner(func(v *Version) error {
		all = append(all, *v)
		all[len(all)-1].Value = bytes.Clone(v.Value)
		return nil
	})
	for part := range slices.Chunk(file, chunk) {
		if _, err := s.Write(part); err != nil {
			return nil, err
		}
	}
	if err := s.Flush(); err != nil {
		return nil, err
	}
	inUse, err := s.InUse()
	values = map[int64]string{}
	for _, v := range all {
		if inUse.Has(v.Page) && v.CreateRevision == 1 && v.Version == 2 && v.Lease == -3 {
			values[v.Revision] += string(v.Value)
		}
	}
	return values, err
}

func TestScannerFindsOnlyWhatIsInUse(t *testing.T) {
	// An odd or even number of rounds decides which meta page is the newer.
	for _, c := range []struct{ rounds, valueSize int }{{1, 10}, {2, 10}, {301, 100}, {400, 3000}, {20, 100_000}} {
		file, want := churned(t, c.rounds, c.valueSize)
		for _, chunk := range []int{37, 4096, 512 << 10} {
			if got, err := scan(file, chunk); err != nil || !maps.Equal(got, want) {
				t.Errorf("%+v in chunks of %d: %d values of %d, %v", c, chunk, len(got), len(want), err)
			}
		}
	}
}

func TestScannerRefusesAPageThatIsLost(t *testing.T) {
	file, want := churned(t, 30, 1000)
	refused := 0
	for start := 2 * 4096; start < len(file); start += 4096 {
		damaged := bytes.Clone(file)
		clear(damaged[start : start+headerSize])
		if got, err := scan(damaged, 4096); err != nil {
			refused++
		} else if len(got) != len(want) {
			t.Errorf("without page %d it found %d values of %d, and no fault", start/4096, len(got), len(want))
		}
	}
	if refused == 0 {
		t.Error("no damage was noticed")
	}
}

func FuzzScanner(f *testing.F) {
	file, _ := churned(f, 2, 1000)
	f.Add(file)
	f.Fuzz(func(t *testing.T, file []byte) {
		whole, wholeErr := scan(file, len(file)+1)
		if pieces, err := scan(file, 1000); !maps.Equal(whole, pieces) || (err == nil) != (wholeErr == nil) {
			t.Errorf("whole: %d values, %v; in pieces: %d, %v", len(whole), wholeErr, len(pieces), err)
		}
	})
}
