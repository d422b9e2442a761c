package cluster

import (
	"errors"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	bolt "go.etcd.io/bbolt"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

const (
	database = "data/*/member/snap/db"
	logDir   = "data/*/member/wal"
)

// spoilLeases leaves a database that bbolt finds sound, and etcd cannot load.
func spoilLeases(t *testing.T, n *rig.Node) {
	db, err := bolt.Open(one(t, n.DataDir, database), 0o600, nil)
	need.NoError(t, err)
	err = db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("lease")).Put([]byte("12345678"), []byte("\xff\xff")) })
	need.NoError(t, errors.Join(err, db.Close()))
}

func wantSameMembers(c *rig.Cluster, before model.Status) {
	c.T.Helper()
	if after := c.Await(rig.Voters(3), rig.Healthy()); !maps.Equal(rig.IDs(after), rig.IDs(before)) {
		c.T.Errorf("the members changed from %v to %v", rig.IDs(before), rig.IDs(after))
	}
}

func TestAMemberIsReplacedWhateverEtcdSaysOfItsDamage(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3)
	w, n := rig.Write(t, c.Client()), c.Nodes[2]
	log := func() string { return one(t, n.DataDir, logDir, "*.wal") }
	for _, damage := range []func(){
		func() { spoilLeases(t, n) },
		func() { need.NoError(t, os.Truncate(log(), 1024)) },
		func() { need.NoError(t, os.Remove(log())) },
	} {
		replaced(c, n, func() {
			rig.Fill(t, c.Client(n), "/filler/", 10, 1024)
			n.Stop()
			damage()
			n.Start()
		})
	}
	w.Verify()
}

func TestAMemberWhoseEtcdHangsOnItsDataIsReplaced(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3, "--etcd-version="+etcdbin.V36)
	c.EtcdDir = etcdbin.Dir(t, etcdbin.V36)
	c.Form(3)
	n := c.Nodes[2]
	replaced(c, n, func() {
		n.Stop()
		// Opening a pipe never ends.
		need.NoError(t, syscall.Mkfifo(filepath.Join(filepath.Dir(one(t, n.DataDir, database)), "0000000000000009-0000000000000009.snap"), 0o600))
		n.Start()
	})
}

func TestCausesOutsideTheDataAreNamedAndCondemnNothing(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3)
	before, n := c.Await(rig.Voters(3)), c.Nodes[2]
	keepsFailing := func(cause string) {
		t.Helper()
		n.Start()
		c.Await(rig.Says(cause))
		// It takes three failures to blame the data.
		earlier := len(n.Log())
		n.Await(rig.That("etcd has failed four more times", func(model.Status) bool {
			lines := slices.Collect(strings.Lines(n.Log()[earlier:]))
			return len(slices.DeleteFunc(lines, func(l string) bool { return !strings.Contains(l, `level="fatal"`) || strings.Contains(l, "trial=") })) >= 4
		}))
		n.Stop()
	}

	n.Stop()
	squatter, err := net.Listen("tcp", netip.AddrPortFrom(n.Address, rig.PeerPort).String())
	need.NoError(t, err)
	keepsFailing("address already in use")
	need.NoError(t, squatter.Close())

	n.Env = []string{"ETCD_AUTH_TOKEN=unheard-of"}
	keepsFailing("fails on an empty directory too")

	n.Env = nil
	n.Start()
	wantSameMembers(c, before)
}

func TestLogsThatLieElsewhereAreNamedAndSoundOnceMovedBack(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3)
	rig.Put(t, c.Client(), "/kept", "yes")
	before, homes := c.Await(rig.Voters(3)), map[*rig.Node]string{}
	for _, n := range c.Nodes {
		n.Kill()
		homes[n] = one(t, n.DataDir, logDir)
		need.NoError(t, os.Rename(homes[n], n.DataDir+"-wal"))
		// Without our own files, the volume is as kOps' etcd-manager leaves it.
		need.NoError(t, os.RemoveAll(filepath.Join(n.DataDir, "etcd-manager")))
	}

	first := c.Nodes[0]
	first.Env = []string{"ETCD_WAL_DIR=" + first.DataDir + "-wal"}
	first.Start()
	if code := first.Wait(); code != 2 || !strings.Contains(first.Log(), "ETCD_WAL_DIR is refused") {
		t.Fatalf("the daemon ended with code %d", code)
	}
	if _, err := os.Stat(filepath.Join(first.DataDir, "etcd-manager")); err == nil {
		t.Error("the refused daemon wrote to its directory")
	}

	first.Env = nil
	for _, n := range c.Nodes {
		n.Start()
	}
	for _, n := range c.Nodes {
		n.Await(rig.Says("ETCD_WAL_DIR"))
	}
	for n, home := range homes {
		need.NoError(t, os.Rename(n.DataDir+"-wal", home))
	}
	wantSameMembers(c, before)
	if got := rig.Read(t, c.Client(), "/kept"); len(got) != 1 {
		t.Error("the key is lost")
	}
}

func TestDamageWithoutAQuorumIsSoundAgainOnceMended(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3)
	before, sound := c.Await(rig.Voters(3)), map[*rig.Node][]byte{}
	for _, n := range c.Nodes[1:] {
		n.Stop()
		data, err := os.ReadFile(one(t, n.DataDir, database))
		need.NoError(t, err)
		sound[n] = data
		need.NoError(t, os.WriteFile(one(t, n.DataDir, database), []byte(strings.Repeat("damage", 1<<14)), 0o600))
	}
	for n := range sound {
		n.Start()
	}
	for n := range sound {
		c.Await(rig.That("its data is called damaged", func(s model.Status) bool { return strings.Contains(rig.Member(s, n.Name).Problem, "damaged") }))
	}
	for n, data := range sound {
		n.Stop()
		need.NoError(t, os.WriteFile(one(t, n.DataDir, database), data, 0o600))
	}
	for n := range sound {
		n.Start()
	}
	wantSameMembers(c, before)
}
