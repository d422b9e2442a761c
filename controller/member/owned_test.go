package member

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/kopsstate"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
)

func learn(t *testing.T, m *Member, token model.Token) {
	t.Helper()
	need.NoError(t, m.Apply(learning(token)))
}

func put(t *testing.T, path, content string) {
	t.Helper()
	need.NoError(t, fsutil.WriteFile(path, []byte(content), 0o600))
}

func wantContent(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %q, %v; want %q", path, got, err, want)
	}
}

func stateOf(names ...model.Name) string {
	s := kopsstate.State{Token: token, EtcdVersion: model.Version{Major: 3, Minor: 6}}
	for _, name := range names {
		s.Nodes = append(s.Nodes, kopsstate.Node{Name: name})
	}
	return string(s.Encode())
}

func TestForeignFilesAreNeitherDataNorTouched(t *testing.T) {
	dir, elsewhere := layout(t.TempDir()), t.TempDir()
	const segment, old = "/member/wal/0000000000000000-0000000000000000.wal", "@20010101T000000.000000000Z"
	files := []string{
		"state", "pki", "member", "wal/x.wal", "data/notes.txt", "data/postgres/base/1", "data/club/member", "data/calico" + segment,
		"data/my-other-etcd-instance" + segment, "data-trashcan/notes.txt" + old, "data-trashcan/postgres" + old + "/member/snap/db",
	}
	for _, file := range files {
		put(t, dir.path(file), "theirs")
	}
	plantData(t, elsewhere)
	links := map[string]string{"data/" + strings.Repeat("A", 26): elsewhere, "data/nowhere": "/nowhere", "myid": "nowhere"}
	for link, target := range links {
		need.NoError(t, os.Symlink(target, dir.path(link)))
	}

	m := mustOpen(t, string(dir))
	if r := m.Describe(t.Context()); !r.Blank() || r.SetAside {
		t.Fatalf("the report is %+v", r)
	}
	learn(t, m, token)
	need.NoError(t, m.Apply(func(s model.State, _ model.DiskID) (model.State, error) {
		return s.Join(model.Membership{Token: token})
	}))
	plantData(t, dir.data(token))
	put(t, dir.path("data", token, "README"), "theirs")
	need.NoError(t, m.Retire())
	if r := m.Describe(t.Context()); !r.Blank() || !r.SetAside {
		t.Fatalf("after retiring, the report is %+v", r)
	}
	for _, data := range m.Describe(t.Context()).Prunable {
		need.NoError(t, m.Prune(data.Folder))
	}

	left, _ := filepath.Glob(dir.path("data-trashcan", token+"@*", "*"))
	if len(left) != 1 || filepath.Base(left[0]) != "README" {
		t.Errorf("pruning left %v", left)
	}
	for _, file := range files {
		wantContent(t, dir.path(file), "theirs")
	}
	for link, target := range links {
		if got, err := os.Readlink(dir.path(link)); got != target {
			t.Errorf("%s leads to %q, %v", link, got, err)
		}
	}
}

func TestNamesThatTheMemberNeedsAreNotTakenOver(t *testing.T) {
	for _, file := range []string{"data", "data-trashcan", "etcd-manager", "etcd-manager/install/setup.sh", "etcd-manager/pki/peer.key", "snap/db"} {
		dir := layout(t.TempDir())
		put(t, dir.path(file), "theirs")
		if _, err := Inspect(string(dir), "etcd"); !errors.Is(err, model.ErrForeign) {
			t.Errorf("with %s: %v", file, err)
		}
	}
}

func TestTheLossOfOneFileLosesNoData(t *testing.T) {
	whole := stateOf("a", "b", "c")
	for name, c := range map[string]struct {
		file, state string
		damage      func(path string) error
		fault       model.Fault
	}{
		"no state":                     {"state", whole, os.Remove, ""},
		"an empty state":               {"state", whole, cutTo(0), ""},
		"a state cut in its token":     {"state", whole, cutTo(9), ""},
		"a state cut after its token":  {"state", whole, cutTo(42), ""},
		"no myid":                      {"myid", whole, os.Remove, ""},
		"an empty myid":                {"myid", whole, cutTo(0), ""},
		"a myid with zeros":            {"myid", whole, cutTo(8), ""},
		"no record":                    {"etcd-manager/member.json", whole, os.Remove, ""},
		"an empty record":              {"etcd-manager/member.json", whole, cutTo(0), model.FaultStateLost},
		"an only voter's empty record": {"etcd-manager/member.json", stateOf("a"), cutTo(0), ""},
	} {
		t.Run(name, func(t *testing.T) {
			dir := layout(t.TempDir())
			plantData(t, dir.data(token))
			put(t, dir.upstreamState(), c.state)
			mustOpen(t, string(dir)).Close()
			need.NoError(t, c.damage(dir.path(c.file)))

			if name, err := ReadName(string(dir)); name != "a" {
				t.Errorf("the name is %q, %v", name, err)
			}
			if r := mustOpen(t, string(dir)).Describe(t.Context()); !r.State.IsMember() || !r.HasData || r.State.Fault != c.fault {
				t.Errorf("the report is %+v", r)
			}
			wantContent(t, dir.myID(), "a")
			content, _ := dir.readUpstream()
			if s, err := kopsstate.Decode(content); s.Token != token {
				t.Errorf("state holds %+v, %v", s, err)
			}
		})
	}
}

func cutTo(size int64) func(string) error {
	return func(path string) error { return os.Truncate(path, size) }
}

func learning(token model.Token) model.Transition {
	return func(s model.State, _ model.DiskID) (model.State, error) {
		return s.Learn(model.Outcome{Generation: &model.Generation{Token: token}})
	}
}
