// Package spill holds and sorts more data than fits in memory.
package spill

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
)

// Spool is bytes that are appended, and read back by offset. Past a limit they go to a
// temporary file. They may be Secrets, so that file has no name, and is encrypted with a key
// that only this process has.
type Spool struct {
	dir     string
	limit   int
	file    *os.File
	cipher  cipher.Block
	flushed int64
	tail    []byte
}

// NewSpool makes a Spool that holds about limit bytes in memory.
func NewSpool(dir string, limit int) *Spool { return &Spool{dir: dir, limit: limit} }

// Size is the offset at which the next write lands.
func (s *Spool) Size() int64 { return s.flushed + int64(len(s.tail)) }

func (s *Spool) Write(p []byte) (int, error) {
	if len(s.tail) > 0 && len(s.tail)+len(p) > s.limit {
		if err := s.flush(); err != nil {
			return 0, fmt.Errorf("writing a temporary file: %w: set TMPDIR to a directory with room for the database", err)
		}
	}
	s.tail = append(s.tail, p...)
	return len(p), nil
}

func (s *Spool) flush() (err error) {
	if s.file == nil {
		key := make([]byte, 32)
		_, _ = rand.Read(key) // It never fails.
		if s.cipher, err = aes.NewCipher(key); err != nil {
			return err
		}
		if s.file, err = os.CreateTemp(s.dir, "etcd-manager-"); err != nil {
			return err
		}
		if err := os.Remove(s.file.Name()); err != nil {
			return err
		}
	}
	s.crypt(s.tail, s.flushed)
	if _, err := s.file.Write(s.tail); err != nil {
		return err
	}
	s.flushed, s.tail = s.Size(), s.tail[:0]
	return nil
}

// crypt encrypts or decrypts, in place, the bytes that lie at an offset.
func (s *Spool) crypt(p []byte, offset int64) {
	var block [aes.BlockSize]byte
	binary.BigEndian.PutUint64(block[8:], uint64(offset/aes.BlockSize))
	stream, skipped := cipher.NewCTR(s.cipher, block[:]), block[:offset%aes.BlockSize]
	stream.XORKeyStream(skipped, skipped)
	stream.XORKeyStream(p, p)
}

// ReadAt reads what was written.
func (s *Spool) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < s.flushed {
		if n, err = s.file.ReadAt(p[:min(int64(len(p)), s.flushed-offset)], offset); err != nil {
			return 0, fmt.Errorf("reading a temporary file: %w", err)
		}
		s.crypt(p[:n], offset)
	}
	if start := offset + int64(n) - s.flushed; n < len(p) && start < int64(len(s.tail)) {
		n += copy(p[n:], s.tail[start:])
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// Close gives the file's space back.
func (s *Spool) Close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}

// unexpected turns the end of the data into an error, for a reader that was promised more.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
