// Package swiftserver runs OpenStack's Swift and Keystone on loopback for tests, from a temporary folder.
package swiftserver

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"etcd-manager/test/need"
)

// The administrator's login.
const (
	User     = "test-user"
	Password = "test-password-0123456789"
	Project  = "test-project"
	Region   = "test-region"
)

// pageSize makes most listings take several pages.
const pageSize = "3"

var (
	//go:embed run_keystone.py
	keystoneScript string
	//go:embed run_swift.py
	swiftScript string
)

// Server is a running Swift, with object versions and large objects, and its Keystone.
type Server struct {
	// AuthURL is Keystone's, and Account that of the project's account in Swift.
	AuthURL, Account  string
	UserID, ProjectID string

	token      string
	containers atomic.Int32
}

// Start runs the servers until the test ends. The program openstack-python is a
// Python that can import both, which .ci/run makes of Debian's packages.
func Start(t testing.TB) *Server {
	t.Helper()
	python := need.Program(t, "openstack-python")
	keystone, keystoneURL := listen(t)
	swift, swiftURL := listen(t)
	launch(t, keystone, python, keystoneScript, keystoneURL, swiftURL, Region, User, Password, Project)
	launch(t, swift, python, swiftScript, keystoneURL, User, Password, Project, pageSize)

	// The sockets are open already, so the first requests wait for the servers.
	s := &Server{AuthURL: keystoneURL + "/v3"}
	var reply struct {
		Token struct{ User, Project struct{ ID string } }
	}
	s.token = s.Do(t, http.MethodPost, s.AuthURL+"/auth/tokens", nil, fmt.Sprintf(`{"auth": {
		"identity": {"methods": ["password"], "password": {"user": {"name": %q, "password": %q, "domain": {"id": "default"}}}},
		"scope": {"project": {"name": %q, "domain": {"id": "default"}}}}}`, User, Password, Project), &reply).Get("X-Subject-Token")
	s.UserID, s.ProjectID = reply.Token.User.ID, reply.Token.Project.ID
	s.Account = swiftURL + "/v1/AUTH_" + s.ProjectID
	s.Container(t, nil)
	return s
}

func listen(t testing.TB) (socket *os.File, url string) {
	t.Helper()
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	need.NoError(t, err)
	defer l.Close()
	socket, err = l.File()
	need.NoError(t, err)
	return socket, "http://" + l.Addr().String()
}

// launch hands a socket to a script, which ends when its input does, and so with this process.
func launch(t testing.TB, socket *os.File, python, script string, args ...string) {
	t.Helper()
	defer socket.Close()
	cmd := exec.Command(python, append([]string{"-c", script}, args...)...)
	cmd.Dir = t.TempDir()
	log, err := os.Create(filepath.Join(cmd.Dir, "log"))
	need.NoError(t, err)
	defer log.Close()
	cmd.Env, cmd.ExtraFiles, cmd.Stdout, cmd.Stderr = []string{"HOME=" + cmd.Dir}, []*os.File{socket}, log, log
	_, err = cmd.StdinPipe()
	need.NoError(t, err)
	need.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // It was killed.
		if said, err := os.ReadFile(log.Name()); err == nil && t.Failed() {
			t.Logf("a server's log ends:\n%s", said[max(0, len(said)-2000):])
		}
	})
}

// Do makes a request as the administrator, which must succeed, and decodes its answer into reply unless that is nil.
func (s *Server) Do(t testing.TB, method, url string, header http.Header, body string, reply any) http.Header {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	need.NoError(t, err)
	r.Header, r.Close = http.Header{"Content-Type": {"application/json"}, "X-Auth-Token": {s.token}}, true
	maps.Copy(r.Header, header)
	response, err := http.DefaultClient.Do(r)
	need.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode/100 != 2 {
		t.Fatalf("%s %s: %s %s, %v", method, url, response.Status, data, err)
	}
	if reply != nil {
		need.NoError(t, json.Unmarshal(data, reply))
	}
	return response.Header
}

// Container makes an empty container with these headers, and returns its name.
func (s *Server) Container(t testing.TB, header http.Header) string {
	t.Helper()
	name := fmt.Sprint("container-", s.containers.Add(1))
	s.Do(t, http.MethodPut, s.Account+"/"+name, header, "", nil)
	return name
}

// Env is the environment with which a process logs in as the administrator, and reads no file of this machine's.
func Env(authURL string) []string {
	return []string{
		"OS_AUTH_URL=" + authURL, "OS_USERNAME=" + User, "OS_PASSWORD=" + Password, "OS_PROJECT_NAME=" + Project, "OS_DOMAIN_NAME=Default", "OS_REGION_NAME=" + Region,
		"OS_CLOUD=", "OPENSTACK_CREDENTIAL_FILE=" + os.DevNull, "OPENSTACK_CLOUD_CONFIG=" + os.DevNull,
	}
}
