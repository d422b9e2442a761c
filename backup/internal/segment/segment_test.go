package segment

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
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

func TestOneHugeTransactionOpens(t *testing.T) {
	var b Builder
	value := bytes.Repeat([]byte("0123456"), UsualSize/3)
	b.Add([]*mvccpb.Event{{Kv: &mvccpb.KeyValue{Key: []byte("a"), Value: []byte("v"), ModRevision: 7}}}, time.Unix(0, 10), false)
	events := []*mvccpb.Event{{Kv: &mvccpb.KeyValue{Key: []byte("a"), Value: value, ModRevision: 8}}}
	events = append(events, slices.Repeat([]*mvccpb.Event{{Type: mvccpb.Event_DELETE, Kv: &mvccpb.KeyValue{Key: []byte("/registry/pods/a")}}}, 300_000)...)
	b.Add(events, time.Unix(0, 20), false)
	var out bytes.Buffer
	need.NoError(t, b.Encode(&out, "t", nil, ""))

	s, err := Decode(out.Bytes())
	need.NoError(t, err)
	if got := s.Txns[1].Changes; len(got) != len(events) || !bytes.Equal(got[0].Value, value) {
		t.Errorf("decoded %d of %d changes, or another value", len(got), len(events))
	}
	want := []Txn{{Revision: 7, Time: time.Unix(0, 10).UTC()}, {Revision: 8, Time: time.Unix(0, 20).UTC()}}
	if s, err := Skim(bytes.NewReader(out.Bytes())); err != nil || s.Token != "t" || !reflect.DeepEqual(s.Txns, want) {
		t.Errorf("skimmed %+v, %v", s, err)
	}
	_, err = Decode(out.Bytes()[:out.Len()-1])
	need.Error(t, err, "truncated")
}

func TestABombIsRefusedInLittleMemory(t *testing.T) {
	gzipped := func(plain []byte) []byte {
		var out bytes.Buffer
		z := gzip.NewWriter(&out)
		_, err := z.Write(plain)
		need.NoError(t, errors.Join(err, z.Close()))
		return out.Bytes()
	}
	const onePut = magic + "\x02\x02t\x02\x02\x00" + "\x00\x00\x02" + "\x00\x02a"
	zeros := bytes.Repeat(gzipped(make([]byte, 1<<20)), 64)
	for start, want := range map[string]string{
		"":     "not a change log segment",
		sample: "do not match",
		string(binary.AppendVarint([]byte(onePut), MaxSize)):   "larger than the limit",
		string(binary.AppendVarint([]byte(onePut), MaxSize/2)): "do not match",
	} {
		bomb := append(gzipped([]byte(start)), zeros...)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Decode(bomb)
		runtime.ReadMemStats(&after)
		need.Error(t, err, want)
		if used := after.TotalAlloc - before.TotalAlloc; used > 8*UsualSize {
			t.Errorf("after %q it took %d MiB", start, used>>20)
		}
	}
}

func FuzzSegment(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte(magic + "\x02\x00\x02\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := parse(data)
		// The smallest window has the most seams.
		start := slices.Clone(data[:min(len(data), binary.MaxVarintLen64)])
		skim := reader{rest: start, window: make([]byte, binary.MaxVarintLen64), size: int64(len(start)), more: bytes.NewReader(data[len(start):])}
		if _, skimErr := skim.segment(); (skimErr == nil) != (err == nil) {
			t.Fatalf("parsing gives %v, and skimming %v", err, skimErr)
		}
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
