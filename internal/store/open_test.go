package store

import (
	"path/filepath"
	"strings"
	"testing"

	"etcd-manager/test/need"
	"etcd-manager/test/s3server"
)

// unusedEndpoint is for tests that only open a store, which sends nothing.
const unusedEndpoint = "127.0.0.1:1"

func TestOpen(t *testing.T) {
	s3server.Setenv(t, unusedEndpoint)
	t.Chdir("/")
	for location, want := range map[string]string{
		"/mnt/backups/":          "file:///mnt/backups",
		" file:///mnt/a b\r\n":   "file:///mnt/a b",
		"./backups":              "file:///backups",
		"s3://bucket":            "s3://bucket",
		"SCW://bucket/a/main/":   "scw://bucket/a/main",
		"sos://bucket/a":         "sos://bucket/a",
		"do://bucket/a":          "do://bucket/a",
		"hos://bucket/a":         "hos://bucket/a",
		"linode://my.bucket/a/b": "linode://my.bucket/a/b",
	} {
		if got := open(t, location).String(); got != want {
			t.Errorf("Open(%q) is %q, want %q", location, got, want)
		}
	}
}

func TestOpenRefuses(t *testing.T) {
	for _, c := range []struct{ location, variable, value, want string }{
		{location: " ", want: "--backup-store"},
		{location: "gs://bucket/a", want: `"gs" is not supported: the schemes are ` + schemeList},
		{location: "azureblob://a/b", want: `"azureblob"`},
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
		s3server.Setenv(t, unusedEndpoint)
		if c.variable != "" {
			t.Setenv(c.variable, c.value)
		}
		_, err := Open(c.location)
		wantFailure(t, err, c.want)
		if strings.Contains(err.Error(), "hunter2") {
			t.Errorf("a secret is in %q", err)
		}
	}
}

func TestEndpointAndRegion(t *testing.T) {
	s3server.Setenv(t, unusedEndpoint)
	t.Setenv("S3_REGION", "")
	for text, region := range map[string]string{"s3.nl-ams.scw.cloud": "nl-ams", "https://sos-ch-gva-2.exo.io/": "ch-gva-2"} {
		endpoint, err := parseEndpoint("s3", text)
		need.NoError(t, err)
		cfg, err := loadAWSConfig(endpoint)
		if err != nil || cfg.Region != region || !strings.HasPrefix(endpoint, "https://s") {
			t.Errorf("%s gave %s in %s, %v", text, endpoint, cfg.Region, err)
		}
	}
}

func FuzzOpen(f *testing.F) {
	s3server.Setenv(f, unusedEndpoint)
	f.Add("file:///a/b", "control/x")
	f.Add("scw://bucket/a/", "../x")
	f.Fuzz(func(t *testing.T, location, key string) {
		s, err := Open(location)
		if err != nil {
			return
		}
		if d, ok := s.(*directory); ok && checkKey(key) == nil {
			if rel, err := filepath.Rel(d.root, d.path(key)); err != nil || !filepath.IsLocal(rel) {
				t.Fatalf("%q leaves %s", key, d)
			}
		}
	})
}
