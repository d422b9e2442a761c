package discovery

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"time"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
	"etcd-manager/internal/wait"
)

const (
	maxHostsFile = 16 << 20
	hostsTimeout = 5 * time.Second
)

var errHostsChanged = errors.New("another program keeps changing it")

// WriteHosts brings the cluster's block of a hosts file up to date, and writes
// nothing if it is. Names in the block that addresses lacks are kept: they may
// be members that kOps' etcd-manager still runs. Conflicts are the lines outside
// the block that give one of our names another address.
func WriteHosts(path, cluster, suffix string, addresses map[model.Name]netip.Addr) (conflicts []string, err error) {
	return block{cluster: cluster, suffix: suffix, addresses: addresses}.write(path)
}

func (b block) write(path string) (conflicts []string, err error) {
	if err := b.validate(); err != nil {
		return nil, fmt.Errorf("updating %s: %w", path, err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), hostsTimeout)
	defer cancel()
	backoff := wait.Backoff{Min: 2 * time.Millisecond, Max: 100 * time.Millisecond}
	// kOps' etcd-manager takes no lock, so only a fresh read proves that a write held.
	for {
		data, err := readHosts(path)
		if err != nil {
			return nil, err
		}
		edits, conflicts := b.plan(data)
		if len(edits) == 0 {
			return conflicts, nil
		}
		if err = editHosts(path, data, edits); err == nil && ctx.Err() == nil {
			continue
		} else if err == nil {
			err = errHostsChanged
		}
		contended := errors.Is(err, errHostsChanged) || errors.Is(err, fsutil.ErrLocked)
		if !contended || wait.For(ctx, backoff.Next()) != nil {
			return conflicts, fmt.Errorf("updating the hosts file %s (--hosts-file=\"\" leaves names to DNS): %w", path, err)
		}
	}
}

func readHosts(path string) ([]byte, error) {
	data, err := fsutil.ReadFile(path, maxHostsFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading the hosts file: %w", err)
	}
	if text.IsUTF16(data) { // Edits are made in place, so it cannot be decoded.
		return nil, fmt.Errorf("the hosts file %s is in UTF-16, which no resolver reads: save it as UTF-8", path)
	}
	return data, nil
}

// editHosts works in place, since a bind mount cannot be replaced by a rename.
// It locks the file itself, the one thing that two containers are sure to share.
func editHosts(path string, data []byte, edits []edit) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer f.Close()
	lock, err := fsutil.Lock(path)
	if err != nil {
		return err
	}
	defer lock.Close()
	for _, e := range edits {
		fsutil.CrashPoint("before", path)
		if now, err := readHosts(path); err != nil {
			return err
		} else if !bytes.Equal(now, data) {
			return errHostsChanged
		}
		if err := e.carryOut(f, len(data)); err != nil {
			return err
		}
		if err := f.Sync(); err != nil {
			return err
		}
		fsutil.CrashPoint("after", path)
		data = e.apply(data)
	}
	return nil
}

// edit writes text at an offset. Without text, it ends the file there.
type edit struct {
	offset int
	text   string
}

func (e edit) carryOut(f *os.File, size int) error {
	switch {
	case e.text == "":
		return f.Truncate(int64(e.offset))
	case e.offset < size:
		_, err := f.WriteAt([]byte(e.text), int64(e.offset))
		return err
	}
	// A true append overwrites nothing, even if we read the file while a
	// program that takes no lock had emptied it.
	end, err := os.OpenFile(f.Name(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = io.WriteString(end, e.text)
	return errors.Join(err, end.Close())
}

// apply returns what the file holds after the edit.
func (e edit) apply(data []byte) []byte {
	out := append(bytes.Clone(data[:e.offset]), e.text...)
	if e.text != "" && len(out) < len(data) {
		out = append(out, data[len(out):]...)
	}
	return out
}
