package backup_test

import (
	"bytes"
	"context"
	"io"
	"os"
	"testing"
	"time"

	"filippo.io/age"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/segment"
	"etcd-manager/internal/store"
	. "etcd-manager/test/backuptest"
	"etcd-manager/test/storetest"
)

// rationed fails a download after so many bytes.
type rationed struct {
	store.Store
	bytes int64
}

func (s *rationed) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	body, err := s.Store.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	return &ration{body, s.bytes}, nil
}

type ration struct {
	io.ReadCloser
	left int64
}

func (r *ration) Read(p []byte) (int, error) {
	if r.left <= 0 {
		return 0, ErrDown
	}
	n, err := r.ReadCloser.Read(p)
	r.left -= int64(n)
	return n, err
}

func TestALargeSegmentIsReadOnlyAsFarAsNeeded(t *testing.T) {
	identity := Must(age.GenerateX25519Identity())
	value := Must(io.ReadAll(storetest.Noise(2 * segment.UsualSize)))
	for _, to := range []backup.Recipients{nil, {identity.Recipient()}} {
		ctx, dir, now := t.Context(), NewStore(t), time.Now()
		limited := &rationed{dir, 3 * segment.UsualSize}
		r := Must(backup.Open(limited, backup.Encryption{IdentityFile: IdentityFile(t, identity)}))
		var b segment.Builder
		b.Add([]*mvccpb.Event{{Kv: &mvccpb.KeyValue{Key: []byte("a"), Value: value, ModRevision: 2}}}, now, false)
		s := catalog.Segment{Token: "first", First: 2, Last: 2, FirstTime: now, LastTime: now, Encrypted: to != nil}
		Check(r.PutSegment(ctx, s, to, &b, nil, backup.Note{LacksTTLs: true}))

		if txns := Must(r.ReadSegment(ctx, s)); !bytes.Equal(txns[0].Changes[0].Value, value) {
			t.Error("the value has changed")
		}

		limited.bytes = 64 << 10
		if end := Must(r.ReadEnding(ctx, Must(r.Catalog(ctx)), s.Token)); !end.Note.LacksTTLs {
			t.Errorf("the note is lost: %+v", end)
		}
		limited.bytes = 0
		if _, err := r.ReadEnding(ctx, Must(r.Catalog(ctx)), s.Token); err == nil {
			t.Error("a store that fails is taken for a segment without a note")
		}
		limited.bytes = segment.UsualSize * 3 / 2
		if _, err := r.ReadSegment(ctx, s); err == nil || backup.IsRefusal(err) {
			t.Errorf("a store that fails gives %v", err)
		}

		limited.bytes = 3 * segment.UsualSize
		Check(os.Truncate(dir.Path(s.Key()), 2*segment.MaxSize))
		_, err := r.ReadSegment(ctx, s)
		WantRefusal(t, err, "corrupt")
	}
}

func TestACheckStopsReadingAHugeSegment(t *testing.T) {
	dir, now := NewStore(t), time.Now()
	key := catalog.Segment{Token: "first", First: 2, Last: 2, FirstTime: now, LastTime: now}.Key()
	dir.Write(key, "")
	Check(os.Truncate(dir.Path(key), 4*segment.MaxSize))
	r := Must(backup.Open(&rationed{dir, 2 * segment.MaxSize}, backup.Encryption{}))
	if found := Must(r.Check(t.Context(), backup.CheckOptions{})); len(found.Damaged) != 1 || found.Damaged[0].Problem != segment.ErrTooLarge.Error() {
		t.Errorf("found %+v", found)
	}
}
