package local_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"etcd-manager/controller/member"
	"etcd-manager/internal/model"
	"etcd-manager/test/providertest"
	"etcd-manager/volumes"
	"etcd-manager/volumes/local"
)

type folder struct {
	t        *testing.T
	root     string
	machines map[string]volumes.Provider
}

func newFolder(t *testing.T) *folder { return &folder{t, t.TempDir(), map[string]volumes.Provider{}} }

func (f *folder) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *folder) AddMachine(name string) (volumes.Provider, netip.Addr) {
	address := netip.AddrFrom4([4]byte{127, 0, 0, byte(len(f.machines) + 1)})
	p, err := local.New(volumes.Settings{Root: f.root, Machine: name, Address: address})
	f.must(err)
	f.machines[name] = p
	return p, address
}

func (f *folder) AddVolume(name string, tags []string) { f.must(local.Create(f.root, name, tags)) }

func (f *folder) DeleteVolume(v volumes.Volume) { f.must(os.RemoveAll(filepath.Join(f.root, v.ID))) }

func (f *folder) DeleteMachine(m volumes.Machine) {
	all, err := f.machines[m.ID].List(f.t.Context(), nil)
	f.must(err)
	for _, v := range all {
		f.machines[m.ID].(volumes.Releaser).Release(v)
	}
}

func TestContract(t *testing.T) {
	providertest.Run(t, func(t *testing.T) providertest.Cloud { return newFolder(t) })
}

func TestRestartedMachinesTakeTheVolumesTheyHad(t *testing.T) {
	f, state := newFolder(t), t.TempDir()
	for i := range 3 {
		f.AddVolume(fmt.Sprint("etcd-", i), []string{"main"})
		f.AddMachine(fmt.Sprint("m", i))
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	claim := func(i int) *volumes.Claimed {
		name := fmt.Sprint("m", i)
		c, err := volumes.Claim(ctx, f.machines[name], volumes.Options{
			Cluster: "etcd", Tags: []string{"main"}, StateDir: filepath.Join(state, name),
			Inspect: func(dir string) (model.Contents, error) { return member.Inspect(dir, "etcd") },
		})
		if err != nil {
			t.Error(err)
		}
		return c
	}
	var first [3]*volumes.Claimed
	var wg sync.WaitGroup
	for i := range first {
		wg.Go(func() { first[i] = claim(i) })
	}
	if wg.Wait(); t.Failed() {
		return
	}
	for _, c := range first {
		f.must(errors.Join(c.Check(), c.Close()))
		if c.Check() == nil {
			t.Error("Close kept the lock")
		}
	}
	for _, i := range []int{2, 0, 1} {
		if c := claim(i); c != nil && c.Dir != first[i].Dir {
			t.Errorf("machine %d had %s, and took %s", i, first[i].Dir, c.Dir)
		}
	}
}

func TestMissingRootIsNoDeletion(t *testing.T) {
	f := newFolder(t)
	f.root = filepath.Join(f.root, "unmounted")
	p, _ := f.AddMachine("a")
	if _, err := p.Read(t.Context(), "etcd-1"); err == nil || errors.Is(err, volumes.ErrDeleted) {
		t.Errorf("Get = %v", err)
	}
}
