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
	"etcd-manager/internal/kopsstate"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
	"etcd-manager/volumes/local"
)

// tagNamed is a provider whose members are named by the tag "member".
type tagNamed struct {
	volumes.Provider
	volumes.Releaser
	volumes.NamedByTag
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
		test(t, tagged{tagNamed{Provider: p, Releaser: p.(volumes.Releaser)}, t, root, volumes.Options{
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

func TestAMistypedNameTagRenamesNoData(t *testing.T) {
	const typo, identity, token = "membre", "volume-identity.json", "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	kops := func(names ...model.Name) string {
		state := kopsstate.State{Token: token}
		for _, name := range names {
			state.Nodes = append(state.Nodes, kopsstate.Node{Name: name})
		}
		return string(state.Encode())
	}
	type files = map[string]string
	for name, c := range map[string]struct {
		files   files
		value   string // Of the name tag, if the volume has it.
		refusal string
	}{
		"kOps' data":                     {files: files{"state": kops("a", "b")}, refusal: `one of the members ["a" "b"]`},
		"kOps' data, another tag's name": {files: files{"state": kops("a", "b")}, value: "c", refusal: "its tags now name c"},
		"kOps' data, its state cut":      {files: files{"state": kops("a")[:5]}, refusal: "name is not recorded"},
		"our data":                       {files: files{identity: `{"format":1,"cluster":"etcd","member":"a","volume":"id-1"}`}, refusal: "holds member a"},
		"a copy of our data":             {files: files{identity: `{"format":1,"cluster":"etcd","member":"a","volume":"id-0"}`}, refusal: "holds member a"},
		"our data, its identity lost":    {files: files{"state": "", "etcd-manager/name": "a"}, refusal: "holds member a"},
		"kOps' data, named rightly":      {files: files{"state": kops("a", "b")}, value: "a"},
		"kOps' data, always by its ID":   {files: files{"state": kops("id-1", "id-2")}},
		"blank":                          {},
	} {
		t.Run(name, func(t *testing.T) {
			withTagNames(t, func(t *testing.T, m tagged) {
				tags, dir := []string{"etcd"}, filepath.Join(m.root, "id-1", "mnt")
				if m.opts.NameTag = typo; c.value != "" {
					m.opts.NameTag, tags = "member", append(tags, "member="+c.value)
				}
				need.NoError(t, local.Create(m.root, "id-1", tags))
				if c.files != nil {
					c.files["data/"+token+"/member/snap/db"], c.files["etcd-manager/lock"] = "keys", ""
				}
				for name, content := range c.files {
					path := filepath.Join(dir, name)
					need.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
				}
				if c.refusal == "" {
					if got := m.claim().gets("id-1", time.Minute); strings.Contains(got.Warning, typo) != (c.value == "") {
						t.Errorf("the warning is %q", got.Warning)
					}
					return
				}
				m.claim().waits(time.Minute, c.refusal, "--volume-name-tag")
				if now, _ := os.ReadFile(filepath.Join(dir, identity)); string(now) != c.files[identity] {
					t.Errorf("the identity file became %s", now)
				}
			})
		})
	}
}
