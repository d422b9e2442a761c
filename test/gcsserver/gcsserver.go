// Package gcsserver runs fake-gcs-server, an emulator of Google Cloud Storage, on loopback for tests.
package gcsserver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// Server is a running emulator. It asks for no credentials.
type Server struct {
	URL string

	buckets atomic.Int32
}

// Start runs a server until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	program, port, dir := need.Program(t, "fake-gcs-server"), need.Ports(t, 1), t.TempDir()
	process := rig.Start(t, filepath.Join(dir, "server.log"), []string{"HOME=" + dir},
		program, "-scheme=http", "-host=127.0.0.1", "-backend=memory", fmt.Sprint("-port=", port))
	need.Eventually(t, time.Minute, "fake-gcs-server to serve", func(context.Context) error {
		if log := process.Log(); !strings.Contains(log, "server started") {
			return errors.New("it says: " + log)
		}
		return nil
	})
	return &Server{URL: fmt.Sprint("http://127.0.0.1:", port)}
}

// Env is the environment with which a process reaches the server.
func (s *Server) Env() []string { return []string{"STORAGE_EMULATOR_HOST=" + s.URL} }

// Bucket makes an empty bucket, and returns its name.
func (s *Server) Bucket(t testing.TB) string { return s.create(t, false) }

// VersionedBucket is Bucket for one that keeps what is overwritten or deleted.
func (s *Server) VersionedBucket(t testing.TB) string { return s.create(t, true) }

func (s *Server) create(t testing.TB, versioned bool) string {
	t.Helper()
	name := fmt.Sprint("bucket-", s.buckets.Add(1))
	body := fmt.Sprintf(`{"name":%q,"versioning":{"enabled":%t}}`, name, versioned)
	resp, err := http.Post(s.URL+"/storage/v1/b", "application/json", strings.NewReader(body))
	need.NoError(t, err)
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		t.Fatalf("creating a bucket: %s", resp.Status)
	}
	return name
}
