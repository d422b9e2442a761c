package openstackauth

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/test/need"
)

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	need.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// variables has credentials, and leads to none of this machine's files.
func variables(more ...string) model.Env {
	return append(model.Env{
		"OPENSTACK_CLOUD_CONFIG=" + os.DevNull, "OS_CLIENT_SECURE_FILE=" + os.DevNull,
		"OS_AUTH_URL=http://127.0.0.1:1/identity/", "OS_USERNAME=u", "OS_PASSWORD=hunter2", "OS_PROJECT_NAME=p", "OS_TENANT_NAME=old",
	}, more...)
}

func TestValues(t *testing.T) {
	for written, want := range map[string]string{
		`""`: "", `"a#b ;c=d"`: "a#b ;c=d", `"a" ; note`: "a", `a#b # note`: "a#b", `" a "`: " a ",
		`"a\"b\\c"`: `a"b\c`, `"a"b"`: `a"b`, `"a\b"`: `a\b`, `"a\"`: `a\`,
	} {
		if got := parseINI([]byte("\ufeff[Global]\r\n Pass-Word = " + written + "\r\n#pass-word=old\r\n"))["global"]["pass_word"]; got != want {
			t.Errorf("%s is read as %q, want %q", written, got, want)
		}
	}
}

func FuzzParseINI(f *testing.F) {
	f.Add("hunter2", []byte("[global]\na=\"b\\"))
	f.Fuzz(func(t *testing.T, secret string, before []byte) {
		parseINI(before)
		if got := parseValue(`"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(secret) + `"`); got != secret {
			t.Fatalf("%q is read as %q", secret, got)
		}
	})
}

func TestTheProviderPrefersTheFileAndTheStoreTheVariables(t *testing.T) {
	path := file(t, "[global]\nauth-url=\"http://127.0.0.1:2/v3\"\nusername=\"\"\ntenant-id=\"t\"\napplication-credential-id=\"i\"\napplication-credential-secret=\"s\"\n"+
		"[LoadBalancer]\nusername=other\n[BlockStorage]\nignore-volume-az=true\n")
	env := variables("OPENSTACK_CLOUD_CONFIG="+path, "KOPS_OS_TLS_INSECURE_SKIP_VERIFY=1", "OS_USER_DOMAIN_NAME=d", "OS_PROJECT_DOMAIN_ID=e")
	check := func(find func(model.Env) (Credentials, error), authURL, request string, isStore bool) {
		c, err := find(env)
		need.NoError(t, err)
		body, err := json.Marshal(c.Request())
		need.NoError(t, err)
		tls, err := c.TLS()
		need.NoError(t, err)
		if c.AuthURL != authURL || string(body) != request || c.IgnoreVolumeZone == isStore || tls.InsecureSkipVerify != isStore {
			t.Errorf("%+v asks %s", c, body)
		}
	}
	check(ForVolumes, "http://127.0.0.1:2/v3", `{"auth":{"identity":{"methods":["application_credential"],"application_credential":{"id":"i","secret":"s"}}}}`, false)
	check(ForStore, "http://127.0.0.1:1/identity/v3", `{"auth":{"identity":{"methods":["password"],"password":{"user":{"name":"u","domain":{"name":"d"},"password":"hunter2"}}},`+
		`"scope":{"project":{"name":"p","domain":{"id":"e"}}}}}`, true)
}

func TestGophercloudsSettings(t *testing.T) {
	clouds := file(t, "clouds: {a: {auth: {auth_url: 'http://127.0.0.1:1', user_id: u, project_id: p}}}")
	need.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(clouds), "secure.yaml"), []byte("clouds: {a: {auth: {password: beside}}}"), 0o600))
	named := file(t, "clouds: {a: {auth: {password: named}}}")
	for want, env := range map[string]model.Env{
		`"id":"joined"`:       variables("OS_USERNAME=", "OS_USERID=joined"),
		`"id":"apart"`:        variables("OS_USERID=joined", "OS_USER_ID=apart"),
		`"password":"beside"`: variables("OS_CLOUD=a", "OS_CLIENT_CONFIG_FILE="+clouds, "OS_CLIENT_SECURE_FILE="),
		`"password":"named"`:  variables("OS_CLOUD=a", "OS_CLIENT_CONFIG_FILE="+clouds, "OS_CLIENT_SECURE_FILE="+named),
	} {
		c, err := ForStore(env)
		need.NoError(t, err)
		if body, err := json.Marshal(c.Request()); err != nil || !strings.Contains(string(body), want) {
			t.Errorf("want %s in %s, %v", want, body, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	for want, env := range map[string]model.Env{
		"incomplete":            variables("OS_PASSWORD="),
		"no project":            variables("OS_PROJECT_NAME=", "OS_TENANT_NAME="),
		"http or https":         variables("OS_AUTH_URL=keystone:5000"),
		"no such file":          variables("OPENSTACK_CLOUD_CONFIG=" + filepath.Join(t.TempDir(), "absent")),
		"larger than":           variables("OPENSTACK_CLOUD_CONFIG=" + file(t, strings.Repeat("a", fsutil.MaxKeyFile+1))),
		`OS_CLOUD is "typo"`:    variables("OS_CLOUD=typo", "OS_CLIENT_CONFIG_FILE="+file(t, "clouds: {a: {auth: {auth_url: x}}}")),
		"not a YAML file of cl": variables("OS_CLOUD=a", "OS_CLIENT_CONFIG_FILE="+file(t, "clouds: hunter2")),
	} {
		_, err := ForVolumes(env)
		if need.Error(t, err, want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("a secret is in %q", err)
		}
	}
}

func logIn(t *testing.T, body string, more ...string) *Login {
	c, err := ForStore(variables(more...))
	need.NoError(t, err)
	l, err := c.ParseLogin(http.Header{"X-Subject-Token": {"token"}}, []byte(body))
	need.NoError(t, err)
	return l
}

const twoRegions = `{"token": {"issued_at": "1990-01-01T00:00:00Z", "expires_at": "1990-01-01T01:00:00Z", "catalog": [{"type": "object-store", "endpoints": [
	{"interface": "internal", "region": "b", "url": "http://127.0.0.1/inside"},
	{"interface": "public", "region": "a", "url": "http://127.0.0.1/a"}, {"interface": "public", "region_id": "b", "url": "http://127.0.0.1/b/"}]}]}}`

func TestEndpointsAreNeverGuessed(t *testing.T) {
	for setting, want := range map[string]string{"OS_REGION_NAME=b": "http://127.0.0.1/b", "OS_INTERFACE=internalURL": "http://127.0.0.1/inside"} {
		if got, err := logIn(t, twoRegions, setting).SwiftEndpoint(); got != want || err != nil {
			t.Errorf("with %s: %q, %v", setting, got, err)
		}
	}
	_, err := logIn(t, twoRegions).SwiftEndpoint()
	need.Error(t, err, `["a" "b"]`, "OS_REGION_NAME")
	_, err = logIn(t, twoRegions).Endpoint("compute")
	need.Error(t, err, `no "public" endpoint of the service "compute"`)
}

func TestALoginIsRenewedBeforeItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logins := 0
		s := NewSession(func(context.Context) (*Login, error) { logins++; return logIn(t, twoRegions), nil })
		for _, want := range []int{1, 1, 1, 2} {
			if _, err := s.Get(t.Context()); err != nil || logins != want {
				t.Fatalf("%d logins, %v; want %d", logins, err, want)
			}
			time.Sleep(19 * time.Minute)
		}
	})
}
