package member

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/pki"
	"etcd-manager/test/need"
)

// token is one as a manager makes them.
const token = "QNZ3XK5T2WJ7B4MHDYC6RFVGLA"

// open opens a member whose etcd never starts.
func open(t *testing.T, dir, cluster string) (*Member, error) {
	t.Helper()
	authority, err := pki.Load(pki.Options{})
	need.NoError(t, err)
	m, err := Open(t.Context(), Options{
		Cluster: cluster, EtcdDir: t.TempDir(), EtcdInsecure: true, OwnsName: true, URLs: plainURLs,
		Dir: dir, Name: "a", Location: model.Location{Address: netip.MustParseAddr("127.0.0.1")},
		Authority: authority, Mounted: func() error { return nil }, OnChange: func() {},
	})
	if err == nil {
		t.Cleanup(m.Close)
	}
	return m, err
}

func plainURLs(_ model.Name, at netip.Addr) model.URLs {
	url := func(port uint16) string { return "http://" + netip.AddrPortFrom(at, port).String() }
	return model.URLs{Peer: []string{url(2380)}, Client: []string{url(4001)}, Quarantine: []string{url(8001)}, Local: url(4001)}
}

func mustOpen(t *testing.T, dir string) *Member {
	t.Helper()
	m, err := open(t, dir, "etcd")
	need.NoError(t, err)
	return m
}

func plantData(t *testing.T, dir string) {
	t.Helper()
	need.NoError(t, fsutil.WriteFile(filepath.Join(dir, "member/wal/0000000000000000-0000000000000000.wal"), []byte("log"), 0o600))
}

func TestAPromiseOutlivesAReboot(t *testing.T) {
	dir := t.TempDir()
	m := mustOpen(t, dir)
	ballot := model.Ballot{Number: 2, Proposer: "b"}
	promise := func(s model.State, _ model.DiskID) (model.State, error) {
		return s.Promise(model.Outcome{}, ballot, model.Terms{Hold: true})
	}
	need.NoError(t, m.Apply(promise))
	before := m.State()
	m.Close()

	m = mustOpen(t, dir)
	if s := m.State(); !s.Held() || s.Disk != before.Disk || s.Counter != before.Counter+1 {
		t.Fatalf("the state went from %+v to %+v", before, s)
	}
	ballot.Number = 1
	if m.Apply(promise) == nil {
		t.Error("an older ballot got a promise")
	}
}

func TestATokenCannotNameAnotherPath(t *testing.T) {
	m := mustOpen(t, t.TempDir())
	if err := m.Apply(learning("../../etc")); err == nil || m.State().Known.Generation != nil {
		t.Fatalf("got %v", err)
	}
}

func TestDataBesideADamagedStateIsKeptAndNeverServes(t *testing.T) {
	dir := layout(t.TempDir())
	plantData(t, dir.data(token))
	need.NoError(t, fsutil.WriteFile(dir.state(), []byte(`{"format": 1, "clus`), 0o600))
	r := mustOpen(t, string(dir)).Describe(t.Context())
	if r.State.Runs() || !r.State.IsMember() || r.Blank() || r.State.Fault != model.FaultStateLost {
		t.Fatalf("the report is %+v", r)
	}
}

func TestForeignDirectoriesAreRefused(t *testing.T) {
	other, plain := t.TempDir(), t.TempDir()
	mustOpen(t, other).Close()
	plantData(t, plain)
	for dir, want := range map[string]string{other: `belongs to the cluster "etcd"`, plain: "plain etcd"} {
		if _, err := open(t, dir, "etcd-events"); !errors.Is(err, model.ErrForeign) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestANewBuiltInEtcdFollowsTheVersionRules(t *testing.T) {
	m := mustOpen(t, t.TempDir())
	for _, c := range []struct{ ran, spec, refusal string }{
		{ran: "3.7.0"},
		{ran: "3.6.18"},
		{ran: "3.6.5", refusal: "run 3.6.11 or later first"},
		{ran: "3.5.37", refusal: "one minor version at a time"},
		{ran: "3.6.18", spec: "3.6.18", refusal: "there is no etcd 3.6 here"},
	} {
		ran, _ := model.ParseVersion(c.ran)
		spec, _ := model.ParseVersion(c.spec)
		state := model.State{Spec: model.Spec{EtcdVersion: spec}, Membership: &model.Membership{Token: "T", Version: ran, Ran: model.Binary{Nominal: ran, Actual: ran}}}
		binary, err := m.chooseBinary(t.Context(), state)
		if c.refusal == "" && (err != nil || binary != etcd.BuiltIn()) || c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%+v: got %v, %v", c, binary, err)
		}
	}
}

func TestPruneDeletesOnlyOurOwnFolders(t *testing.T) {
	m := mustOpen(t, t.TempDir())
	learn(t, m, "T")
	const old = "@20010101T000000.000000000Z"
	stays := map[string]bool{"upstream": true, "T" + old: false, "calico" + old: true, token + old: true}
	for name := range stays {
		plantData(t, filepath.Join(m.dir.trash(), name))
	}
	for name, kept := range stays {
		if err := m.Prune(name); (err != nil) != kept {
			t.Errorf("pruning %s: %v", name, err)
		}
	}
	for name, want := range stays {
		if _, err := os.Stat(filepath.Join(m.dir.trash(), name)); (err == nil) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestANameFollowsTheDirectory(t *testing.T) {
	dir := t.TempDir()
	if name, err := ReadName(dir); name != "" || err != nil {
		t.Errorf("a new member is called %q, %v", name, err)
	}
	need.NoError(t, os.WriteFile(filepath.Join(dir, "myid"), []byte("\ufeffn1 \r\n"), 0o644))
	if name, err := ReadName(dir); name != "n1" || err != nil {
		t.Errorf("got %q, %v", name, err)
	}
}

// FuzzState checks that whatever member.json holds, real data beside it stays, and is not reported
// as a blank disk. Only a sound record of another generation disowns it, and that forbids founding too.
func FuzzState(f *testing.F) {
	f.Add([]byte(`{"format":1,"cluster":"etcd","disk":"d","beat":3,"known":{"generation":{"token":"` + token + `"}},"seat":{"token":"` + token + `","version":"3.7.5"}}`))
	f.Add([]byte(`{"format":1,"cluster":"etcd","disk":"d","vote":{"terms":{"hold":true}},"seat":{"token":"../x"}}`))
	f.Add([]byte(`{"format":1,"cluster":"etcd","disk":"d","known":{"generation":{"token":"` + token + `"}}}`))
	f.Add([]byte(`{"format":1,"cluster":"etcd","disk":"d","known":{"generation":{"token":"another"}}}`))
	f.Add([]byte(`{"format":2}`))
	f.Add([]byte("\x00\x00"))
	f.Fuzz(func(t *testing.T, content []byte) {
		dir := layout(t.TempDir())
		plantData(t, dir.data(token))
		need.NoError(t, fsutil.WriteFile(dir.state(), content, 0o600))
		if m, err := open(t, string(dir), "etcd"); err == nil {
			r := m.Describe(t.Context())
			disowned := r.State.Known.Token() != "" && !slices.Contains(r.State.Known.Generation.Lineage(), token)
			if r.Blank() && !disowned {
				t.Fatalf("the report is %+v", r)
			}
		}
		if has, err := holdsData(dir.path("data", token, "member")); !has {
			t.Fatalf("the data is gone: %v", err)
		}
	})
}
