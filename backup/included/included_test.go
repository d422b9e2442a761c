package included

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"etcd-manager/test/need"
)

func write(t *testing.T, path, content string, mode fs.FileMode) {
	need.NoError(t, os.MkdirAll(filepath.Dir(path), 0o750))
	need.NoError(t, os.WriteFile(path, []byte(content), mode))
}

func TestFilesComeBackWithTheirModes(t *testing.T) {
	host, out := t.TempDir(), t.TempDir()
	write(t, host+"/pki/ca.key", "key", 0o600)
	write(t, host+"/pki/sub/ünï cödé\n.crt", "", 0o444)
	write(t, host+"/elsewhere", "linked", 0o700)
	need.NoError(t, os.Symlink("../elsewhere", host+"/pki/link"))
	need.NoError(t, syscall.Mkfifo(host+"/pki/pipe", 0o600))
	in := func(root string) Paths {
		return Paths{List: []string{"/pki", "/pki/ca.key"}, Locate: func(path string) string { return root + path }}
	}
	files, problems := in(host).Gather()
	if len(files) != 5 || problems != nil {
		t.Fatalf("gathered %+v, %q", files, problems)
	}
	var packed bytes.Buffer
	need.NoError(t, Pack(&packed, files))
	unpacked, err := Unpack(&packed)
	need.NoError(t, err)
	need.NoError(t, Export(out, unpacked, nil))
	if again, _ := in(out).Gather(); !reflect.DeepEqual(again, files) {
		t.Errorf("exported %+v, want %+v", again, files)
	}

	write(t, out+"/pki/ca.key", "new", 0o600)
	conflicts, err := Conflicts(out, files)
	if err != nil || !reflect.DeepEqual(conflicts, []string{out + "/pki/ca.key"}) {
		t.Fatalf("conflicts are %q, %v", conflicts, err)
	}
	need.Error(t, Export(out, files, nil), "exists")
	need.NoError(t, Export(out, files, conflicts))
	if again, _ := in(out).Gather(); !reflect.DeepEqual(again, files) {
		t.Errorf("after replacing there is %+v", again)
	}
}

func TestFilesGoBackThroughTheHostsLinksAndStayPrivate(t *testing.T) {
	host, moved := t.TempDir(), t.TempDir()
	need.NoError(t, os.Symlink(moved, host+"/kubernetes"))
	files := []File{{Path: host + "/kubernetes/keys/encryption.yaml", Mode: 0o644, Data: []byte("key")}}
	_, err := Conflicts("/", files)
	need.NoError(t, err)
	need.NoError(t, Export("/", files, nil))
	data, err := os.ReadFile(moved + "/keys/encryption.yaml")
	need.NoError(t, err)
	if folder, err := os.Stat(moved + "/keys"); err != nil || folder.Mode().Perm() != 0o700 || string(data) != "key" {
		t.Errorf("wrote %q into %v: %v", data, folder, err)
	}
}

func TestABadPathCostsOnlyItself(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/good", "x", 0o600)
	write(t, dir+"/large/a", "small", 0o600)
	write(t, dir+"/large/b", "", 0o600)
	need.NoError(t, os.Truncate(dir+"/large/b", 1<<30))
	need.NoError(t, os.Mkdir(dir+"/loop", 0o700))
	need.NoError(t, os.Symlink(".", dir+"/loop/self"))
	need.NoError(t, syscall.Mkfifo(dir+"/pipe", 0o600))
	files, problems := Paths{List: []string{dir + "/missing", dir + "/large", dir + "/loop", dir + "/pipe", dir + "/good"}}.Gather()
	if len(files) != 1 || files[0].Path != dir+"/good" || len(problems) != 4 {
		t.Fatalf("gathered %+v, %q", files, problems)
	}
	for i, want := range []string{"missing: no such file", "large: it goes past the limit of 8 MiB", "loop: it goes past", "pipe: it is neither"} {
		if !strings.Contains(problems[i], want) {
			t.Errorf("%q lacks %q", problems[i], want)
		}
	}
}

func TestNothingIsWrittenOutsideTheFolder(t *testing.T) {
	for _, h := range []tar.Header{
		{Name: "../x"}, {Name: "/x"}, {Name: "a/../../x"}, {Name: "."}, {Name: "x", Size: MaxBytes + 1},
		{Name: "x", Typeflag: tar.TypeSymlink, Linkname: ".."}, {Name: "x", Typeflag: tar.TypeLink, Linkname: "y"},
	} {
		var packed bytes.Buffer
		need.NoError(t, tar.NewWriter(&packed).WriteHeader(&h))
		if files, err := Unpack(&packed); err == nil {
			t.Errorf("%+v gave %+v", h, files)
		}
	}
	out, outside := t.TempDir(), t.TempDir()
	need.NoError(t, os.Symlink(outside, out+"/etc"))
	need.NoError(t, os.Symlink(outside+"/key", out+"/key"))
	files := []File{{Path: "/key", Mode: 0o600}, {Path: "/etc/key", Mode: 0o600}}
	_, err := Conflicts(out, files)
	need.Error(t, err, "escapes")
	need.Error(t, Export(out, files, []string{out + "/key"}), "etc/key")
	if written, _ := os.ReadDir(outside); len(written) > 0 {
		t.Errorf("wrote %v outside", written)
	}
}

func FuzzUnpack(f *testing.F) {
	var packed bytes.Buffer
	need.NoError(f, Pack(&packed, []File{{Path: "/a", Mode: fs.ModeDir | 0o700}, {Path: "/a/b", Data: []byte("c")}}))
	f.Add(packed.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		files, _ := Unpack(bytes.NewReader(data))
		for _, f := range files {
			if !filepath.IsLocal(f.relative()) || f.Mode&^(fs.ModePerm|fs.ModeDir) != 0 {
				t.Errorf("accepted %q, %s", f.Path, f.Mode)
			}
		}
	})
}
