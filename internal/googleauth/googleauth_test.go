package googleauth

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
)

// handler stands in for the network.
type handler http.HandlerFunc

func (h handler) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	h(w, r)
	return w.Result(), r.Context().Err()
}

func tokensFrom(h handler, env ...string) *Tokens {
	client := &http.Client{Transport: h}
	return NewTokens(model.Env(env), Metadata{"http://127.0.0.1:1", client}, client)
}

func wantToken(t *testing.T, tokens *Tokens, want string) {
	t.Helper()
	if got, err := tokens.Get(t.Context()); got != want || err != nil {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func save(t *testing.T, path, text string) string {
	need.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	need.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func serviceAccount(t *testing.T) string {
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	need.NoError(t, err)
	block := pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})
	return fmt.Sprintf(`{"type":"service_account","client_email":"a@example.com","private_key":%q}`, block)
}

const user = `{"type":"authorized_user","client_id":"a","client_secret":"hunter1","refresh_token":"hunter2"}`

func TestTheVariableComesBeforeGcloudAndTheMachine(t *testing.T) {
	google := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		grant := r.PostFormValue("grant_type")
		fmt.Fprintf(w, `{"access_token":%q,"expires_in":3599}`, r.Header.Get("Metadata-Flavor")+grant[strings.LastIndex(grant, ":")+1:])
	}
	home := t.TempDir()
	wantToken(t, tokensFrom(google, "HOME="+home), "Google")
	login := save(t, filepath.Join(home, ".config/gcloud/application_default_credentials.json"), user)
	wantToken(t, tokensFrom(google, "HOME="+home), "refresh_token")
	wantToken(t, tokensFrom(google, "CLOUDSDK_CONFIG="+filepath.Dir(login)), "refresh_token")
	key := save(t, filepath.Join(home, "key.json"), "\uFEFF"+serviceAccount(t)+"\r\n")
	wantToken(t, tokensFrom(google, "HOME="+home, fileVariable+"="+key), "jwt-bearer")
}

func TestATokenIsRenewedEarlyAndOutlivesAFailedRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked, status := 0, http.StatusOK
		tokens := tokensFrom(func(w http.ResponseWriter, _ *http.Request) {
			asked++
			w.WriteHeader(status)
			fmt.Fprintf(w, `{"access_token":"t%d","expires_in":3600}`, asked)
		})
		wantToken(t, tokens, "t1")
		<-time.After(56 * time.Minute)
		wantToken(t, tokens, "t1")
		<-time.After(2 * time.Minute)
		wantToken(t, tokens, "t2")
		status = http.StatusServiceUnavailable
		<-time.After(59 * time.Minute)
		wantToken(t, tokens, "t2")
		<-time.After(2 * time.Minute)
		_, err := tokens.Get(t.Context())
		need.Error(t, err, "503", fileVariable)
	})
}

func TestBadCredentialsNameTheFixAndShowNoSecret(t *testing.T) {
	google := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Metadata-Flavor", "Google")
		if r.Method == http.MethodGet {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(w, `{"error":"invalid_grant","error_description":"Token has been expired or revoked.","echo":"hunter2"}`)
	}
	file := func(text string) string { return save(t, filepath.Join(t.TempDir(), "key.json"), text) }
	for value, want := range map[string]string{
		"":                       "no service account",
		user:                     "not its contents",
		t.TempDir() + "/absent":  "no such file",
		file("hunter2"):          "not JSON",
		file(`{"type":"other"}`): "unknown credential type",
		file(user):               "expired or revoked",
		file(serviceAccount(t)):  "invalid_grant",
		file(`{"type":"service_account","private_key":"hunter2"}`): "private key",
	} {
		_, err := tokensFrom(google, fileVariable+"="+value).Get(t.Context())
		if need.Error(t, err, want, fileVariable); strings.Contains(err.Error(), "hunter") {
			t.Error(err)
		}
	}
}

func TestAnExchangeEndsWithItsContext(t *testing.T) {
	key := save(t, filepath.Join(t.TempDir(), "key.json"), serviceAccount(t))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := tokensFrom(func(_ http.ResponseWriter, r *http.Request) {
		cancel()
		<-r.Context().Done()
	}, fileVariable+"="+key).Get(ctx)
	need.Error(t, err, "canceled")
}

func TestTheFlagWinsOverGooglesVariable(t *testing.T) {
	env := model.Env{model.MetadataVariable + "=http://127.0.0.1:1/a/", "GCE_METADATA_HOST=127.0.0.2:2"}
	for i, want := range []string{"http://127.0.0.1:1/a", "http://127.0.0.2:2"} {
		if got, err := MetadataURL(env[i:]); got != want || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func FuzzParseFailure(f *testing.F) {
	f.Add([]byte(`{"error":{"message":"a\nb","errors":[{"reason":"forbidden"}]}}`))
	f.Add([]byte("No such object:\r\n"))
	f.Fuzz(func(t *testing.T, body []byte) {
		if message := ParseFailure(body).Message; strings.ContainsAny(message, "\r\n") {
			t.Errorf("%q is not one line", message)
		}
	})
}
