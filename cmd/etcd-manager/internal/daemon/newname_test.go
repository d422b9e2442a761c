package daemon

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
)

func namingIn(t *testing.T, dir string, c config.Cluster) (*controlfile.Files, func(host, endpoint string) model.Name) {
	s, err := stores.Open(dir, nil)
	need.NoError(t, err)
	return controlfile.New(s), func(host, endpoint string) model.Name {
		return newName(t.Context(), controlfile.New(s), c, host, netip.MustParseAddrPort(endpoint))
	}
}

func TestHostsOfOneNameGetDistinctNamesAndKeepThem(t *testing.T) {
	_, name := namingIn(t, t.TempDir(), config.Cluster{Name: "etcd"})
	endpoints := []string{"10.0.0.1:3996", "10.0.0.1:3997", "10.0.0.2:3996", "[fd00::3]:3996"}
	names := make([]model.Name, len(endpoints))
	var starts sync.WaitGroup
	for i, endpoint := range endpoints {
		starts.Go(func() { names[i] = name("CP-1.example.com", endpoint) })
	}
	starts.Wait()
	if distinct := model.Union(names); len(distinct) != len(names) || distinct[0] != "cp-1" || !strings.HasPrefix(string(distinct[3]), "cp-1-") {
		t.Errorf("got %v", names)
	}
	for i, endpoint := range endpoints {
		if wiped := name("CP-1.example.com", endpoint); wiped != names[i] {
			t.Errorf("%s came back as %s", names[i], wiped)
		}
	}
}

func TestANameThatIsInUseGoesOnlyToItsOwnMachine(t *testing.T) {
	files, name := namingIn(t, t.TempDir(), config.Cluster{Name: "etcd"})
	_, inURLs := namingIn(t, t.TempDir(), config.Cluster{Name: "etcd", HostsFile: "/etc/hosts"})
	suffixed := inURLs("cp-2", "10.0.0.2:3996")
	const released = "m-f2005128dc"
	need.NoError(t, files.SetStatus(t.Context(), model.Status{Cluster: "etcd", Roster: model.Roster{Voters: []model.Name{released, suffixed, "cp-3"}}}))
	if one, two, three := name("cp-1", "10.0.0.1:3996"), name("cp-2", "10.0.0.2:3996"), name("cp-3", "10.0.0.9:3996"); one != released || two != suffixed || two == "cp-2" || three == "cp-3" {
		t.Errorf("got %s, %s and %s", one, two, three)
	}
}

func TestNoNameIsReservedInAStoreThatIsForeignOrUnreadable(t *testing.T) {
	for file, content := range map[string]string{"owner.json": `{"format":1,"cluster":"other"}`, "status.json": "{"} {
		dir := t.TempDir()
		ours := filepath.Join(dir, "control", "etcd-manager")
		need.NoError(t, os.MkdirAll(ours, 0o700))
		need.NoError(t, os.WriteFile(filepath.Join(ours, file), []byte(content), 0o600))
		_, name := namingIn(t, dir, config.Cluster{Name: "etcd"})
		got := name("cp-1", "10.0.0.1:3996")
		if left, err := os.ReadDir(ours); err != nil || len(left) != 1 || !strings.HasPrefix(string(got), "cp-1-") {
			t.Errorf("%s: got %s, and left %v, %v", file, got, left, err)
		}
	}
}

func TestAHostsNameIsMadeValid(t *testing.T) {
	for host, want := range map[string]model.Name{
		"ip-10-0-0-1.ec2.internal": "ip-10-0-0-1", "10.0.0.1": "10-0-0-1", "-My_Böx ": "my-b-x", "": "", "localhost.localdomain": "", "(none)": "",
		strings.Repeat("abc-", 20): model.Name(strings.Repeat("abc-", 12) + "abc"),
	} {
		if got := hostLabel(host); got != want {
			t.Errorf("%q became %q, want %q", host, got, want)
		}
	}
}
