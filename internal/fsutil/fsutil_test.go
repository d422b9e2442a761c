package fsutil

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
)

func TestWriteFileReplacesAndLeavesNothingElse(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a", "b")
	path := filepath.Join(dir, "file")
	need.NoError(t, WriteFile(path, []byte("the old content"), 0o600))
	need.NoError(t, os.Link(path, filepath.Join(dir, "old")))
	need.NoError(t, WriteFile(path, []byte("new"), 0o644))
	for name, want := range map[string]string{"file": "new", "old": "the old content"} {
		if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || string(got) != want {
			t.Errorf("%s holds %q, %v; want %q", name, got, err, want)
		}
	}
	for path, want := range map[string]fs.FileMode{path: 0o644, dir: 0o700, filepath.Dir(dir): 0o700} {
		if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s is %v, %v; want mode %v", path, info, err, want)
		}
	}
	need.Error(t, WriteFile(dir, []byte("over a directory"), 0o600), dir)
	if size := Size(filepath.Dir(dir)); size != int64(len("new"+"the old content")) {
		t.Errorf("the files have %d bytes: a temporary one was left", size)
	}
}

func TestReadingKeepsToItsLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if _, err := ReadText(path, 4); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gave %v", err)
	}
	need.NoError(t, WriteFile(path, []byte("\xff\xfea\x00"), 0o600))
	if got, err := ReadText(path, 4); err != nil || string(got) != "a" {
		t.Errorf("got %q, %v", got, err)
	}
	_, err := ReadFile(path, 3)
	need.Error(t, err, path, "limit of 3 bytes")
}

func TestJSONCarriesItsFormat(t *testing.T) {
	type record struct {
		Name string `json:"name,omitempty"`
	}
	path := filepath.Join(t.TempDir(), "r.json")
	for _, want := range []record{{}, {"é"}} {
		need.NoError(t, WriteJSON(path, want))
		if got, err := ReadJSON[record](path); err != nil || got != want {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
	data, err := os.ReadFile(path)
	need.NoError(t, err)
	if got, err := DecodeJSON[record]("f", []byte("\ufeff"+strings.ReplaceAll(string(data), "\n", " \r\n"))); err != nil || got.Name != "é" {
		t.Errorf("saved by an editor, it gave %v, %v", got, err)
	}
	for _, damaged := range []string{"", "null", `{"name":"a"}`, `{"format":1`, `{"format":1,"name":2}`} {
		_, err := DecodeJSON[record]("f", []byte(damaged))
		need.Error(t, err, "f is damaged")
	}
	_, err = DecodeJSON[record]("f", []byte(`{"format":999,"name":2}`))
	if newer, ok := errors.AsType[*model.NewerFormatError](err); !ok || newer.Format != 999 {
		t.Errorf("a later format gave %v", err)
	}
}

func TestLockHasOneHolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	for range 2 {
		held, err := Lock(path)
		need.NoError(t, err)
		if _, err := Lock(path); !errors.Is(err, ErrLocked) {
			t.Errorf("a second lock gave %v", err)
		}
		need.NoError(t, held.Close())
	}
}

func TestSpaceOfADirectoryThatIsNotMadeYet(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "a", "b")
	_, _, err := Space(path)
	need.Error(t, err, path)
	if free, total, err := Space(Nearest(path)); Nearest(path) != dir || err != nil || free <= 0 || free > total {
		t.Errorf("%s has %d of %d bytes free, %v", Nearest(path), free, total, err)
	}
}
