// Package azureblobserver runs Azurite, Microsoft's emulator of Blob Storage, on loopback for tests.
package azureblobserver

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// The account that the server has, and its key.
const (
	Account = "testaccount"
	Key     = "dGhlIGtleSBvZiBhIHRlc3QgYWNjb3VudA=="
)

// Server is a running Azurite.
type Server struct {
	// URL is the account's endpoint.
	URL string

	containers atomic.Int32
}

// Start runs a server until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	program, dir := need.Program(t, "azurite-blob"), t.TempDir()
	// Its telemetry would call out.
	p := rig.Start(t, filepath.Join(dir, "log"), []string{"HOME=" + dir, "PATH=" + os.Getenv("PATH"), "AZURITE_ACCOUNTS=" + Account + ":" + Key},
		program, "--blobHost", "127.0.0.1", "--blobPort", "0", "--inMemoryPersistence", "--disableTelemetry", "--silent")
	s, listening := &Server{}, regexp.MustCompile(`listens on (http://127\.0\.0\.1:\d+)\n`)
	need.Eventually(t, 3*time.Minute, "Azurite to serve", func(context.Context) error {
		if !p.Running() {
			t.Fatalf("Azurite exited:\n%s", p.Log())
		}
		match := listening.FindStringSubmatch(p.Log())
		if match == nil {
			return errors.New("it has named no port")
		}
		s.URL = match[1] + "/" + Account
		return nil
	})
	return s
}

// Container makes an empty container, and returns its name.
func (s *Server) Container(t testing.TB) string {
	t.Helper()
	name := fmt.Sprintf("container-%d", s.containers.Add(1))
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPut, s.URL+"/"+name+"?restype=container&"+Signature("cw", time.Hour), nil)
	need.NoError(t, err)
	reply, err := http.DefaultClient.Do(r)
	need.NoError(t, err)
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusCreated {
		t.Fatalf("creating a container: %s", reply.Status)
	}
	return name
}

// Signature is a shared access signature for the account, with permissions such as "rwdl".
func Signature(permissions string, life time.Duration) string {
	const version = "2019-12-12"
	expiry := time.Now().Add(life).UTC().Format(time.RFC3339)
	key, _ := base64.StdEncoding.DecodeString(Key) // It is a constant.
	mac := hmac.New(sha256.New, key)
	fmt.Fprintf(mac, "%s\n%s\nb\nsco\n\n%s\n\n\n%s\n", Account, permissions, expiry, version)
	return url.Values{
		"sv": {version}, "ss": {"b"}, "srt": {"sco"}, "sp": {permissions}, "se": {expiry}, "sig": {base64.StdEncoding.EncodeToString(mac.Sum(nil))},
	}.Encode()
}

// Env is the environment with which a process reaches the account at an endpoint, and nothing else.
func Env(endpoint string) []string {
	return []string{"AZURE_STORAGE_CONNECTION_STRING=DefaultEndpointsProtocol=http;AccountName=" + Account + ";AccountKey=" + Key + ";BlobEndpoint=" + endpoint + ";"}
}
