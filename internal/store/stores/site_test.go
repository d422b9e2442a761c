package stores_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store/stores"
	"etcd-manager/test/need"
)

func TestASiteGetsOnlyItsOwnKeys(t *testing.T) {
	var signed atomic.Pointer[string]
	own := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		signed.Store(new(r.Header.Get("Authorization") + r.Header.Get("X-Amz-Security-Token")))
	}))
	defer own.Close()
	first := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the first store's server was asked") }))
	defer first.Close()
	process := model.Env{
		"AWS_ENDPOINT_URL=" + first.URL, "AWS_ENDPOINT_URL_S3=" + first.URL, "AWS_ACCESS_KEY_ID=first", "AWS_SECRET_ACCESS_KEY=first", "AWS_SESSION_TOKEN=first",
		"S3_ENDPOINT=" + first.URL, "S3_REGION=first", "AWS_PROFILE=first", "AWS_EC2_METADATA_DISABLED=true",
	}
	for _, entry := range process {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	profiles := filepath.Join(t.TempDir(), "credentials")
	need.NoError(t, os.WriteFile(profiles, []byte("[far]\naws_access_key_id=second\naws_secret_access_key=s\n"), 0o600))
	for _, variables := range []model.Env{
		{"C_S3_ENDPOINT=" + own.URL, "C_S3_ACCESS_KEY_ID=second", "C_S3_SECRET_ACCESS_KEY=s"},
		{"C_AWS_ENDPOINT_URL=" + own.URL, "C_S3_REGION=r", "C_AWS_ACCESS_KEY_ID=second", "C_AWS_SECRET_ACCESS_KEY=s"},
		{"C_S3_ENDPOINT=" + own.URL, "C_AWS_PROFILE=far", "C_AWS_SHARED_CREDENTIALS_FILE=" + profiles, "C_AWS_CONFIG_FILE=" + os.DevNull},
	} {
		signed.Store(new(""))
		site, err := stores.OpenSite("s3://bucket/main", append(variables, process...), "C_")
		need.NoError(t, err)
		need.NoError(t, site.Delete(t.Context(), "key"))
		if got := *signed.Load(); !strings.Contains(got, "Credential=second/") || strings.Contains(got, "first") {
			t.Errorf("%v signs with %s", variables, got)
		}
	}
	_, err := stores.OpenSite("s3://bucket/main", append(process, "C_S3_ENDPOINT="+own.URL), "C_")
	need.Error(t, err, "no keys for that server", "C_S3_ACCESS_KEY_ID")
	_, err = stores.OpenSite("s3://bucket/main", append(process, "C_S3_ACCESS_KEY_ID=second", "C_S3_SECRET_ACCESS_KEY=s"), "C_")
	need.Error(t, err, "set C_S3_ENDPOINT")
}

func TestSitesThatOverlapOrWouldShareKeys(t *testing.T) {
	env := model.Env{
		"S3_ENDPOINT=one.invalid", "S3_ACCESS_KEY_ID=k", "S3_SECRET_ACCESS_KEY=s", "AZURE_STORAGE_SAS_TOKEN=sig=s",
		"SAME_S3_ENDPOINT=https://ONE.invalid/", "SAME_S3_ACCESS_KEY_ID=k", "SAME_S3_SECRET_ACCESS_KEY=s",
		"FAR_S3_ENDPOINT=two.invalid", "FAR_S3_ACCESS_KEY_ID=k", "FAR_S3_SECRET_ACCESS_KEY=s",
	}
	for _, c := range []struct{ store, copy, prefix, want string }{
		{"s3://bucket/main", "SCW://bucket/main/", "C_", "the same store"},
		{"s3://bucket/main", "s3://bucket/main", "SAME_", "the same store"},
		{"s3://bucket/main", "s3://bucket", "C_", "inside"},
		{"/srv/main", "file:///srv/x/../main/copy", "C_", "inside"},
		{"scw://bucket/main", "sos://other/main", "C_", "cannot share"},
		{"azureblob://one/backups/main", "azureblob://two/backups/main", "C_", "cannot share"},
		{"s3://bucket/main", "s3://bucket/main2", "C_", ""},
		{"s3://bucket/main", "s3://bucket/main", "FAR_", ""},
	} {
		first, err := stores.OpenSite(c.store, env, "")
		need.NoError(t, err)
		second, err := stores.OpenSite(c.copy, env, c.prefix)
		need.NoError(t, err)
		if err := second.CheckApart(first); c.want == "" {
			need.NoError(t, err)
		} else {
			need.Error(t, err, c.want)
		}
	}
}
