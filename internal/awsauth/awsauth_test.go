package awsauth

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
)

// useProfile also keeps the test from the user's own files.
func useProfile(t *testing.T, content string) {
	path := filepath.Join(t.TempDir(), "config")
	need.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	t.Setenv("AWS_CONFIG_FILE", path)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_PROFILE", "")
}

// It must be the package's first request, since Go reads the proxy variables once.
func TestTheMetadataServiceIsNeverAskedThroughAProxy(t *testing.T) {
	serve := func(region string) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "60")
			fmt.Fprintf(w, `{"region":%q}`, region)
		}))
		t.Cleanup(server.Close)
		return server.URL
	}
	useProfile(t, "")
	t.Setenv("HTTP_PROXY", serve("the proxy's"))
	t.Setenv("NO_PROXY", "none.invalid")
	// Go exempts loopback from a proxy, but not under this spelling.
	own := strings.Replace(serve("ours"), "127.0.0.1", "LOCALHOST", 1)
	_, client, err := Load(model.Env{model.MetadataVariable + "=" + own}, imds.Options{})
	need.NoError(t, err)
	reply, err := client.GetRegion(t.Context(), nil)
	if need.NoError(t, err); reply.Region != "ours" {
		t.Errorf("the region is %s", reply.Region)
	}
}

func TestAProfilesEndpointsCount(t *testing.T) {
	useProfile(t, "[default]\nendpoint_url = http://127.0.0.1:1\nservices = own\n\n[services own]\nec2 =\n  endpoint_url = http://127.0.0.1:2\n")
	cfg, _, err := Load(nil, imds.Options{ClientEnableState: imds.ClientDisabled})
	need.NoError(t, err)
	for _, c := range []struct{ service, variable, want string }{
		{"EC2", "A=", "http://127.0.0.1:2"}, {"S3", "A=", "http://127.0.0.1:1"},
		{"EC2", "AWS_ENDPOINT_URL=http://127.0.0.1:3", "http://127.0.0.1:3"}, {"EC2", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=true", ""},
	} {
		if got := Endpoint(cfg, model.Env{c.variable}, c.service); got != c.want {
			t.Errorf("%s with %s is at %q", c.service, c.variable, got)
		}
	}
}

func TestWhatACredentialProcessPrintsIsNeverQuoted(t *testing.T) {
	useProfile(t, "[default]\ncredential_process = echo warning SecretAccessKey hunter2hunter2\n")
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY", "AWS_WEB_IDENTITY_TOKEN_FILE"} {
		t.Setenv(name, "")
	}
	cfg, _, err := Load(nil, imds.Options{ClientEnableState: imds.ClientDisabled})
	need.NoError(t, err)
	_, err = cfg.Credentials.Retrieve(t.Context())
	if need.Error(t, err, "credential_process"); strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the secret is in %q", err)
	}
}
