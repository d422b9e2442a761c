package backup

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/klauspost/compress/gzip"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

func gzipped(data []byte) string {
	var out bytes.Buffer
	z := must(gzip.NewWriterLevel(&out, gzip.NoCompression))
	must(z.Write(data))
	check(z.Close())
	return out.String()
}

func TestBadBackupsAreRefused(t *testing.T) {
	t.Parallel()
	live, good := start(t, etcd.BuiltIn()), newStore(t)
	live.fill("/k/", 20, 1000)
	k, stop := keep(t, good.repo(), options(t), live.duty())
	for range 3 {
		awaitLog(t, good.repo(), live.put("/k", "v"))
	}
	stop()
	name, segments := k.Status().Newest, good.keys("changelog/")
	data, metaKey, factsKey := name+"/etcd.backup.gz", name+"/_etcd_backup.meta", good.keys(name + "/etcd-manager_")[0]
	read := func(key string) string { return string(must(os.ReadFile(good.path(key)))) }
	var plain bytes.Buffer
	check(good.repo().Export(t.Context(), model.RestorePoint{Backup: name}, &plain, Workspace{}))
	flipped := bytes.Clone(plain.Bytes())
	flipped[len(flipped)/2] ^= 1

	const gone = "(deleted)"
	for title, c := range map[string]struct {
		files   map[string]string
		request Request
		cause   string
	}{
		"unknown name":       {nil, Request{Name: "2020-01-01T00:00:00Z-000001"}, "there is no backup"},
		"name with a path":   {nil, Request{Name: "../" + name}, "not a backup's name"},
		"name with a suffix": {nil, Request{Name: name + "/../.."}, "not a backup's name"},
		"no backup at all":   {map[string]string{metaKey: gone}, Request{Name: Latest}, "there is no backup"},
		"missing data":       {map[string]string{data: gone}, Request{Name: name}, "missing"},
		"truncated":          {map[string]string{data: read(data)[:300]}, Request{Name: name}, "truncated"},
		"truncated by kOps":  {map[string]string{data: read(data)[:len(read(data))-20], factsKey: gone}, Request{Name: name}, "truncated"},
		"truncated inside":   {map[string]string{data: gzipped(plain.Bytes()[:plain.Len()-4096-32])}, Request{Name: name}, "truncated"},
		"flipped bit":        {map[string]string{data: gzipped(flipped)}, Request{Name: name}, "checksum"},
		"not a snapshot":     {map[string]string{data: gzipped(make([]byte, 50_000))}, Request{Name: name}, "not an etcd snapshot"},
		"broken metadata":    {map[string]string{metaKey: "{"}, Request{Name: name}, "corrupt"},
		"future etcd":        {map[string]string{metaKey: `{"etcd_version": "3.9.0"}`}, Request{Name: name}, "too new"},
		"future format":      {map[string]string{factsKey: `{"format": 99}`}, Request{Name: name}, "run a newer etcd-manager"},
		"gap":                {map[string]string{segments[1]: gone}, Request{Name: Latest}, "gap after revision 22"},
		"gap to a revision":  {map[string]string{segments[0]: gone}, Request{Name: Latest, ToRevision: 24}, "gap after revision 21"},
		"gap to a time":      {map[string]string{segments[1]: gone}, Request{Name: Latest, ToTime: time.Now()}, "gap after revision 22"},
		"truncated segment":  {map[string]string{segments[1]: read(segments[1])[:30]}, Request{Name: Latest}, "--to-revision 22"},
		"misplaced segment":  {map[string]string{segments[1]: read(segments[2])}, Request{Name: Latest}, "belongs at"},
		"revision too high":  {nil, Request{Name: Latest, ToRevision: 25}, "outside the span"},
		"revision too low":   {nil, Request{Name: name, ToRevision: 3}, "outside the span"},
		"time and revision":  {nil, Request{Name: Latest, ToRevision: 22, ToTime: time.Now()}, "not both"},
	} {
		t.Run(title, func(t *testing.T) {
			s, w := newStore(t), workspace(t, live.binary)
			check(os.CopyFS(s.dir, os.DirFS(good.dir)))
			for key, content := range c.files {
				if s.write(key, content); content == gone {
					check(os.Remove(s.path(key)))
				}
			}
			_, err := tryPrepare(t, s.repo(), c.request, w)
			wantRefusal(t, err, c.cause)
			if left := must(os.ReadDir(w.Dir)); len(left) > 0 {
				t.Errorf("it left %v", left)
			}
		})
	}

	t.Run("newer than the binary, whatever the metadata says", func(t *testing.T) {
		for _, metadata := range []string{read(metaKey), "{}"} {
			good.write(metaKey, metadata)
			_, err := tryPrepare(t, good.repo(), Request{Name: name}, workspace(t, release(t, etcdbin.V36)))
			wantRefusal(t, err, "too new for etcd 3.6")
		}
	})
	t.Run("an outage is no refusal", func(t *testing.T) {
		for _, key := range []string{data, segments[1]} {
			r := must(Open(cutOff{good, key}, Encryption{}))
			_, err := r.Prepare(t.Context(), model.RestorePoint{Backup: name, Revision: 24}, workspace(t, live.binary))
			if !errors.Is(err, io.ErrUnexpectedEOF) || IsRefusal(err) {
				t.Errorf("a broken connection at %s gave %v", key, err)
			}
		}
	})
	t.Run("a damaged snapshot is neither stored nor installed", func(t *testing.T) {
		s := newStore(t)
		_, err := s.repo().write(t.Context(), source{open: func(context.Context, *catalog.Snapshot) (io.ReadCloser, error) {
			return io.NopCloser(bytes.NewReader(flipped)), nil
		}})
		if err == nil || !strings.Contains(err.Error(), "checksum") || len(s.keys("")) > 0 {
			t.Errorf("got %v, and the store holds %v", err, s.keys(""))
		}
		s.write("file", string(flipped))
		g := model.Generation{Token: "t", EtcdVersion: live.binary.Actual, Founders: []model.Founder{{Name: "a", PeerURLs: []string{"http://127.0.0.1:1"}}}}
		wantRefusal(t, Install(t.Context(), s.path("file"), s.path("data"), "a", g), "cannot be installed")
		if left := must(os.ReadDir(s.dir)); len(left) != 1 {
			t.Errorf("it left %v", left)
		}
		wantRefusal(t, Install(t.Context(), s.path("file"), s.dir, "a", g), "in the way")
	})
}

