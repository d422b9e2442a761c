//go:build linux

package machines

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// socket is a place where a disk is plugged into a machine.
type socket struct {
	link string
	loop *os.File // Nil while the machine is off.
}

// Plug connects a disk, and makes the link to it as udev would. The link is a path
// below DeviceDir. The disk stays through reboots. Any goroutine may call this.
func (m *Machine) Plug(d *Disk, link string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.sockets[d] != nil {
		return
	}
	m.sockets[d], m.plugged = &socket{link: link}, time.Now()
	if m.powered {
		m.report(m.connect(d))
	}
}

// LastPlugged is when the latest of its devices appeared.
func (m *Machine) LastPlugged() time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.plugged
}

// unplug pulls a disk out, even if it is mounted: the link goes, and all I/O fails.
// Any goroutine may call this.
func (m *Machine) unplug(d *Disk) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.report(m.disconnect(d))
	delete(m.sockets, d)
}

// Grow enlarges a disk that is plugged in here.
func (m *Machine) Grow(d *Disk, size int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.report(d.file.Truncate(size))
	if loop := m.sockets[d].loop; loop != nil {
		m.report(unix.IoctlSetInt(int(loop.Fd()), unix.LOOP_SET_CAPACITY, 0))
	}
}

func (m *Machine) report(err error) {
	if err != nil {
		m.net.T.Errorf("a disk of %s: %v", m.Name, err)
	}
}

func (m *Machine) connect(d *Disk) (err error) {
	s := m.sockets[d]
	if s.loop, err = d.openLoop(); err != nil {
		return err
	}
	m.loops = append(m.loops, s.loop)
	target, err := filepath.Rel(filepath.Dir(s.link), s.loop.Name())
	return errors.Join(err, os.MkdirAll(filepath.Dir(s.link), 0o755), os.Symlink(target, s.link))
}

// disconnect leaves the dead device open until the power goes. Otherwise another
// test could get its number while a program here still has its path.
func (m *Machine) disconnect(d *Disk) error {
	s := m.sockets[d]
	if s == nil || s.loop == nil {
		return nil
	}
	loop := s.loop
	s.loop = nil
	return errors.Join(os.Remove(s.link), sever(loop))
}

// powerDisks connects or disconnects every disk.
func (m *Machine) powerDisks(on bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.powered = on
	for d := range m.sockets {
		if on {
			m.report(m.connect(d))
		} else {
			m.report(m.disconnect(d))
		}
	}
	if !on {
		for _, loop := range m.loops {
			m.report(loop.Close())
		}
		m.loops = nil
	}
}
