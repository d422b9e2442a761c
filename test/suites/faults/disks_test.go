//go:build linux

package faults

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/model"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// dir is where the victim has its volume mounted.
func (s *soak) dir(at target) string { return s.VolumeOf(at.node, at.Cluster).Dir(at.node) }

func (s *soak) detachVolume(at target) func() {
	s.Sim.Detach(s.VolumeOf(at.node, at.Cluster).ID)
	return nil
}

func (s *soak) wipeDisk(at target) func() {
	s.blankVolume(at)
	at.node.Start()
	return nil
}

func (s *soak) deleteVolume(at target) func() {
	s.replaceVolume(at)
	at.node.Start()
	return nil
}

// blankVolume leaves the machine on, with no daemon.
func (s *soak) blankVolume(at target) {
	at.node.PowerOff()
	at.node.PowerOn()
	at.node.Run("blkdiscard", "--force", s.VolumeOf(at.node, at.Cluster).Device(at.node))
}

// replaceVolume puts a blank volume, with another ID, in the slot.
func (s *soak) replaceVolume(at target) {
	old := s.VolumeOf(at.node, at.Cluster)
	s.blankVolume(at) // This gives the host its space back.
	s.Sim.DeleteVolume(old.ID)
	s.AddVolume(old.Spec, s.NewDisk(machines.DiskSize))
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
		need.NoError(s.T, overwrite(file, 16, bytes.Repeat([]byte("junk"), 2048)))
	}
	s.missed = len(files) == 0
	at.node.Start()
	return nil
}

// damageFile deletes, empties, halves or overwrites any one file of a member. It chooses
// the directory first, or it would mostly hit certificates.
func (s *soak) damageFile(at target) func() {
	at.node.Daemon(at.Cluster).Kill()
	defer at.node.Start()
	root, files := at.node.Path(s.dir(at)), map[string][]string{}
	need.NoError(s.T, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "data-trashcan" {
			return filepath.SkipDir
		}
		if err == nil && entry.Type().IsRegular() {
			files[filepath.Dir(path)] = append(files[filepath.Dir(path)], path)
		}
		return err
	}))
	s.missed = len(files) == 0
	if s.missed {
		return nil
	}
	dice := rand.New(rand.NewPCG(uint64(at.pick), 0))
	inDir := files[slices.Sorted(maps.Keys(files))[dice.IntN(len(files))]]
	path := inDir[dice.IntN(len(inDir))]
	data, err := os.ReadFile(path)
	need.NoError(s.T, err)
	// etcd's files end in space that it has only reserved.
	used := len(bytes.TrimRight(data, "\x00"))
	harm := []string{"deleted", "emptied", "halved", "overwritten"}[at.variant(4)]
	switch harm {
	case "deleted":
		err = os.Remove(path)
	case "emptied":
		err = os.Truncate(path, 0)
	case "halved":
		err = os.Truncate(path, int64(used/2))
	case "overwritten":
		offset := dice.IntN(used + 1)
		harm += fmt.Sprintf(" at byte %d of %d", offset, used)
		err = overwrite(path, int64(offset), bytes.Repeat([]byte("junk"), 16))
	}
	need.NoError(s.T, err)
	s.logf("  %s is %s", strings.TrimPrefix(path, root+"/"), harm)
	return nil
}

func overwrite(path string, offset int64, data []byte) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, offset)
	return errors.Join(err, f.Sync(), f.Close())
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
