package member

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/kopsstate"
	"etcd-manager/internal/model"
)

// A member's directory may hold anyone's files. The functions here tell ours from
// the rest, which is never moved, changed, deleted or taken for etcd's data.

// absent also holds for a path that leads through someone's plain file.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

func readDir(path string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(path)
	if absent(err) {
		return nil, nil
	}
	return entries, err
}

// replaceable reports whether path is a plain file or nothing. Writing it would
// replace a link, and reading a pipe would never end.
func replaceable(path string) bool {
	info, err := os.Lstat(path)
	return absent(err) || err == nil && info.Mode().IsRegular()
}

// holdsData reports whether a folder is what etcd calls "member", with a database
// or a log in it. What cannot be read is an error, never an absence.
func holdsData(member string) (bool, error) {
	if info, err := os.Lstat(filepath.Join(member, "snap", "db")); err == nil && !info.IsDir() {
		return true, nil
	} else if err != nil && !absent(err) {
		return false, err
	}
	logs, err := readDir(filepath.Join(member, "wal"))
	return slices.ContainsFunc(logs, isLogSegment), err
}

func isLogSegment(e fs.DirEntry) bool {
	const example = "0000000000000000-0000000000000000.wal"
	return len(e.Name()) == len(example) && strings.TrimLeft(e.Name(), "0123456789abcdef-") == ".wal"
}

// isDatabase reports whether a file starts as bbolt's do. One that cannot be read may.
func isDatabase(path string) bool {
	const magic, magicAt = "\xed\xda\x0c\xed", 16
	if !replaceable(path) {
		return false
	}
	f, err := os.Open(path)
	if err != nil {
		return !absent(err)
	}
	defer f.Close()
	head := make([]byte, len(magic))
	_, err = f.ReadAt(head, magicAt)
	return string(head) == magic || err != nil && !errors.Is(err, io.EOF)
}

// looksLikeToken reports whether a name is a token as we make them, or as kOps'
// etcd-manager does. Both are 128 random bits, which no person picks as a name.
func looksLikeToken(name string) bool {
	if len(name) == 26 {
		return strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567") == ""
	}
	bits, err := base64.RawURLEncoding.Strict().DecodeString(name)
	return err == nil && len(bits) == 16 && name != strings.ToLower(name)
}

// owner says which entries of data/ are ours.
type owner struct {
	named []model.Token
	// unsure is set while the member knows of no generation, as when its records are lost.
	unsure bool
}

func (l layout) owner(s model.State) owner {
	o := owner{named: s.Known.Generation.Lineage(), unsure: s.Known.Generation == nil}
	if s.Membership != nil {
		o.named = append(o.named, s.Membership.Token)
	}
	content, _ := l.readUpstream()
	if theirs, err := kopsstate.Decode(content); err == nil {
		o.named = append(o.named, theirs.Token)
	}
	return o
}

func (o owner) owns(e fs.DirEntry) bool {
	return slices.Contains(o.named, model.Token(e.Name())) || o.unsure && e.IsDir() && looksLikeToken(e.Name())
}

// generations lists the tokens of ours under data/ that hold something of etcd's.
func (l layout) generations(s model.State) (tokens []model.Token, err error) {
	entries, err := readDir(l.path("data"))
	o := l.owner(s)
	for _, e := range entries {
		if o.owns(e) {
			has, problem := holdsData(l.path("data", e.Name(), "member"))
			err = errors.Join(err, problem)
			if has {
				tokens = append(tokens, model.Token(e.Name()))
			}
		}
	}
	return tokens, err
}

// hasData is true unless the directory is known to hold no data of ours.
func (l layout) hasData() bool {
	if entries, err := readDir(l.path("data")); len(entries) == 0 {
		return err != nil
	}
	stored, err := l.readRecord()
	if err != nil {
		return true
	}
	tokens, err := l.generations(stored.State)
	return len(tokens) > 0 || err != nil
}

// hasSetAside is true unless the trashcan is known to hold no data of etcd's.
// Operators rename what lies there, so a database counts under any name.
func (l layout) hasSetAside() bool {
	entries, err := readDir(l.trash())
	return err != nil || slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		member := filepath.Join(l.trash(), e.Name(), "member")
		if token, _, _ := strings.Cut(e.Name(), "@"); looksLikeToken(token) {
			has, err := holdsData(member)
			return has || err != nil
		}
		return e.IsDir() && isDatabase(filepath.Join(member, "snap", "db"))
	})
}

var errNotAFile = errors.New("it is not a plain file")

// readUpstream returns what lies where kOps' state file does, which may be nothing.
func (l layout) readUpstream() ([]byte, error) {
	if !replaceable(l.upstreamState()) {
		return nil, errNotAFile
	}
	content, err := fsutil.ReadFile(l.upstreamState(), kopsstate.MaxSize)
	if absent(err) {
		return nil, nil
	}
	return content, err
}

// isUpstreamState tells kOps' state file from another file of its name. It is written
// in place, so it may be cut short, or be zeros after a power loss.
func isUpstreamState(content []byte, ours []model.Token) bool {
	// These start the fields "new cluster" and "cluster", and a token ends within the head.
	const newCluster, cluster, head = "\x08\x01", "\x12", 40
	s, err := kopsstate.Decode(content)
	switch {
	case len(bytes.Trim(content, "\x00")) == 0, err == nil && (s.Token != "" || bytes.Equal(s.Encode(), content)):
		return true
	case !bytes.HasPrefix(content, []byte(newCluster)) && !bytes.HasPrefix(content, []byte(cluster)):
		return false
	}
	return slices.ContainsFunc(ours, func(t model.Token) bool { return len(content) < head || bytes.Contains(content, []byte(t)) })
}
