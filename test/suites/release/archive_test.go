package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"etcd-manager/test/need"
)

// fullSize is the PAX record with a file's size. The archive leaves out the zeros at
// each file's end, of which etcd reserves 128 MB for every member.
const fullSize = "ETCDMANAGER.size"

// pack archives the directories and plain files below dir.
func pack(t *testing.T, dir, archive string) {
	t.Helper()
	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	w := tar.NewWriter(z)
	need.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() && !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		h := &tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
		if entry.IsDir() {
			return w.WriteHeader(h)
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		h.PAXRecords = map[string]string{fullSize: strconv.Itoa(len(data))}
		data = bytes.TrimRight(data, "\x00")
		h.Typeflag, h.Size = tar.TypeReg, int64(len(data))
		if err := w.WriteHeader(h); err != nil {
			return err
		}
		_, err = w.Write(data)
		return err
	}))
	need.NoError(t, errors.Join(w.Close(), z.Close()))
	need.NoError(t, os.WriteFile(archive, packed.Bytes(), 0o644))
}

// unpack writes out the entries whose names have one of the prefixes.
func unpack(t *testing.T, archive, dir string, prefixes ...string) {
	t.Helper()
	packed, err := os.Open(archive)
	need.NoError(t, err)
	defer packed.Close()
	z, err := gzip.NewReader(packed)
	need.NoError(t, err)
	for r := tar.NewReader(z); ; {
		h, err := r.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		need.NoError(t, err)
		for _, prefix := range prefixes {
			if strings.HasPrefix(h.Name, prefix) {
				need.NoError(t, extract(h, r, filepath.Join(dir, h.Name)))
				break
			}
		}
	}
}

func extract(h *tar.Header, r io.Reader, path string) error {
	if h.Typeflag == tar.TypeDir {
		return os.MkdirAll(path, fs.FileMode(h.Mode))
	}
	size, err := strconv.ParseInt(h.PAXRecords[fullSize], 10, 64)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(path, data, fs.FileMode(h.Mode)), os.Truncate(path, size), os.Chtimes(path, h.ModTime, h.ModTime))
}
