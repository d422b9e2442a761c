package included

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
)

// Pack writes a tar file with neither times nor owners, so that the same files give the same bytes.
func Pack(w io.Writer, files []File) error {
	archive := tar.NewWriter(w)
	for _, f := range files {
		h := &tar.Header{Typeflag: tar.TypeReg, Name: f.relative(), Mode: int64(f.Mode.Perm()), Size: int64(len(f.Data))}
		if f.Mode.IsDir() {
			h.Typeflag, h.Name = tar.TypeDir, h.Name+"/"
		}
		if err := archive.WriteHeader(h); err != nil {
			return err
		}
		if _, err := archive.Write(f.Data); err != nil {
			return err
		}
	}
	return archive.Close()
}

func (f File) relative() string { return strings.TrimPrefix(f.Path, "/") }

// Unpack reads what Pack wrote. Anyone who has the public key can make such a file, so it
// refuses every link, every name that leads upwards, and all that is past the limits.
func Unpack(r io.Reader) (files []File, err error) {
	archive, left := tar.NewReader(r), int64(MaxBytes)
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		} else if err != nil {
			return nil, err
		}
		name := strings.TrimSuffix(h.Name, "/")
		f := File{Path: "/" + name, Mode: fs.FileMode(h.Mode).Perm()}
		switch {
		case name == "" || path.Clean(f.Path) != f.Path:
			return nil, fmt.Errorf("%.140q is not a path inside the folder", h.Name)
		case len(files) >= MaxFiles || h.Size > left:
			return nil, fmt.Errorf("it holds more than %d MiB or %d files", MaxBytes>>20, MaxFiles)
		case h.Typeflag == tar.TypeDir:
			f.Mode |= fs.ModeDir
		case h.Typeflag != tar.TypeReg:
			return nil, fmt.Errorf("%.140q is neither a file nor a folder", h.Name)
		}
		if f.Data, err = io.ReadAll(archive); err != nil {
			return nil, err
		}
		files, left = append(files, f), left-int64(len(f.Data))
	}
}
