// Package dbstream examines an etcd snapshot as it streams past. A snapshot is a
// bbolt database followed by the SHA-256 of that database.
package dbstream

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
)

// hasChecksum reports whether a file of this size ends in a checksum, by etcd's rule.
func hasChecksum(size int64) bool { return size%512 == sha256.Size }

// Checker is a writer that verifies a snapshot's checksum.
type Checker struct {
	hash hash.Hash
	tail []byte // Held back, as it may be the checksum.
	size int64
}

// NewChecker makes a Checker.
func NewChecker() *Checker { return &Checker{hash: sha256.New()} }

func (c *Checker) Write(p []byte) (int, error) {
	c.size += int64(len(p))
	if body := len(p) - sha256.Size; body >= 0 {
		c.hash.Write(c.tail)
		c.hash.Write(p[:body])
		c.tail = append(c.tail[:0], p[body:]...)
		return len(p), nil
	}
	c.tail = append(c.tail, p...)
	if extra := len(c.tail) - sha256.Size; extra > 0 {
		c.hash.Write(c.tail[:extra])
		c.tail = c.tail[extra:]
	}
	return len(p), nil
}

// Size is the number of bytes written.
func (c *Checker) Size() int64 { return c.size }

// Finish verifies the checksum, and returns the SHA-256 of the whole file in
// hexadecimal. Call it once.
func (c *Checker) Finish() (string, error) {
	if !hasChecksum(c.size) {
		return "", errors.New("it is truncated: it does not end in a checksum")
	}
	if !bytes.Equal(c.hash.Sum(nil), c.tail) {
		return "", errors.New("it is corrupt: its SHA-256 checksum does not match")
	}
	c.hash.Write(c.tail)
	return hex.EncodeToString(c.hash.Sum(nil)), nil
}

// Damage says what the error of a decoder means for the snapshot that it read.
func Damage(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("it is truncated")
	}
	return fmt.Errorf("it is corrupt: %w", err)
}
