package stores

import (
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/test/need"
	"etcd-manager/test/s3server"
	"etcd-manager/test/storetest"
)

// unusedEndpoint is for tests that only open a store, which sends nothing.
const unusedEndpoint = "127.0.0.1:1"

func TestOpen(t *testing.T) {
	t.Chdir("/")
	for location, want := range map[string]string{
		"/mnt/backups/":                   "file:///mnt/backups",
		" file:///mnt/a b\r\n":            "file:///mnt/a b",
		"./backups":                       "file:///backups",
		"s3://bucket":                     "s3://bucket",
		"SCW://bucket/a/main/":            "scw://bucket/a/main",
		"sos://bucket/a":                  "sos://bucket/a",
		"do://bucket/a":                   "do://bucket/a",
		"gs://bucket/a/":                  "gs://bucket/a",
		"azureblob://account/container/a": "azureblob://account/container/a",
		"hos://bucket/a":                  "hos://bucket/a",
		"linode://my.bucket/a/b":          "linode://my.bucket/a/b",
	} {
		if got := open(t, location, s3server.Env(unusedEndpoint)).String(); got != want {
			t.Errorf("Open(%q) is %q, want %q", location, got, want)
		}
	}
}

func TestOpenRefuses(t *testing.T) {
	for _, c := range []struct{ location, variable, value, want string }{
		{location: " ", want: "--backup-store"},
		{location: "memfs://bucket/a", want: `"memfs" is not supported: the schemes are file (or a bare path), s3, scw, sos, do, hos, linode, gs`},
		{location: "https://me:hunter2@host/a", want: `"https"`},
		{location: "file://mnt/backups", want: "three slashes"},
		{location: "~/backups", want: "/path/to/backups"},
		{location: "s3:/bucket", want: "s3://bucket/path"},
		{location: "s3://", want: "s3://bucket/path"},
		{location: "s3://me:hunter2@bucket/a", want: "S3_SECRET_ACCESS_KEY"},
		{location: "s3://me/hunter2@bucket/a", want: "S3_SECRET_ACCESS_KEY"},
		{location: "s3://bucket/a?key=hunter2", want: "malformed"},
		{location: "s3://bucket/a/../b", want: `".."`},
		{"scw://bucket", "S3_ENDPOINT", "", "needs S3_ENDPOINT"},
		{"s3://bucket", "S3_ENDPOINT", "https://me:hunter2@127.0.0.1", "S3_ENDPOINT must be"},
		{"s3://bucket", "S3_ENDPOINT", "ftp://127.0.0.1", "S3_ENDPOINT must be"},
		{"s3://bucket", "S3_ACCESS_KEY_ID", "", "set both"},
	} {
		_, err := Open(c.location, append(s3server.Env(unusedEndpoint), c.variable+"="+c.value))
		storetest.WantFailure(t, err, c.want)
		if strings.Contains(err.Error(), "hunter2") {
			t.Errorf("a secret is in %q", err)
		}
	}
}

func FuzzOpen(f *testing.F) {
	f.Add("file:///a/b", "control/x")
	f.Add("scw://bucket/a/", "../x")
	f.Fuzz(func(t *testing.T, location, key string) {
		s, err := Open(location, s3server.Env(unusedEndpoint))
		if err != nil {
			return
		}
		if root, ok := store.Directory(s); ok && store.CheckKey(key) == nil {
			if rel, err := filepath.Rel(root, filepath.Join(root, key)); err != nil || !filepath.IsLocal(rel) {
				t.Fatalf("%q leaves %s", key, s)
			}
		}
	})
}

func open(t *testing.T, location string, env model.Env) store.Store {
	t.Helper()
	s, err := Open(location, env)
	need.NoError(t, err)
	return s
}

// The other kinds are held to it in their own packages, beside their servers' faults.
func TestADirectoryAndS3KeepTheContract(t *testing.T) {
	// Each starts its server, and returns what makes an empty store there.
	servers := map[string]func(*testing.T) func(*testing.T) store.Store{
		"file": func(*testing.T) func(*testing.T) store.Store {
			return func(t *testing.T) store.Store { return open(t, filepath.Join(t.TempDir(), "not", "yet"), nil) }
		},
		"s3": func(t *testing.T) func(*testing.T) store.Store {
			need.Time(t)
			server := s3server.Start(t)
			return func(t *testing.T) store.Store {
				return open(t, "scw://"+server.Bucket(t)+"/etcd/main", s3server.Env(server.URL))
			}
		},
	}
	for scheme, start := range servers {
		t.Run(scheme, func(t *testing.T) { storetest.Run(t, start(t)) })
	}
}
