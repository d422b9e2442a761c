// Package local is a volume provider that needs no cloud and no root. A volume
// is a tagged folder, and a machine holds it by a file lock.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/volumes"
)

// The files in a volume's folder.
const (
	tagsFile   = "volume.json"
	holderFile = "holder.json"
	contentDir = "mnt"
)

type description struct {
	Tags []string `json:"tags"`
}

// provider is one machine's view of the volumes in a folder.
type provider struct {
	root string
	self holder

	mu   sync.Mutex
	held map[string]*lock
}

var _ volumes.Releaser = (*provider)(nil)

// New checks the settings, and reads and writes nothing. The machine is named by its
// address unless it has a name, and is on loopback unless it has an address.
func New(o volumes.Settings) (volumes.Provider, error) {
	if o.Root == "" {
		return nil, errors.New("the local volume provider needs a folder: set --volume-root")
	}
	address := cmp.Or(o.Address, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	return &provider{root: o.Root, self: holder{Machine: cmp.Or(o.Machine, address.String()), Address: address}, held: map[string]*lock{}}, nil
}

// Create makes a volume, whose name is also its member's. An existing one keeps
// its content and gets the new tags.
func Create(root, name string, tags []string) error {
	if err := model.Name(name).Validate(); err != nil {
		return fmt.Errorf("creating a local volume: %w", err)
	}
	if err := fsutil.MkdirAll(filepath.Join(root, name, contentDir)); err != nil {
		return fmt.Errorf("creating a local volume: %w", err)
	}
	return fsutil.WriteJSON(filepath.Join(root, name, tagsFile), description{Tags: tags})
}

// Self identifies this machine.
func (p *provider) Self(context.Context) (volumes.Machine, error) {
	return volumes.Machine{ID: p.self.Machine, Name: p.self.Machine}, nil
}

func (p *provider) names() ([]string, error) {
	entries, err := os.ReadDir(p.root)
	if err != nil {
		return nil, fmt.Errorf("reading --volume-root: %w", err)
	}
	var names []string
	for _, e := range entries {
		if !e.Type().IsRegular() && model.Name(e.Name()).Validate() == nil {
			names = append(names, e.Name())
		}
	}
	return names, nil
}

// List returns the volumes that carry every tag.
func (p *provider) List(_ context.Context, tags []string) ([]volumes.Volume, error) {
	names, errs := p.names()
	var all []volumes.Volume
	for _, name := range names {
		v, err := p.read(name)
		switch {
		case errors.Is(err, fs.ErrNotExist): // Some other folder.
		case err != nil:
			errs = errors.Join(errs, err)
		case v.Carries(tags):
			all = append(all, v)
		}
	}
	return all, errs
}

func (p *provider) read(name string) (volumes.Volume, error) {
	dir := filepath.Join(p.root, name)
	d, err := fsutil.ReadJSON[description](filepath.Join(dir, tagsFile))
	if err != nil {
		return volumes.Volume{}, err
	}
	v := volumes.Volume{ID: name, Name: name, Tags: d.Tags, Member: model.Name(name), MountName: name, State: volumes.Free}
	h, err := readHolder(dir)
	if h.Machine != "" {
		v.State, v.Holder = volumes.Attached, h.Machine
	}
	return v, err
}

// VolumeID is the member's name, which is also its folder's.
func (p *provider) VolumeID(member model.Name) string { return string(member) }

// Read reads one volume. It is deleted only if the root is there without it.
func (p *provider) Read(_ context.Context, id string) (volumes.Volume, error) {
	if err := model.Name(id).Validate(); err != nil {
		return volumes.Volume{}, err
	}
	v, err := p.read(id)
	if errors.Is(err, fs.ErrNotExist) {
		if names, listErr := p.names(); listErr == nil && !slices.Contains(names, id) {
			return v, fmt.Errorf("%s: %w", id, volumes.ErrDeleted)
		}
	}
	return v, err
}

// Attach locks the volume, until Release or the end of the process.
func (p *provider) Attach(ctx context.Context, v volumes.Volume) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	dir := filepath.Join(p.root, v.ID)
	if l := p.held[v.ID]; l != nil && l.current(dir) {
		return nil
	}
	p.drop(v.ID)
	l, err := acquire(ctx, dir, p.self)
	if err != nil {
		return fmt.Errorf("volume %q: %w", v.ID, err)
	}
	p.held[v.ID] = l
	return nil
}

