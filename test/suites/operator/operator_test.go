package operator

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"etcd-manager/backup"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
)

func backups(t *testing.T, c *rig.Cluster) (all []backup.Info) {
	t.Helper()
	need.NoError(t, json.Unmarshal([]byte(c.Run("list-backups", "--json")), &all))
	return all
}

func awaitLog(t *testing.T, c *rig.Cluster, revision int64) {
	t.Helper()
	need.Eventually(t, rig.Patience, "the store has every write", func(context.Context) error {
		if all := backups(t, c); !slices.ContainsFunc(all, func(b backup.Info) bool { return b.ToRevision >= revision }) {
			return fmt.Errorf("it holds %+v", all)
		}
		return nil
	})
}

// requests is all that commands can change in a store.
func requests(t *testing.T, c *rig.Cluster) string {
	t.Helper()
	_, err := os.Stat(filepath.Join(c.Store, "control/etcd-manager/paused.json"))
	return fmt.Sprint(c.Run("list-commands", "--json"), c.Run("get"), len(backups(t, c)), err)
}

// shell runs a line as a person with no keys in the environment does.
func shell(t *testing.T, c *rig.Cluster, line string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	return rig.Command(ctx, rig.Env(), "/bin/sh", "-c", "PATH="+filepath.Dir(c.Binary)+"; "+line+" 2>&1")
}

func wantRefusal(t *testing.T, c *rig.Cluster, line string, parts ...string) {
	t.Helper()
	out, err := shell(t, c, line)
	if err == nil {
		t.Fatalf("%s was not refused:\n%s", line, out)
	}
	need.Error(t, fmt.Errorf("%w\n%s", err, out), parts...)
}

func TestANodeLendsItsStoreAndKeysSoThatAdviceCanBePasted(t *testing.T) {
	t.Parallel()
	s3, dir := s3server.Start(t), t.TempDir()
	key, err := age.GenerateX25519Identity()
	need.NoError(t, err)
	need.NoError(t, os.WriteFile(dir+"/key", []byte(key.String()), 0o600))
	c := rig.NewCluster(t, 1, "--change-log-interval=100ms", "--backup-recipient="+key.Recipient().String(), "--backup-identity-file="+dir+"/key")
	n := c.Nodes[0]
	c.Store, c.Env, n.StateDir = "s3://"+s3.Bucket(t)+"/etcd", s3server.Env(s3.URL), dir+"/the state"
	c.Form(1)
	awaitLog(t, c, rig.Put(t, c.Client(), "/a", "1"))
	n.Stop()
	n.Wipe()
	n.Start()
	n.Await(rig.Says("restore-backup latest"))

	onNode := " --state-dir '" + n.StateDir + "'"
	status, _ := shell(t, c, "etcd-manager status"+onNode)
	advice := regexp.MustCompile("`(etcd-manager restore-backup[^`]*)`").FindString(status)
	for _, line := range []string{strings.Trim(advice, "`") + " --wait", "etcd-manager verify-backup" + onNode} {
		if out, err := shell(t, c, line); err != nil {
			t.Fatalf("%s: %v\n%s\nafter\n%s", line, err, out, status)
		}
	}
	if keys := rig.Read(t, c.Client(), "/a"); keys["/a"] != "1" {
		t.Errorf("the cluster holds %v", keys)
	}
	if out, _ := shell(t, c, "etcd-manager doctor --cluster-name etcd"+onNode); !strings.Contains(out, c.Store+" can be read") {
		t.Errorf("doctor did not reach the store:\n%s", out)
	}
	need.NoError(t, filepath.WalkDir(n.StateDir, func(path string, e fs.DirEntry, err error) error {
		if err != nil || !e.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		if strings.Contains(string(data), s3server.SecretKey) {
			t.Errorf("%s holds the store's key", path)
		}
		return err
	}))

	// With the daemon stopped, its files lead there.
	n.Stop()
	wantRefusal(t, c, "etcd-manager get"+onNode, "or give its --config")
	need.NoError(t, os.WriteFile(dir+"/env", []byte(strings.Join(c.Env, "\n")), 0o600))
	file := fmt.Sprintf("state-dir: %s\nbackup-identity-file: %s/key\nclusters:\n- {cluster-name: etcd, backup-store: %q}\n- {cluster-name: events, backup-store: /none}\n", n.StateDir, dir, c.Store)
	need.NoError(t, os.WriteFile(dir+"/config", []byte(file), 0o600))
	verify := "etcd-manager verify-backup --config " + dir + "/config --env-file " + dir + "/env"
	wantRefusal(t, c, verify, "--cluster-name etcd or --cluster-name events")
	if out, err := shell(t, c, verify+" --cluster-name etcd"); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestCommandsLeaveAServingClusterAndItsStoreAlone(t *testing.T) {
	t.Parallel()
	main, events := rig.StartCluster(t, 1), rig.NewCluster(t, 1, "--cluster-name=events")
	main.Run("backup", "--wait")
	rig.Await(t, main.StoredStatus, rig.Healthy())
	snapshot := filepath.Join(t.TempDir(), "snapshot.db")
	main.Run("export-backup", "latest", snapshot)
	before := requests(t, main)

	store := " --backup-store " + main.Store
	wantRefusal(t, main, "etcd-manager recover --yes"+store, "still has a quorum")

	// The events daemon shares the node, and was given main's store by mistake.
	n := events.Nodes[0]
	events.Store, n.StateDir = main.Store, main.Nodes[0].StateDir
	n.Start()
	rig.Await(t, func(ctx context.Context) (model.Status, error) { return rig.StatusOf(ctx, n.StateDir, "events") })
	onNode := " --state-dir " + n.StateDir
	for _, command := range []string{"reset --yes", "restore-backup latest", "configure-cluster --member-count 3", "pause", "defrag", "import-backup " + snapshot} {
		wantRefusal(t, main, "etcd-manager "+command+onNode+" --cluster-name events", "store of cluster etcd, not of events")
		wantRefusal(t, main, "etcd-manager "+command+store+" --cluster-name events", "store of cluster etcd, not of events")
		wantRefusal(t, main, "etcd-manager "+command+onNode+store, "several clusters")
	}
	n.Stop()
	wantRefusal(t, main, "etcd-manager reset --yes"+onNode, "--cluster-name etcd or --cluster-name events")
	wantRefusal(t, main, "etcd-manager reset --yes --cluster-name etcd --backup-store ''"+onNode, "missing its value")
	if after := requests(t, main); after != before {
		t.Fatalf("the store went from\n%s\nto\n%s", before, after)
	}
	if out, err := shell(t, main, "etcd-manager defrag --cluster-name etcd"+onNode); err != nil || !strings.Contains(out, "`etcd-manager list-commands --cluster-name etcd"+onNode+"`") {
		t.Fatalf("%v\n%s", err, out)
	}
	if queue := main.Run("list-commands", "--json"); !strings.Contains(queue, `"cluster": "etcd"`) {
		t.Errorf("the request names no cluster:\n%s", queue)
	}
}
