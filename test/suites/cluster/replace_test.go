package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// replaced runs a fault, and waits until the node is a voter under a new ID.
func replaced(c *rig.Cluster, n *rig.Node, fault func()) {
	c.T.Helper()
	before := c.Await(rig.Voters(3))
	fault()
	after := c.Await(rig.Voters(3), rig.That("it has a new member ID", func(s model.Status) bool {
		return rig.Member(s, n.Name).ID != rig.Member(before, n.Name).ID
	}))
	if after.ClusterID != before.ClusterID {
		c.T.Fatalf("the cluster ID changed from %s to %s", before.ClusterID, after.ClusterID)
	}
}

func one(t testing.TB, pattern ...string) string {
	t.Helper()
	found, _ := filepath.Glob(filepath.Join(pattern...))
	if len(found) != 1 {
		t.Fatalf("%s matches %q", filepath.Join(pattern...), found)
	}
	return found[0]
}

func storedState(t testing.TB, n *rig.Node) (s model.State) {
	data, err := os.ReadFile(filepath.Join(n.DataDir, "etcd-manager", "member.json"))
	need.NoError(t, errors.Join(err, json.Unmarshal(data, &s)))
	return s
}

// The rolled-back member and a lagging one are a majority, and both lack the write.
func TestARolledBackDiskDoesNotVote(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3)
	back, lagging, keeper := c.Nodes[0], c.Nodes[1], c.Nodes[2]
	back.Kill()
	need.NoError(t, exec.Command("cp", "-a", back.DataDir, back.DataDir+".snapshot").Run())
	back.Start()
	c.Await(rig.Voters(3))
	rig.Try(t, "the new boot to be noted", func(context.Context) error {
		if seen, own := storedState(t, lagging).Seen[back.Name].Counter, storedState(t, back).Counter; seen != own {
			return fmt.Errorf("the counter is %d, and was seen at %d", own, seen)
		}
		return nil
	})
	lagging.Kill()
	rig.Put(t, c.Client(back, keeper), "/acknowledged", "by two")
	keeper.Kill()
	back.Kill()
	need.NoError(t, os.RemoveAll(back.DataDir))
	need.NoError(t, os.Rename(back.DataDir+".snapshot", back.DataDir))

	lagging.Start()
	lagging.Await(rig.Says("no quorum"))
	starts := strings.Count(back.Log(), "Started etcd")
	back.Start()
	back.Await(rig.That("its data is given up", func(s model.Status) bool {
		return strings.Contains(rig.Member(s, back.Name).Problem, "rolled back")
	}))
	if strings.Count(back.Log(), "Started etcd") != starts {
		t.Error("etcd ran on the disk that was rolled back")
	}
	keeper.Start()
	c.Await(rig.Voters(3), rig.Healthy())
	if got := rig.Read(t, c.Client(back), "/acknowledged"); len(got) != 1 {
		t.Errorf("the write is lost: %v", got)
	}
}

func TestBlankCorruptAndRolledBackDisksAreReplaced(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3)
	w := rig.Write(t, c.Client())

	n := c.WithRole(model.RoleLeader)
	replaced(c, n, func() {
		n.Kill()
		n.Wipe()
		n.Start()
	})

	n = c.WithRole(model.RoleVoter)
	replaced(c, n, func() {
		n.Kill()
		need.NoError(t, os.WriteFile(one(t, n.DataDir, "data/*/member/snap/db"), []byte(strings.Repeat("damage", 1<<14)), 0o600))
		n.Start()
	})
	one(t, n.DataDir, "data-trashcan/*/member/snap/db")

	replaced(c, n, func() {
		n.Kill()
		need.NoError(t, exec.Command("cp", "-a", n.DataDir, n.DataDir+".snapshot").Run())
		n.Start()
		c.Await(rig.Voters(3))
		w.Advance()
		n.Kill()
		need.NoError(t, os.RemoveAll(n.DataDir))
		need.NoError(t, os.Rename(n.DataDir+".snapshot", n.DataDir))
		n.Start()
	})
	if !strings.Contains(n.Log(), "(rolled back)") {
		t.Error("the disk was not found to be rolled back")
	}
	w.Verify()
}