// Release frees the volume if this provider holds it.
func (p *provider) Release(v volumes.Volume) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop(v.ID)
}

// drop needs mu to be held.
func (p *provider) drop(id string) {
	if l := p.held[id]; l != nil {
		_ = l.held.Close()
		_ = l.claim.Close()
		delete(p.held, id)
	}
}

// Device is the folder of a volume that this machine holds.
func (p *provider) Device(v volumes.Volume) (volumes.Device, error) {
	dir := filepath.Join(p.root, v.ID)
	h, err := readHolder(dir)
	if err != nil {
		return volumes.Device{}, err
	}
	if h.Machine != p.self.Machine {
		return volumes.Device{}, fmt.Errorf("%w: this machine does not hold %s", volumes.ErrNoDevice, dir)
	}
	return volumes.Device{Path: filepath.Join(dir, contentDir), Folder: true}, nil
}

// Address knows this machine, and those that hold a volume.
func (p *provider) Address(_ context.Context, m volumes.Machine) (netip.Addr, error) {
	if m.ID == p.self.Machine {
		return p.self.Address, nil
	}
	names, err := p.names()
	if err != nil {
		return netip.Addr{}, err
	}
	for _, name := range names {
		if h, err := readHolder(filepath.Join(p.root, name)); err == nil && h.Machine != "" && h.Machine == m.ID {
			return h.Address, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("%w: machine %q holds no volume in %s", volumes.ErrNoAddress, m.ID, p.root)
}

// A volume has two locks, because one can be tested only by taking it. Claimants
// race for the first. The winner writes the holder file and then takes the
// second, which onlookers test: so they neither spoil a race nor read a stale
// holder.
const (
	claimLock = "claim.lock"
	heldLock  = "held.lock"
)

type holder struct {
	Machine string     `json:"machine"`
	Address netip.Addr `json:"address"`
}

type lock struct {
	claim, held io.Closer
	file        fs.FileInfo
}

func acquire(ctx context.Context, dir string, h holder) (*lock, error) {
	claim, err := fsutil.Lock(filepath.Join(dir, claimLock))
	if err != nil {
		return nil, err
	}
	l := &lock{claim: claim}
	if l.file, err = os.Stat(filepath.Join(dir, claimLock)); err == nil {
		err = fsutil.WriteJSON(filepath.Join(dir, holderFile), h)
	}
	for err == nil {
		if l.held, err = fsutil.Lock(filepath.Join(dir, heldLock)); err == nil {
			return l, nil
		}
		if errors.Is(err, fsutil.ErrLocked) { // By an onlooker, for a moment.
			err = wait.For(ctx, time.Millisecond)
		}
	}
	_ = claim.Close()
	return nil, err
}

// current is false once the folder was deleted, even if it was made again.
func (l *lock) current(dir string) bool {
	now, err := os.Stat(filepath.Join(dir, claimLock))
	return err == nil && os.SameFile(now, l.file)
}

// readHolder returns the zero holder for a volume that is free.
func readHolder(dir string) (holder, error) {
	f, err := os.Open(filepath.Join(dir, heldLock))
	if errors.Is(err, fs.ErrNotExist) {
		return holder{}, nil
	}
	if err != nil {
		return holder{}, err
	}
	defer f.Close()
	if err := unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
		return holder{}, err
	}
	return fsutil.ReadJSON[holder](filepath.Join(dir, holderFile))
}
