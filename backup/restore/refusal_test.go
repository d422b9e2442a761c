package restore_test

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

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/keeper"
	"etcd-manager/backup/restore"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	. "etcd-manager/test/backuptest"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

func gzipped(data []byte) string {
	var out bytes.Buffer
	z := Must(gzip.NewWriterLevel(&out, gzip.NoCompression))
	Must(z.Write(data))
	Check(z.Close())
	return out.String()
}

func TestBadBackupsAreRefused(t *testing.T) {
	t.Parallel()
	live, good := Start(t, etcd.BuiltIn()), NewStore(t)
	live.Fill("/k/", 20, 1000)
	k, stop := Keep(t, good.Repo(), Options(t), live.Duty())
	for range 3 {
		AwaitLog(t, good.Repo(), live.Set("/k", "v"))
	}
	stop()
	name, segments := k.Status().Newest, good.Keys("changelog/")
	data, metaKey, factsKey := name+"/etcd.backup.gz", name+"/_etcd_backup.meta", good.Keys(name + "/etcd-manager_")[0]
	read := func(key string) string { return string(Must(os.ReadFile(good.Path(key)))) }
	var plain bytes.Buffer
	Check(restore.Export(t.Context(), good.Repo(), model.RestorePoint{Backup: name}, &plain, restore.Workspace{}))
	flipped := bytes.Clone(plain.Bytes())
	flipped[len(flipped)/2] ^= 1

	const gone = "(deleted)"
	for title, c := range map[string]struct {
		files   map[string]string
		request backup.Request
		cause   string
	}{
		"unknown name":       {nil, backup.Request{Name: "2020-01-01T00:00:00Z-000001"}, "there is no backup"},
		"name with a path":   {nil, backup.Request{Name: "../" + name}, "not a backup's name"},
		"name with a suffix": {nil, backup.Request{Name: name + "/../.."}, "not a backup's name"},
		"no backup at all":   {map[string]string{metaKey: gone}, backup.Request{Name: model.LatestBackup}, "there is no backup"},
		"missing data":       {map[string]string{data: gone}, backup.Request{Name: name}, "missing"},
		"truncated":          {map[string]string{data: read(data)[:300]}, backup.Request{Name: name}, "truncated"},
		"truncated by kOps":  {map[string]string{data: read(data)[:len(read(data))-20], factsKey: gone}, backup.Request{Name: name}, "truncated"},
		"truncated inside":   {map[string]string{data: gzipped(plain.Bytes()[:plain.Len()-4096-32])}, backup.Request{Name: name}, "truncated"},
		"flipped bit":        {map[string]string{data: gzipped(flipped)}, backup.Request{Name: name}, "checksum"},
		"not a snapshot":     {map[string]string{data: gzipped(make([]byte, 50_000))}, backup.Request{Name: name}, "not an etcd snapshot"},
		"broken metadata":    {map[string]string{metaKey: "{"}, backup.Request{Name: name}, "corrupt"},
		"future etcd":        {map[string]string{metaKey: `{"etcd_version": "3.9.0"}`}, backup.Request{Name: name}, "too new"},
		"future format":      {map[string]string{factsKey: `{"format": 99}`}, backup.Request{Name: name}, "run a newer etcd-manager"},
		"gap":                {map[string]string{segments[1]: gone}, backup.Request{Name: model.LatestBackup}, "gap after revision 22"},
		"gap to a revision":  {map[string]string{segments[0]: gone}, backup.Request{Name: model.LatestBackup, ToRevision: 24}, "gap after revision 21"},
		"gap to a time":      {map[string]string{segments[1]: gone}, backup.Request{Name: model.LatestBackup, ToTime: time.Now()}, "gap after revision 22"},
		"truncated segment":  {map[string]string{segments[1]: read(segments[1])[:30]}, backup.Request{Name: model.LatestBackup}, "--to-revision 22"},
		"misplaced segment":  {map[string]string{segments[1]: read(segments[2])}, backup.Request{Name: model.LatestBackup}, "belongs at"},
		"revision too high":  {nil, backup.Request{Name: model.LatestBackup, ToRevision: 25}, "outside the span"},
		"revision too low":   {nil, backup.Request{Name: name, ToRevision: 3}, "outside the span"},
		"time and revision":  {nil, backup.Request{Name: model.LatestBackup, ToRevision: 22, ToTime: time.Now()}, "not both"},
	} {
		t.Run(title, func(t *testing.T) {
			s, w := NewStore(t), Workspace(t, live.Binary)
			Check(os.CopyFS(s.Dir, os.DirFS(good.Dir)))
			for key, content := range c.files {
				s.Write(key, content)
				if content == gone {
					Check(os.Remove(s.Path(key)))
				}
			}
			_, err := TryPrepare(t, s.Repo(), c.request, w)
			WantRefusal(t, err, c.cause)
			if left := Must(os.ReadDir(w.Dir)); len(left) > 0 {
				t.Errorf("it left %v", left)
			}
		})
	}

	t.Run("newer than the binary, whatever the metadata says", func(t *testing.T) {
		for _, metadata := range []string{read(metaKey), "{}"} {
			good.Write(metaKey, metadata)
			_, err := TryPrepare(t, good.Repo(), backup.Request{Name: name}, Workspace(t, Release(t, etcdbin.V36)))
			WantRefusal(t, err, "too new for etcd 3.6")
		}
	})
	t.Run("an outage is no refusal", func(t *testing.T) {
		for _, key := range []string{data, segments[1]} {
			r := Must(backup.Open(cutOff{good, key}, backup.Encryption{}))
			_, err := restore.Prepare(t.Context(), r, model.RestorePoint{Backup: name, Revision: 24}, Workspace(t, live.Binary))
			if !errors.Is(err, io.ErrUnexpectedEOF) || backup.IsRefusal(err) {
				t.Errorf("a broken connection at %s gave %v", key, err)
			}
		}
	})
	t.Run("a damaged snapshot is neither stored nor installed", func(t *testing.T) {
		s := NewStore(t)
		_, err := s.Repo().Write(t.Context(), backup.Source{Open: func(context.Context, *catalog.Snapshot) (io.ReadCloser, error) {
			return io.NopCloser(bytes.NewReader(flipped)), nil
		}})
		if err == nil || !strings.Contains(err.Error(), "checksum") || len(s.Keys("")) > 0 {
			t.Errorf("got %v, and the store holds %v", err, s.Keys(""))
		}
		s.Write("file", string(flipped))
		g := model.Generation{Token: "t", EtcdVersion: live.Binary.Actual, Founders: []model.Founder{{Name: "a", PeerURLs: []string{"http://127.0.0.1:1"}}}}
		WantRefusal(t, restore.Install(t.Context(), s.Path("file"), s.Path("data"), "a", g), "cannot be installed")
		if left := Must(os.ReadDir(s.Dir)); len(left) != 1 {
			t.Errorf("it left %v", left)
		}
		WantRefusal(t, restore.Install(t.Context(), s.Path("file"), s.Dir, "a", g), "in the way")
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
	data := Must(io.ReadAll(body))
	return io.NopCloser(io.MultiReader(bytes.NewReader(data[:len(data)*3/4]), iotest.ErrReader(io.ErrUnexpectedEOF))), nil
}

func TestNothingTakesTheLastFreeSpace(t *testing.T) {
	t.Parallel()
	need.Root(t)
	disk := t.TempDir()
	Run(t, need.Program(t, "mount"), "-t", "tmpfs", "-o", "size=72m", "tmpfs", disk)
	t.Cleanup(func() { Run(t, need.Program(t, "umount"), disk) })
	live, elsewhere := Start(t, etcd.BuiltIn()), NewStore(t)
	noise := make([]byte, 8<<20)
	Must(rand.NewChaCha8([32]byte{}).Read(noise))
	for i := range 8 {
		live.Set(string(rune('a'+i)), string(noise[i<<20:][:1<<20]))
	}
	opts := Options(t)
	opts.WorkDir = filepath.Join(disk, "work")

	// A store elsewhere needs no local space at all.
	point := model.RestorePoint{Backup: Must(keeper.New(elsewhere.Repo(), opts).Snapshot(t.Context(), live.Duty()))}
	_, err := keeper.New(StoreAt(filepath.Join(disk, "store")).Repo(), opts).Snapshot(t.Context(), live.Duty())
	if err == nil || !strings.Contains(err.Error(), "too little disk space") {
		t.Errorf("a backup onto etcd's own disk gave %v", err)
	}
	w := restore.Workspace{Dir: opts.WorkDir, Binary: live.Binary}
	_, err = restore.Prepare(t.Context(), elsewhere.Repo(), point, w)
	WantRefusal(t, err, "too little disk space")
	_, err = restore.Verify(t.Context(), elsewhere.Repo(), point, w)
	WantRefusal(t, err, "too little disk space")
	live.Kill()
	_, err = restore.PrepareSurvivor(t.Context(), live.DataDir, w)
	WantRefusal(t, err, "too little disk space")
	if used := fsutil.Size(disk); used > 0 {
		t.Errorf("%d bytes were left behind", used)
	}
}
