//go:build linux

package faults

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/model"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/scalewaysim"
)

// dir is where the victim has its volume mounted.
func (s *soak) dir(at target) string { return s.VolumeOf(at.node, at.Cluster).Dir(at.node) }

func (s *soak) detachVolume(at target) func() {
	s.Sim.Detach(s.VolumeOf(at.node, at.Cluster).ID)
	return nil
}

func (s *soak) wipeDisk(at target) func() {
	at.node.PowerOff()
	at.node.PowerOn()
	at.node.Run("blkdiscard", "--force", scalewaysim.DevicePath(at.node.DeviceDir, s.VolumeOf(at.node, at.Cluster).ID))
	at.node.Start()
	return nil
}

// deleteVolume puts a blank volume, with another ID, in the slot.
func (s *soak) deleteVolume(at target) func() {
	old := s.VolumeOf(at.node, at.Cluster)
	at.node.PowerOff()
	at.node.PowerOn()
	// This gives the host its space back.
	at.node.Run("blkdiscard", "--force", scalewaysim.DevicePath(at.node.DeviceDir, old.ID))
	s.Sim.DeleteVolume(old.ID)
	s.AddVolume(old.Spec, s.NewDisk(machines.DiskSize))
	at.node.Start()
	return nil
}

func (s *soak) fillDisk(at target) func() {
	f, err := os.Create(at.node.Path(filepath.Join(s.dir(at), "filler")))
	need.NoError(s.T, err)
	defer f.Close()
	for size, chunk := int64(0), int64(machines.DiskSize); chunk >= 4096; {
		if err := unix.Fallocate(int(f.Fd()), 0, size, chunk); errors.Is(err, unix.ENOSPC) {
			chunk /= 4
		} else {
			need.NoError(s.T, err)
			size += chunk
		}
	}
	// etcd has room in its files for a while. This uses it up.
	rig.Fill(s.T, at.load.client, "/ballast/", 4, 512<<10)
	return func() { need.NoError(s.T, os.Remove(f.Name())) }
}

// corruptDisk overwrites the head of the database, of the log, or of the manager's state.
func (s *soak) corruptDisk(at target) func() {
	at.node.Daemon(at.Cluster).Kill()
	pattern := []string{"data/*/member/snap/db", "data/*/member/wal/*.wal", "etcd-manager/member.json"}[at.variant(3)]
	files, _ := filepath.Glob(at.node.Path(filepath.Join(s.dir(at), pattern)))
	for _, file := range files {
		f, err := os.OpenFile(file, os.O_WRONLY, 0)
		need.NoError(s.T, err)
		_, err = f.WriteAt(bytes.Repeat([]byte("junk"), 2048), 16)
		need.NoError(s.T, errors.Join(err, f.Sync(), f.Close()))
	}
	s.missed = len(files) == 0
	at.node.Start()
	return nil
}

// rollBackDisk takes a member back to before writes that it has helped to commit.
// It starts again only once the others have a quorum without it.
func (s *soak) rollBackDisk(at target) func() {
	n, dir := at.node, s.dir(at)
	saved := filepath.Join(n.Dir, "saved")
	n.Daemon(at.Cluster).Kill()
	n.Run("cp", "-a", "--sparse=always", dir, saved)
	n.Start()
	n.Await(at.Cluster, rig.That("it serves again", func(now model.Status) bool {
		return slices.ContainsFunc(now.Members, func(m model.MemberStatus) bool {
			return m.Name == now.ReportedBy && (m.Healthy || m.Role == model.RoleSpare)
		})
	}))
	at.load.advance()
	n.Daemon(at.Cluster).Kill()
	n.Run("find", dir, "-mindepth", "1", "-delete")
	n.Run("cp", "-a", saved+"/.", dir)
	n.Run("sync", "--file-system", dir)
	need.NoError(s.T, os.RemoveAll(saved))
	return n.Start
}
