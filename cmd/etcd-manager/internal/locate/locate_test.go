package locate

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/model"
	"etcd-manager/internal/socket"
	"etcd-manager/internal/text"
	"etcd-manager/test/need"
)

func TestAConfigFileOfAnotherClusterNeverLeadsToThisNodes(t *testing.T) {
	dir := t.TempDir()
	file := func(name, content string) string {
		path := filepath.Join(dir, name)
		need.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	head := "state-dir: " + dir + "\ncluster-name: main\n"
	d := config.Daemon{StateDir: dir, File: file("own", head+"backup-store: s3://edited/since\n"), EnvFile: file("env", "S3_ENDPOINT=here")}
	var daemon sync.WaitGroup
	t.Cleanup(daemon.Wait)
	daemon.Go(func() {
		need.NoError(t, socket.Serve(t.Context(), dir, "main", d.Only(config.Cluster{Name: "main", BackupStore: "s3://b/main"}), func(context.Context) model.Status { return model.Status{} }))
	})
	need.Eventually(t, time.Minute, "the daemon", func(ctx context.Context) error {
		_, err := askDaemon(ctx, dir, "main")
		return err
	})
	t.Setenv("S3_ENDPOINT", "")
	find := func(flags text.Locator) (Target, error) {
		n, err := Open(flags)
		need.NoError(t, err)
		return n.Target(t.Context())
	}
	elsewhere := file("other.env", "S3_ENDPOINT=there")
	for flags, want := range map[text.Locator][3]string{
		{Config: d.File}: {"main", "s3://b/main", "here"},
		{Config: file("a", head+"backup-store: s3://b/other\n")}:                    {"main", "s3://b/other", ""},
		{Config: file("b", head+"backup-store: s3://b/main\nenv-file: "+elsewhere)}: {"main", "s3://b/main", "there"},
		{StateDir: dir, Store: "s3://b/main/"}:                                      {"main", "s3://b/main", "here"},
		{StateDir: dir, Store: "s3://b/main", EnvFile: elsewhere}:                   {"", "s3://b/main", "there"},
		{StateDir: dir, Store: "s3://b/other"}:                                      {"", "s3://b/other", ""},
	} {
		target, err := find(flags)
		if got := [3]string{target.Cluster.Name, target.Cluster.BackupStore, target.Env.Get("S3_ENDPOINT")}; err != nil || got != want {
			t.Errorf("%+v led to %q, %v", flags, got, err)
		}
	}
	_, err := find(text.Locator{Config: file("broken", head+"backup-store: s3://b/other\nmember-count: many\n")})
	need.Error(t, err, "member-count")
}

func TestKeysAndEndpointComeFromOnePlace(t *testing.T) {
	own := []string{"AWS_ACCESS_KEY_ID=mine", "S3_REGION=mine", "HOME=/home"}
	daemon := []string{"S3_ENDPOINT=its", "S3_ACCESS_KEY_ID=its", "HOME=/root", "HTTPS_PROXY=its"}
	for leads, want := range map[bool][]string{
		true:  {"HOME=/home", "S3_ENDPOINT=its", "S3_ACCESS_KEY_ID=its", "HTTPS_PROXY=its"},
		false: {"AWS_ACCESS_KEY_ID=mine", "S3_REGION=mine", "HOME=/home", "HTTPS_PROXY=its"},
	} {
		if got := borrow(own, daemon, leads); !slices.Equal(got, want) {
			t.Errorf("the daemon leads: %t; got %q", leads, got)
		}
	}
}
