package segment

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"etcd-manager/internal/model"
)

// sample is a segment of format 1. It must stay readable for ever.
const sample = "ETCDMLOG\x02" + "\x02t" + "\x0e\x10" + "\x02\x11\x78" +
	"\x14\x00\x04" + "\x00\x02a\x02v\x06\x04\x11" + "\x02\x02b" +
	"\x28\x02\x02" + "\x02\x02a"

func TestFormat(t *testing.T) {
	var b Builder
	put := &mvccpb.Event{Kv: &mvccpb.KeyValue{Key: []byte("a"), Value: []byte("v"), CreateRevision: 3, ModRevision: 7, Version: 2, Lease: -9}}
	del := func(key string, revision int64) *mvccpb.Event {
		return &mvccpb.Event{Type: mvccpb.Event_DELETE, Kv: &mvccpb.KeyValue{Key: []byte(key), ModRevision: revision}}
	}
	b.Add([]*mvccpb.Event{put, del("b", 7)}, time.Unix(0, 10), false)
	b.Add([]*mvccpb.Event{del("a", 8)}, time.Unix(0, 20), true)
	var out bytes.Buffer
	if err := b.Encode(&out, "t", map[int64]int64{-9: 60}, "a note"); err != nil {
		t.Fatal(err)
	}
	encoded := out.Bytes()
	z, err := gzip.NewReader(&out)
	if err != nil {
		t.Fatal(err)
	}
	if plain, err := io.ReadAll(z); err != nil || string(plain) != sample {
		t.Errorf("encoded %q, %v; want %q", plain, err, sample)
	}
	want := &Segment{Token: "t", Leases: map[int64]int64{-9: 60}, Txns: []Txn{
		{Revision: 7, Time: time.Unix(0, 10).UTC(), Changes: []Change{
			{Key: []byte("a"), Value: []byte("v"), CreateRevision: 3, Version: 2, Lease: -9}, {Delete: true, Key: []byte("b")},
		}},
		{Revision: 8, Time: time.Unix(0, 20).UTC(), Late: true, Changes: []Change{{Delete: true, Key: []byte("a")}}},
	}}
	if got, err := Decode(encoded); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("decoded %+v, %v; want %+v", got, err, want)
	}
	for n := range encoded {
		if _, err := Decode(encoded[:n]); err == nil {
			t.Errorf("the first %d bytes decode", n)
		}
	}
}

func TestBadContent(t *testing.T) {
	for n := range len(sample) {
		if _, err := parse([]byte(sample[:n])); err == nil {
			t.Errorf("the first %d bytes parse", n)
		}
	}
	if _, err := parse([]byte(sample + "x")); err == nil {
		t.Error("trailing bytes parse")
	}
	var newer *model.NewerFormatError
	if _, err := parse([]byte(magic + "\x04")); !errors.As(err, &newer) {
		t.Errorf("format 2 gave %v", err)
	}
}

func FuzzSegment(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte(magic + "\x02\x00\x02\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := parse(data)
		if err != nil {
			return
		}
		if len(s.Txns) == 0 {
			t.Fatal("no transaction")
		}
		for i, txn := range s.Txns {
			if txn.Revision < 1 || txn.Revision != s.Txns[0].Revision+int64(i) || len(txn.Changes) == 0 {
				t.Fatalf("transaction %d is %+v", i, txn)
			}
		}
	})
}
