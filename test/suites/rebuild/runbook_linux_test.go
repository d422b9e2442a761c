package rebuild

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"etcd-manager/internal/model"
	"etcd-manager/test/kube"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
)

const (
	password = "correct-horse-battery-staple"
	secrets  = "/api/v1/namespaces/kube-system/secrets"
)

// commandsUnder returns the command lines of one section of the guide.
func commandsUnder(t *testing.T, heading string) (lines []string) {
	guide, err := os.ReadFile("../../../docs/guides/backup-and-recovery.md")
	need.NoError(t, err)
	_, section, _ := strings.Cut(string(guide), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n#")
	for line := range strings.Lines(section) {
		if command := strings.TrimSpace(line); strings.HasPrefix(line, "    ") && strings.HasPrefix(command, "etcd-manager ") {
			lines = append(lines, command)
		}
	}
	if len(lines) == 0 {
		t.Fatalf("the guide has no commands under %q", heading)
	}
	return lines
}

// shell runs a line of the runbook.
func shell(ctx context.Context, c *rig.Cluster, variables []string, line string) (string, error) {
	return rig.Command(ctx, rig.Env(slices.Concat(c.Env, variables)...), "/bin/sh", "-c", "PATH="+filepath.Dir(c.Binary)+"; "+line)
}

// rebuild follows the runbook on new nodes, and returns them with the folder that stands for their root.
func rebuild(t *testing.T, old *rig.Cluster, store, key string, nodes int) (c *rig.Cluster, root string) {
	c, root = rig.NewCluster(t, nodes, "--backup-identity-file="+key), t.TempDir()
	c.Store, c.Env, c.PKI = store, old.Env, root+old.PKI
	variables := []string{"STORE=" + store, "KEY=" + key, "ROOT=" + root}
	steps := commandsUnder(t, "Only the bucket and the key are left")
	for i, line := range steps {
		if !strings.HasPrefix(line, "etcd-manager status") {
			ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
			out, err := shell(ctx, c, variables, line)
			cancel()
			t.Log(line, "\n", rig.Succeeded(t, out, err))
			continue
		}
		for _, n := range c.Nodes {
			n.Name = "new-" + n.Name
			n.Wipe()
			n.Start()
		}
		next, _, _ := strings.Cut(steps[i+1], " --wait")
		need.Eventually(t, rig.Patience, "status to name the next command", func(ctx context.Context) error {
			if out, err := shell(ctx, c, variables, line); !strings.Contains(out, "`"+next) {
				return errors.Join(err, errors.New(out))
			}
			return nil
		})
	}
	c.Await(rig.Voters(1))
	return c, root
}

func TestANewControlPlaneReadsASecretFromOnlyTheBucketAndTheKey(t *testing.T) {
	s3, dir := s3server.Start(t), t.TempDir()
	identity, err := age.GenerateX25519Identity()
	need.NoError(t, err)
	key, encryption := filepath.Join(t.TempDir(), "backup.key"), filepath.Join(dir, "encryption.yaml")
	need.NoError(t, os.WriteFile(key, []byte(identity.String()), 0o600))
	old := rig.NewCluster(t, 1, "--change-log-interval=200ms", "--backup-recipient="+identity.Recipient().String(), "--backup-include="+encryption)
	old.Store, old.Env, old.Args = "s3://"+s3.Bucket(t)+"/main", s3server.Env(s3.URL), append(old.Args, "--backup-include="+old.PKI)
	old.Form(1)
	old.Await(rig.That("the missing file shows, and stops no backup", func(s model.Status) bool {
		return s.Backup.Newest != "" && strings.Contains(fmt.Sprint(s.Warnings), "encryption.yaml: no such file")
	}))

	plane := kube.Start(t, kube.On(old))
	need.NoError(t, os.Link(plane.EncryptionConfig, encryption))
	old.Run("backup", "--keep=before", "--wait")
	if out := old.Run("list-backups"); !strings.Contains(out, "kept as before") {
		t.Errorf("the kept backup is not listed:\n%s", out)
	}
	rig.Try(t, "the Secret", func(ctx context.Context) error {
		_, err := plane.Do(ctx, http.MethodPost, secrets, `{"metadata": {"name": "db"}, "stringData": {"password": "`+password+`"}}`)
		return err
	})
	client := old.Client()
	if stored := rig.Read(t, client, "/registry/secrets/")["/registry/secrets/kube-system/db"]; !strings.HasPrefix(stored, "k8s:enc:aesgcm:") {
		t.Fatalf("the Secret is not encrypted at rest: %q", stored)
	}
	last := rig.Put(t, client, "/last", "write")
	old.Await(rig.That("the store has every write", func(s model.Status) bool { return s.Backup.Logged >= last }))

	plane.Server.Kill()
	old.Nodes[0].Kill()
	need.NoError(t, errors.Join(os.RemoveAll(old.Dir), os.RemoveAll(old.PKI), os.Remove(encryption), os.Remove(plane.EncryptionConfig)))

	c, root := rebuild(t, old, old.Store, key, 1)
	options := kube.On(c)
	options.ServerArgs = []string{"--encryption-provider-config=" + root + encryption}
	secret, err := kube.Start(t, options).Do(t.Context(), http.MethodGet, secrets+"/db", "")
	if err != nil || !strings.Contains(string(secret), base64.StdEncoding.EncodeToString([]byte(password))) {
		t.Fatalf("the new API server answers %s, %v", secret, err)
	}

	withKey := "--backup-identity-file=" + key
	if out := c.Run("verify-backup", "before", withKey); !strings.Contains(out, " 0 undecodable") {
		t.Errorf("the kept backup restores as: %s", out)
	}
	t.Log(c.Run("verify-backup", "--all", withKey))
	c.Run("release-backup", "before")
	_, err = c.Try("restore-backup", "before")
	need.Error(t, err, "not a backup's name")
}
