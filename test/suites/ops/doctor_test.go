package ops

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
)

// examine runs doctor with a node's settings and then these, and returns what failed.
func examine(t *testing.T, n *rig.Node, env []string, flags ...string) (failed string) {
	t.Helper()
	argv := n.Argv()
	out, exit := rig.Command(t.Context(), rig.Env(env...), slices.Concat(argv[:1], []string{"doctor", "--json"}, argv[1:], flags)...)
	var findings []struct{ Result, Detail, Fix string }
	if err := json.Unmarshal([]byte(out), &findings); err != nil {
		t.Fatalf("%v: %v", exit, err)
	}
	for _, f := range findings {
		if f.Result == "fail" {
			failed += f.Detail + ": " + f.Fix + "\n"
		}
	}
	if (exit != nil) != (failed != "") {
		t.Errorf("the exit, %v, does not fit the failures %q", exit, failed)
	}
	return failed
}

// wantFailure takes no words for no failure.
func wantFailure(t *testing.T, failed, words string) {
	t.Helper()
	if !strings.Contains(failed, words) || words == "" && failed != "" {
		t.Errorf("doctor's failures are %q, want %q", failed, words)
	}
}

func listing(t *testing.T, dirs ...string) (all string) {
	t.Helper()
	for _, dir := range dirs {
		need.NoError(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
			if err == nil {
				all += fmt.Sprintln(path, info.Size(), info.ModTime())
			}
			return err
		}))
	}
	return all
}

func TestDoctorTriesWhatTheStoreKeyMayDo(t *testing.T) {
	t.Parallel()
	server := s3server.Start(t)
	bucket := server.Bucket(t)
	_, err := server.Client.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
		Bucket: &bucket, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	})
	need.NoError(t, err)
	c := rig.NewCluster(t, 1, "--member-count=1")
	c.Store = "s3://" + bucket + "/etcd"
	wantFailure(t, examine(t, c.Nodes[0], s3server.Env(server.URL)), "")
	for action, words := range map[string]string{"s3:PutObject": "writing", "s3:ListBucket": "listing", "s3:GetObject": "reading"} {
		wantFailure(t, examine(t, c.Nodes[0], server.EnvDenying(t, action)), words+" "+c.Store)
	}
	// A key that may not delete is a supported set-up.
	wantFailure(t, examine(t, c.Nodes[0], server.EnvDenying(t, "s3:DeleteObject")), "")
	left, err := server.Client.ListObjectVersions(t.Context(), &s3.ListObjectVersionsInput{Bucket: &bucket})
	need.NoError(t, err)
	if len(left.Versions)+len(left.DeleteMarkers) > 0 {
		t.Errorf("doctor left %d versions and %d delete markers", len(left.Versions), len(left.DeleteMarkers))
	}
}

func identity(t *testing.T) (file, recipient string) {
	key, err := age.GenerateX25519Identity()
	need.NoError(t, err)
	return write(t, filepath.Join(t.TempDir(), "key"), key.String()), key.Recipient().String()
}

func TestDoctorFailsWhereTheDaemonWould(t *testing.T) {
	t.Parallel()
	key, recipient := identity(t)
	c := rig.NewCluster(t, 1, "--backup-verify-interval=0")
	n := c.Nodes[0]
	n.Args = []string{"--backup-recipient=" + recipient, "--backup-identity-file=" + key}
	c.Form(1)
	c.Run("backup", "--wait")
	wantFailure(t, examine(t, n, nil), "")
	n.Stop()

	plain := t.TempDir()
	members, err := filepath.Glob(filepath.Join(n.DataDir, "data/*/member"))
	need.NoError(t, err)
	need.NoError(t, os.CopyFS(filepath.Join(plain, "member"), os.DirFS(members[0])))
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	need.NoError(t, err)
	defer taken.Close()
	otherKey, otherRecipient := identity(t)

	before := listing(t, n.DataDir, c.Store, plain)
	wantFailure(t, examine(t, n, nil), "")
	wantFailure(t, examine(t, n, nil, "--data-dir="+plain), "plain etcd")
	wantFailure(t, examine(t, n, nil, "--cluster-name=events", "--backup-store="+t.TempDir()), n.DataDir+`: it belongs to the cluster "etcd"`)
	wantFailure(t, examine(t, n, nil, "--cluster-name=events", "--data-dir="+t.TempDir()), c.Store+` belongs to the cluster "etcd"`)
	wantFailure(t, examine(t, n, nil, "--backup-identity-file="+otherKey), "could not restore its own backups")
	wantFailure(t, examine(t, n, nil, "--backup-identity-file="+otherKey, "--backup-recipient="+otherRecipient), "cannot be decrypted")
	wantFailure(t, examine(t, n, nil, fmt.Sprint("--etcd-manager-metrics-port=", taken.Addr().(*net.TCPAddr).Port)), "--etcd-manager-metrics-port")
	wantFailure(t, examine(t, n, []string{"ETCD_WAL_DIR=" + t.TempDir()}), "ETCD_WAL_DIR")
	if after := listing(t, n.DataDir, c.Store, plain); after != before {
		t.Errorf("the files changed from\n%s\nto\n%s", before, after)
	}

	// The release's stores remember no keys.
	n.Args = nil
	need.NoError(t, os.RemoveAll(filepath.Join(c.Store, "encryption")))
	wantFailure(t, examine(t, n, nil), "--backup-unencrypted")
}

func TestDoctorFailsUnderNoSpace(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 1)
	c.Env = []string{"ETCD_QUOTA_BACKEND_BYTES=4194304"}
	c.Form(1)
	n, client := c.Nodes[0], c.Client()
	c.Run("pause") // Or the daemon might make room.
	c.Await(rig.That("it is paused", func(s model.Status) bool { return s.Paused }))
	rig.Try(t, "a full database", func(ctx context.Context) error {
		for {
			if _, err := client.Put(ctx, rand.Text(), strings.Repeat("x", 256<<10)); errors.Is(err, rpctypes.ErrNoSpace) {
				return nil
			} else if err != nil {
				return err
			}
		}
	})
	wantFailure(t, examine(t, n, c.Env), "NOSPACE")
	n.Stop()
	wantFailure(t, examine(t, n, c.Env), "NOSPACE")
}

func TestDoctorFailsWhenEtcdRefusesItsManager(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 1)
	client, ctx := c.Client(), t.Context()
	rig.Try(t, "the manager's user", func(ctx context.Context) error {
		_, err := client.UserGet(ctx, "etcd-manager")
		return err
	})
	for _, user := range []string{"root", "client"} {
		_, added := client.UserAdd(ctx, user, rand.Text())
		_, granted := client.UserGrantRole(ctx, user, "root")
		need.NoError(t, errors.Join(added, granted))
	}
	_, enabled := client.AuthEnable(ctx)
	_, deleted := client.UserDelete(ctx, "etcd-manager")
	need.NoError(t, errors.Join(enabled, deleted))
	c.Await(rig.Says("user add"))
	wantFailure(t, examine(t, c.Nodes[0], nil), "user add")
}
