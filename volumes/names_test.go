package volumes_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/controller/member"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
	"etcd-manager/volumes/local"
)

// tagNamed is a provider whose members are named by the tag "member".
type tagNamed struct {
	volumes.Provider
	volumes.Releaser
}

func renamed(v volumes.Volume) volumes.Volume {
	for _, tag := range v.Tags {
		if name, ok := strings.CutPrefix(tag, "member="); ok {
			v.Member = model.Name(name)
		}
	}
	return v
}

func (p tagNamed) VolumeID(model.Name) string { return "" }

func (p tagNamed) Read(ctx context.Context, id string) (volumes.Volume, error) {
	v, err := p.Provider.Read(ctx, id)
	return renamed(v), err
}

func (p tagNamed) List(ctx context.Context, tags []string) ([]volumes.Volume, error) {
	all, err := p.Provider.List(ctx, tags)
	for i, v := range all {
		all[i] = renamed(v)
	}
	return all, err
}

// tagged is one machine, and the folder of its cluster's volumes.
type tagged struct {
	tagNamed
	t    *testing.T
	root string
	opts volumes.Options
}

func withTagNames(t *testing.T, test func(*testing.T, tagged)) {
	synctest.Test(t, func(t *testing.T) {
		root := t.TempDir()
		p, err := local.New(volumes.Settings{Root: root})
		need.NoError(t, err)
		test(t, tagged{tagNamed{p, p.(volumes.Releaser)}, t, root, volumes.Options{
			Cluster: "etcd", Tags: []string{"etcd"}, StateDir: t.TempDir(),
			Inspect: func(dir string) (model.Contents, error) { return member.Inspect(dir, "etcd") },
		}})
	})
}

func (m tagged) create(id, name string) {
	need.NoError(m.t, local.Create(m.root, id, []string{"etcd", "member=" + name}))
}

func (m tagged) claim() *attempt { return start(m.t, m.tagNamed, m.opts) }

func TestTwoVolumesThatGiveOneNameAreRefused(t *testing.T) {
	withTagNames(t, func(t *testing.T, m tagged) {
		m.create("id-1", "a")
		m.create("id-2", "a")
		a := m.claim()
		a.waits(time.Minute, "id-1", "id-2", volumes.ErrSharedName.Error())
		holdings, err := volumes.Peers(t.Context(), m, m.opts.Tags)
		if !errors.Is(err, volumes.ErrSharedName) || holdings[0].Volume.Holder+holdings[1].Volume.Holder != "" {
			t.Errorf("Peers = %+v, %v", holdings, err)
		}
		m.create("id-3", "b")
		a.gets("id-3", time.Minute)
	})
}

func TestANamesakeDoesNotStopANodeThatServes(t *testing.T) {
	withTagNames(t, func(t *testing.T, m tagged) {
		m.create("id-2", "a")
		m.claim().gets("id-2", time.Minute)
		m.create("id-1", "a")
		m.claim().gets("id-2", time.Minute)
	})
}

func TestOnlyAKnownIDIsFoundDeleted(t *testing.T) {
	withTagNames(t, func(t *testing.T, m tagged) {
		m.create("id-2", "a")
		for id, want := range map[string]bool{"id-1": true, "id-2": false, "": false} {
			if gone, err := volumes.Deleted(t.Context(), m, "a", id); gone != want || (err != nil) != (id == "") {
				t.Errorf("with the ID %q: %v, %v", id, gone, err)
			}
		}
		if gone, err := volumes.Deleted(t.Context(), m.Provider, "id-1", ""); !gone {
			t.Errorf("a name that holds the ID did not do: %v", err)
		}
	})
}

func TestTheIdentityFileGoesByID(t *testing.T) {
	for name, c := range map[string]struct {
		file, refusal string
		clone         model.Name
	}{
		"from before IDs":  {file: `{"format":1,"cluster":"etcd","member":"a","slot":"id-1"}`},
		"a copy, one name": {file: `{"format":1,"cluster":"etcd","member":"a","volume":"id-0"}`, clone: "a"},
		"tagged anew":      {file: `{"format":1,"cluster":"etcd","member":"b","volume":"id-1"}`, refusal: "it holds member b"},
	} {
		withTagNames(t, func(t *testing.T, m tagged) {
			m.create("id-1", "a")
			path := filepath.Join(m.root, "id-1", "mnt", "volume-identity.json")
			need.NoError(t, os.WriteFile(path, []byte(c.file), 0o600))
			if c.refusal != "" {
				m.claim().waits(time.Minute, c.refusal)
			} else if got := m.claim().gets("id-1", time.Minute).ClonedFrom; got != c.clone {
				t.Errorf("%s: ClonedFrom = %q", name, got)
			}
			if now, err := os.ReadFile(path); string(now) != c.file {
				t.Errorf("%s: the file became %s, %v", name, now, err)
			}
		})
	}
}