// cutOff is a store whose connection breaks in the middle of one object.
type cutOff struct {
	store.Store
	key string
}

func (s cutOff) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	body, err := s.Store.Get(ctx, key)
	if err != nil || key != s.key {
		return body, err
	}
	defer body.Close()
	data := must(io.ReadAll(body))
	return io.NopCloser(io.MultiReader(bytes.NewReader(data[:len(data)*3/4]), iotest.ErrReader(io.ErrUnexpectedEOF))), nil
}

func TestNothingTakesTheLastFreeSpace(t *testing.T) {
	t.Parallel()
	need.Root(t)
	disk := t.TempDir()
	run(t, need.Program(t, "mount"), "-t", "tmpfs", "-o", "size=72m", "tmpfs", disk)
	t.Cleanup(func() { run(t, need.Program(t, "umount"), disk) })
	live, elsewhere := start(t, etcd.BuiltIn()), newStore(t)
	noise := make([]byte, 8<<20)
	must(rand.NewChaCha8([32]byte{}).Read(noise))
	for i := range 8 {
		live.put(string(rune('a'+i)), string(noise[i<<20:][:1<<20]))
	}
	opts := options(t)
	opts.WorkDir = filepath.Join(disk, "work")

	// A store elsewhere needs no local space at all.
	point := model.RestorePoint{Backup: must(NewKeeper(elsewhere.repo(), opts).Snapshot(t.Context(), live.duty()))}
	_, err := NewKeeper(storeAt(filepath.Join(disk, "store")).repo(), opts).Snapshot(t.Context(), live.duty())
	if err == nil || !strings.Contains(err.Error(), "too little disk space") {
		t.Errorf("a backup onto etcd's own disk gave %v", err)
	}
	w := Workspace{Dir: opts.WorkDir, Binary: live.binary}
	_, err = elsewhere.repo().Prepare(t.Context(), point, w)
	wantRefusal(t, err, "too little disk space")
	_, err = elsewhere.repo().Verify(t.Context(), point, w)
	wantRefusal(t, err, "too little disk space")
	live.kill()
	_, err = PrepareSurvivor(t.Context(), live.dataDir, w)
	wantRefusal(t, err, "too little disk space")
	if used := fsutil.Size(disk); used > 0 {
		t.Errorf("%d bytes were left behind", used)
	}
}