func TestMembersAreReplacedOnRequestButNotUnaskedWhilePaused(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 4, "--replace-after=3s")
	c.Form(3)
	w := rig.Write(t, c.Client())
	if _, err := c.Try("replace-member", "nobody", "--wait"); err == nil || !strings.Contains(err.Error(), "nobody") {
		t.Errorf("an unknown member gave %v", err)
	}
	leader := c.WithRole(model.RoleLeader)
	replaced(c, leader, func() { c.Run("replace-member", string(leader.Name), "--wait") })

	c.Run("pause")
	c.WithRole(model.RoleLeader).Await(rig.Says("paused"))
	c.Nodes[3].Start()
	away := c.WithRole(model.RoleVoter)
	away.Kill()
	// A command still runs while paused, and takes the coordinator longer than the grace period.
	for range 2 {
		c.Run("backup", "--wait")
	}
	if s := c.Await(rig.Says("paused")); !rig.Member(s, away.Name).Role.Votes() {
		t.Fatalf("%s was removed during the pause", away.Name)
	}
	other := c.WithRole(model.RoleVoter)
	if _, err := c.Try("replace-member", string(other.Name), "--wait"); err == nil || !strings.Contains(err.Error(), "quorum") {
		t.Errorf("a request that costs quorum gave %v", err)
	}
	c.Run("resume")
	c.Await(rig.Voters(3), rig.That("the spare votes", func(s model.Status) bool { return rig.Member(s, "n4").Role.Votes() }))

	away.Start()
	away.Await(rig.That("it waits as a blank spare", func(s model.Status) bool {
		m := rig.Member(s, away.Name)
		return m.Role == model.RoleSpare && m.Healthy && away.EtcdPID() == 0
	}))
	w.Verify()
}

func TestCorruptAlarmReplacesTheOddMember(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 3)
	c.Env = []string{"ETCD_CORRUPT_CHECK_TIME=2s"}
	c.Form(3)
	client := c.Client()
	rig.Put(t, client, "/precious", "as written")
	w := rig.Write(t, client)
	n := c.WithRole(model.RoleVoter)
	replaced(c, n, func() {
		rig.Read(t, c.Client(n), "/precious")
		n.Stop()
		tamper(t, one(t, n.DataDir, "data/*/member/snap/db"), "/precious")
		// The check at start would catch it before any alarm does.
		n.Env = []string{"ETCD_FEATURE_GATES=InitialCorruptCheck=false"}
		n.Start()
	})
	c.Await(rig.Healthy())
	w.Verify()
	if got := rig.Read(t, c.Client(n), "/precious"); got["/precious"] != "as written" {
		t.Errorf("%s serves %q", n.Name, got)
	}
	if !strings.Contains(allLogs(c), "differs from the majority's") {
		t.Error("no alarm led to the replacement")
	}
}

// tamper changes a key's value behind etcd's back.
func tamper(t *testing.T, path, key string) {
	db, err := bolt.Open(path, 0o600, nil)
	need.NoError(t, err)
	defer db.Close()
	need.NoError(t, db.Update(func(tx *bolt.Tx) error {
		keys := tx.Bucket([]byte("key"))
		cursor := keys.Cursor()
		for revision, data := cursor.First(); revision != nil; revision, data = cursor.Next() {
			var kv mvccpb.KeyValue
			need.NoError(t, proto.Unmarshal(data, &kv))
			if string(kv.Key) == key {
				kv.Value = []byte("tampered")
				data, err := proto.Marshal(&kv)
				need.NoError(t, err)
				return keys.Put(revision, data)
			}
		}
		return os.ErrNotExist
	}))
}

func allLogs(c *rig.Cluster) (text string) {
	for _, n := range c.Nodes {
		if n.Process != nil {
			text += n.Log()
		}
	}
	return text
}

func TestHungEtcdIsRestarted(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3)
	n := c.WithRole(model.RoleLeader)
	w, hung := rig.Write(t, c.Client()), n.EtcdPID()
	need.NoError(t, syscall.Kill(hung, syscall.SIGSTOP))
	n.Await(rig.That("another etcd runs", func(model.Status) bool { return n.EtcdPID() != hung }), rig.Voters(3))
	w.Verify()
}
