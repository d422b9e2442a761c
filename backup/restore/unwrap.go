package restore

import (
	"archive/zip"
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/gzip"
	"go.etcd.io/etcd/server/v3/storage/datadir"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/dbstream"
)

// maxLayers is how many times a file to import may be compressed or encrypted.
const maxLayers = 3

const readBuffer = 256 << 10

const importForms = "give a file that etcdctl snapshot save wrote, or a member's member/snap/db"

// unwrap returns the database in a file, which may be zipped, compressed or encrypted.
func unwrap(r *backup.Repository, f *os.File) (*bufio.Reader, dbstream.Head, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, dbstream.Head{}, err
	}
	if info.IsDir() {
		return nil, dbstream.Head{}, directoryError(f.Name())
	}
	in := bufio.NewReaderSize(f, readBuffer)
	for layer := 0; ; layer++ {
		first, err := in.Peek(512)
		if err != nil && err != io.EOF { //nolint:errorlint // Only a plain EOF is a short file.
			return nil, dbstream.Head{}, dbstream.Damage(err)
		}
		head, notDatabase := dbstream.ParseHead(first)
		starts := func(magic string) bool { return bytes.HasPrefix(first, []byte(magic)) }
		var inner io.Reader
		switch {
		case notDatabase == nil:
			if layer == 0 { // All of the file is copied, whatever its first page says.
				head.Size = max(head.Size, info.Size())
			}
			return in, head, nil
		case layer == maxLayers:
			err = fmt.Errorf("it has no snapshot within the limit of %d layers of compression or encryption: unpack it, and give the snapshot inside", maxLayers)
		case starts("\x1f\x8b"):
			if inner, err = gzip.NewReader(in); err != nil {
				err = dbstream.Damage(err)
			}
		case starts("BZh"):
			inner, err = bzip2.NewReader(in), nil
		case starts("age-encryption.org/"):
			inner, err = r.Decrypt(in, true)
		case starts("PK\x03\x04") && layer == 0 && info.Mode().IsRegular():
			inner, err = zippedDatabase(f, info.Size())
		default:
			err = otherFormError(first, notDatabase)
		}
		if err != nil {
			return nil, head, err
		}
		in = bufio.NewReaderSize(inner, readBuffer)
	}
}

// zippedDatabase opens the one database in a zip file, as k3s and RKE2 write it.
func zippedDatabase(f io.ReaderAt, size int64) (io.Reader, error) {
	archive, err := zip.NewReader(f, size)
	if err != nil {
		return nil, fmt.Errorf("it is a zip file that is truncated or corrupt: %w", err)
	}
	var found []*zip.File
	for _, member := range archive.File {
		body, err := member.Open()
		if err != nil {
			return nil, fmt.Errorf("its file %.100q cannot be read (%w): unzip it, and give the snapshot inside", member.Name, err)
		}
		first, _ := bufio.NewReader(body).Peek(dbstream.HeadSize) // Too short is not a snapshot either.
		if _, err := dbstream.ParseHead(first); err == nil {
			found = append(found, member)
		}
		_ = body.Close()
	}
	if len(found) != 1 {
		return nil, fmt.Errorf("it is a zip file with %d etcd snapshots: unzip it, and give the one to import", len(found))
	}
	return found[0].Open()
}

// otherFormError says what to do with a file that Import does not open.
func otherFormError(first []byte, notDatabase error) error {
	for _, form := range []struct {
		offset        int
		magic, advice string
	}{
		{0, "PK\x03\x04", "it is a zip file inside another file or a pipe: unzip it, and give the snapshot inside"},
		{0, "\x28\xb5\x2f\xfd", "it is compressed with zstd: give what `zstd -d` makes of it"},
		{0, "\xfd7zXZ\x00", "it is compressed with xz: give what `xz -d` makes of it"},
		{0, "\x04\x22\x4d\x18", "it is compressed with lz4: give what `lz4 -d` makes of it"},
		{0, "7z\xbc\xaf\x27\x1c", "it is a 7z archive: unpack it with `7z x`, and give the snapshot inside"},
		{257, "ustar", "it is a tar archive: unpack it with `tar -xf`, and give the snapshot or the member/snap/db inside"},
		{0, "-----BEGIN AGE ENCRYPTED FILE", "it is encrypted with age, as text: give what `age --decrypt` makes of it"},
		{0, "SQLite format 3", "it is an SQLite database, as k3s keeps without etcd: start k3s with --cluster-init, and give what `k3s etcd-snapshot save` writes"},
	} {
		if bytes.HasPrefix(first[min(form.offset, len(first)):], []byte(form.magic)) {
			return errors.New(form.advice)
		}
	}
	return fmt.Errorf("%w: %s", notDatabase, importForms)
}

func directoryError(dir string) error {
	for _, file := range []string{datadir.ToBackendFileName(dir), filepath.Join(dir, "snap", "db"), filepath.Join(dir, "etcd.backup.gz"), filepath.Join(dir, "etcd.backup.gz.age")} {
		if _, err := os.Stat(file); err == nil {
			return fmt.Errorf("it is a directory: give %s", file)
		}
	}
	return errors.New("it is a directory: " + importForms)
}
