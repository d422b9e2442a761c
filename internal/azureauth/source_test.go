package azureauth

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/need"
)

// unusedURL is never dialled, since a handler is the transport.
const (
	unusedURL = "http://127.0.0.1:1"
	resource  = "https://storage.azure.com"
)

func source(t *testing.T, server http.HandlerFunc, env ...string) *Source {
	t.Helper()
	s, err := New(Options{Env: append(env, "AZURE_AUTHORITY_HOST="+unusedURL), MetadataURL: unusedURL, Transport: fakecloud.Transport{Handler: server}})
	need.NoError(t, err)
	return s
}

func wantToken(t *testing.T, s *Source, want string) {
	t.Helper()
	if got, err := s.Token(t.Context(), resource); got != want {
		t.Fatalf("Token = %q, %v; want %q", got, err, want)
	}
}

func write(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	need.NoError(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func TestEachLogin(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	need.NoError(t, err)
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	need.NoError(t, err)
	pair := string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})) +
		string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
	server := func(w http.ResponseWriter, r *http.Request) {
		application := r.URL.Path == "/tenant/oauth2/v2.0/token" && r.PostFormValue("scope") == resource+"/.default" && r.PostFormValue("client_id") == "app"
		_, unsigned := jwt.Parse(r.PostFormValue("client_assertion"), func(*jwt.Token) (any, error) { return key.Public(), nil },
			jwt.WithAudience(unusedURL+r.URL.Path), jwt.WithSubject("app"), jwt.WithExpirationRequired())
		for token, fits := range map[string]bool{
			"secret":      application && r.PostFormValue("client_secret") == "a&b",
			"federated":   application && r.PostFormValue("client_assertion") == "from.the.cluster",
			"certificate": application && unsigned == nil,
			"machine":     r.URL.Path == "/metadata/identity/oauth2/token" && r.Header.Get("Metadata") == "true" && r.FormValue("client_id") == "app" && r.FormValue("resource") == resource,
			"endpoint":    r.URL.Path == "/own" && r.Header.Get("X-Identity-Header") == "h",
		} {
			if fits {
				fmt.Fprintf(w, `{"access_token":%q,"expires_in":3600}`, token)
			}
		}
	}
	for want, env := range map[string][]string{
		"secret":      {"AZURE_CLIENT_SECRET=a&b"},
		"federated":   {"AZURE_FEDERATED_TOKEN_FILE=" + write(t, "token", "from.the.cluster\n")},
		"certificate": {"AZURE_CLIENT_CERTIFICATE_PATH=" + write(t, "pem", "\ufeff"+strings.ReplaceAll(pair, "\n", "\r\n"))},
		"machine":     nil,
		"endpoint":    {"IDENTITY_ENDPOINT=" + unusedURL + "/own", "IDENTITY_HEADER=h"},
	} {
		wantToken(t, source(t, server, append(env, "AZURE_TENANT_ID=tenant", "AZURE_CLIENT_ID=app")...), want)
	}
}

func TestALaptopUsesTheCLI(t *testing.T) {
	path := func(script string) string { return "PATH=" + filepath.Dir(write(t, "az", "#!/bin/sh\n"+script)) }
	asked := 0
	noIdentity := func(w http.ResponseWriter, _ *http.Request) { asked++; w.WriteHeader(http.StatusBadRequest) }
	s := source(t, noIdentity, path(`echo '{"accessToken":"'$4'","expiresOn":"2099-01-01 00:00:00.000000","expires_on":4070908800}'`))
	wantToken(t, s, "--resource="+resource)
	s.Forget()
	wantToken(t, s, "--resource="+resource)
	if asked != 1 {
		t.Errorf("the metadata service was asked %d times", asked)
	}
	_, err := source(t, noIdentity, path("echo logged out >&2; exit 1")).Token(t.Context(), resource)
	need.Error(t, err, "logged out", "az login", "managed identity")
}

func TestATokenIsKeptAndOutlastsAFailedRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issued, down := 0, false
		s := source(t, func(w http.ResponseWriter, _ *http.Request) {
			if down {
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
			issued++
			fmt.Fprintf(w, `{"access_token":"t%d","expires_on":"%d"}`, issued, time.Now().Add(time.Hour).Unix())
		})
		wantToken(t, s, "t1")
		time.Sleep(50 * time.Minute)
		wantToken(t, s, "t1")
		time.Sleep(6 * time.Minute)
		wantToken(t, s, "t2")
		down = true
		time.Sleep(56 * time.Minute)
		wantToken(t, s, "t2")
		time.Sleep(5 * time.Minute)
		_, err := s.Token(t.Context(), resource)
		need.Error(t, err, "found no Azure credentials", "500")
	})
}

func TestAnUpdateOfTheMetadataServiceIsWaitedFor(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusGone} {
		synctest.Test(t, func(t *testing.T) {
			back := time.Now().Add(5 * time.Second)
			s := source(t, func(w http.ResponseWriter, _ *http.Request) {
				if time.Now().Before(back) {
					w.WriteHeader(status)
					return
				}
				fmt.Fprint(w, `{"access_token":"t","expires_in":3600}`)
			})
			wantToken(t, s, "t")
			s.Forget()
			back = time.Now().Add(time.Hour)
			_, err := s.Token(t.Context(), resource)
			if need.Error(t, err, fmt.Sprint(status), "try again"); strings.Contains(err.Error(), "give it one") {
				t.Errorf("wrong advice: %v", err)
			}
		})
	}
}

func TestARefusalNamesTheCauseAndNoSecret(t *testing.T) {
	_, err := source(t, func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprintf(w, `{"error_description":"AADSTS7000222: the secret %s is expired. Trace ID: 1"}`, r.PostFormValue("client_secret"))
	}, "AZURE_TENANT_ID=t", "AZURE_CLIENT_ID=c", "AZURE_CLIENT_SECRET=hunter2").Token(t.Context(), resource)
	need.Error(t, err, `the secret [secret] is expired."`, "AZURE_CLIENT_SECRET")
}

func TestBadVariables(t *testing.T) {
	for want, env := range map[string]model.Env{
		"set all three":           {"AZURE_CLIENT_SECRET=s", "AZURE_CLIENT_ID=c"},
		"AZURE_AUTHORITY_HOST":    {"AZURE_CLIENT_SECRET=s", "AZURE_CLIENT_ID=c", "AZURE_TENANT_ID=t", "AZURE_AUTHORITY_HOST=ftp://x"},
		"not supported":           {"AZURE_TOKEN_CREDENTIALS=AzurePowerShellCredential"},
		"for a service principal": {"AZURE_TOKEN_CREDENTIALS=EnvironmentCredential"},
	} {
		_, err := New(Options{Env: env, MetadataURL: unusedURL})
		need.Error(t, err, want)
	}
}

func TestAnOlderTokenLastsUntilItsDate(t *testing.T) {
	got, err := parseToken(fmt.Appendf(nil, `{"access_token":"a.b","expires_in":"86400","expires_on":"%d"}`, time.Now().Add(time.Hour).Unix()))
	if need.NoError(t, err); got.life > time.Hour || got.life < time.Hour/2 {
		t.Errorf("it lasts %s", got.life)
	}
}

func FuzzParseToken(f *testing.F) {
	f.Add([]byte(`{"access_token":"a.b","expires_in":"60"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, err := parseToken(data); err == nil && (got.text == "" || strings.ContainsAny(got.text, " \r\n")) {
			t.Fatalf("%q is no token", got.text)
		}
	})
}
