// Package s3server runs a real S3 server, minio, on loopback for tests, and
// offers a proxy in front of it that fails as real stores do.
package s3server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"etcd-manager/test/need"
)

// The keys that the server accepts.
const (
	AccessKey = "test-access-key"
	SecretKey = "test-secret-key-0123456789"
	region    = "us-east-1"
)

// Server is a running minio.
type Server struct {
	// URL is its endpoint, and Client goes straight to it.
	URL    string
	Client *s3.Client
	PID    int

	buckets atomic.Int32
}

// Start runs a server until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	s, exited := launch(t, need.Program(t, "minio"))
	need.Eventually(t, 3*time.Minute, "minio to serve", func(ctx context.Context) error {
		select {
		case err := <-exited:
			t.Fatal(err)
		default:
		}
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		_, err := s.Client.ListBuckets(ctx, &s3.ListBucketsInput{})
		return err
	})
	return s
}

func launch(t testing.TB, program string) (*Server, <-chan error) {
	t.Helper()
	address, dir := fmt.Sprint("127.0.0.1:", need.Ports(t, 1)), t.TempDir()
	cmd := exec.Command(program, "server", "--quiet", "--address", address,
		"--certs-dir", filepath.Join(dir, "certs"), filepath.Join(dir, "data"))
	// Nothing is inherited, and all that would call out is off.
	cmd.Env = []string{
		"HOME=" + dir, "MINIO_ROOT_USER=" + AccessKey, "MINIO_ROOT_PASSWORD=" + SecretKey,
		"MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off", "MINIO_CI_CD=on",
	}
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	dieWithParent(cmd)
	started, exited, gone := make(chan error), make(chan error, 1), make(chan struct{})
	go func() {
		defer close(gone)
		runtime.LockOSThread() // The parent-death signal follows this thread.
		err := cmd.Start()
		started <- err
		if err == nil {
			err = errors.Join(errors.New("minio exited"), cmd.Wait())
			exited <- fmt.Errorf("%w\n%s", err, output.String())
		}
	}()
	if err := <-started; err != nil {
		t.Fatalf("starting minio: %v", err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-gone
	})
	url := "http://" + address
	return &Server{URL: url, PID: cmd.Process.Pid, Client: s3.New(s3.Options{
		BaseEndpoint: &url, Region: region, UsePathStyle: true, Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(AccessKey, SecretKey, ""),
	})}, exited
}

// Env is the environment with which a process reaches a Server's or Proxy's
// URL, and nothing else.
func Env(url string) []string {
	return []string{
		"S3_ENDPOINT=" + url, "S3_REGION=" + region, "S3_ACCESS_KEY_ID=" + AccessKey, "S3_SECRET_ACCESS_KEY=" + SecretKey,
		"AWS_EC2_METADATA_DISABLED=true", "AWS_PROFILE=", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
}

// Setenv applies Env to the test's own process.
func Setenv(t testing.TB, url string) {
	t.Helper()
	for _, pair := range Env(url) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}
