package directory

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/store"
	"etcd-manager/test/need"
	"etcd-manager/test/storetest"
)

func open(t *testing.T, path string) store.Store {
	t.Helper()
	s, err := Open(path)
	need.NoError(t, err)
	return s
}

func TestReadingMakesNoDirectory(t *testing.T) {
	root := filepath.Join(t.TempDir(), "store")
	storetest.WantKeys(t, open(t, root), "")
	if _, err := os.Stat(root); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("the root was made: %v", err)
	}
}

func TestAnUnreadableDirectoryIsNotEmpty(t *testing.T) {
	dir := t.TempDir()
	need.NoError(t, os.WriteFile(dir+"/file", nil, 0o600))
	need.NoError(t, os.Symlink(dir+"/unmounted", dir+"/link"))
	need.NoError(t, os.Symlink(dir+"/loop", dir+"/loop"))
	roots := []string{"file", "file/below", "link", "link/below", "loop"}
	if os.Geteuid() != 0 {
		need.NoError(t, os.Mkdir(dir+"/closed", 0))
		roots = append(roots, "closed")
	}
	for _, root := range roots {
		for _, err := range storetest.EveryCall(t.Context(), open(t, dir+"/"+root), "control/x") {
			storetest.WantFailure(t, err, root[:4])
		}
	}
}

func TestLinksAndStrayFiles(t *testing.T) {
	root, elsewhere := t.TempDir(), t.TempDir()
	need.NoError(t, os.Symlink(elsewhere, root+"/control"))
	need.NoError(t, os.Symlink(elsewhere, elsewhere+"/again"))
	need.NoError(t, os.Symlink("nowhere", root+"/.#editor-lock"))
	need.NoError(t, unix.Mkfifo(root+"/pipe", 0o600))
	s := open(t, root)
	storetest.Put(t, s, "control/marker", "x")
	storetest.WantKeys(t, s, "", "control/marker")
	if _, err := s.Get(t.Context(), "pipe"); !errors.Is(err, store.ErrNotFound) {
		t.Fatalf("Get of a pipe: %v", err)
	}
	need.NoError(t, s.Delete(t.Context(), "control/marker"))
	_, err := os.Lstat(root + "/control")
	need.NoError(t, err)
}

func TestSweepRemovesOnlyOurLeftovers(t *testing.T) {
	root := t.TempDir()
	s := open(t, root)
	storetest.Put(t, s, "notes.tmp", "not ours")
	left, err := createPartial(root + "/backup")
	need.NoError(t, errors.Join(err, left.Close()))
	need.NoError(t, s.Sweep(t.Context(), time.Now().Add(time.Hour)))
	if entries, err := os.ReadDir(root); err != nil || len(entries) != 1 || entries[0].Name() != "notes.tmp" {
		t.Fatalf("left %v, %v", entries, err)
	}
}

func TestCreateWithoutHardLinks(t *testing.T) {
	root := t.TempDir()
	s := open(t, root)
	storetest.Put(t, s, "first", "1")
	storetest.Put(t, s, "second", "2")
	need.NoError(t, renameUnderLock(root+"/first", root+"/key"))
	if err := renameUnderLock(root+"/second", root+"/key"); !errors.Is(err, store.ErrExists) || storetest.Get(t, s, "key") != "1" {
		t.Fatalf("got %v, and the key holds %q", err, storetest.Get(t, s, "key"))
	}
}

func TestAListingPastTheLimitIsRefused(t *testing.T) {
	for _, keys := range [][]string{{"a/1", "a/2", "a/3", "a/4"}, {"a/1", "a/2", "b/1", "b/2"}} {
		s := &directory{root: t.TempDir(), maxListed: 3}
		for _, key := range keys[:3] {
			storetest.Put(t, s, key, "x")
		}
		storetest.WantKeys(t, s, "", keys[:3]...)
		storetest.Put(t, s, keys[3], "x")
		storetest.WantTooMany(t, s)
	}
}
