package ops

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/x509roots/fallback/bundle"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
)

const imageLimit = 80_000_000

func TestTheImageHasItsFilesAndRunsACluster(t *testing.T) {
	t.Parallel()
	need.Root(t)
	buildah, dir := need.Program(t, "buildah"), t.TempDir()
	// The images are the test's own, and no registry is set up to pull from.
	env := rig.Env("CONTAINERS_STORAGE_CONF="+write(t, filepath.Join(dir, "storage.conf"),
		fmt.Sprintf("[storage]\ndriver = \"vfs\"\ngraphroot = %q\nrunroot = %q\n", filepath.Join(dir, "graph"), filepath.Join(dir, "run"))),
		"CONTAINERS_REGISTRIES_CONF="+write(t, filepath.Join(dir, "registries.conf"), ""), "BUILDAH_ISOLATION=chroot")
	run(t, append(env, "BUILDER="+buildah, "BINARY="+rig.Binary(t), "IMAGE=localhost/image"), checkout("deploy/image.sh"))
	container := strings.TrimSpace(run(t, env, buildah, "from", "--pull-never", "localhost/image"))
	root := strings.TrimSpace(run(t, env, buildah, "mount", container))
	checkImageFiles(t, root)
	inside := func(options []string, argv ...string) []string {
		return slices.Concat([]string{buildah, "run"}, options, []string{container, "--"}, argv)
	}

	c := rig.NewCluster(t, 1, "--member-count=1")
	n := c.Nodes[0]
	need.NoError(t, os.MkdirAll(c.Store, 0o700))
	need.NoError(t, os.MkdirAll(n.StateDir, 0o700))
	mounts := []string{"--env=AWS_EC2_METADATA_DISABLED=true"}
	for _, path := range []string{c.PKI, c.Store, n.DataDir, n.StateDir} {
		mounts = append(mounts, "--volume="+path+":"+path)
	}
	var pod *rig.Process
	var starter string
	start := func(argv ...string) {
		pod, starter = rig.Start(t, filepath.Join(rig.Logs(t), "pod.log"), env, inside(mounts, argv...)...), argv[0]
	}
	start(append([]string{"/go-runner", "--log-file=/var/log/etcd.log", "--also-stdout", "/ko-app/etcd-manager"}, n.Argv()[1:]...)...)
	// buildah passes no signal on, so the starter gets its own, as from a kubelet.
	stop := func() {
		if pid := descendant(pod.PID(), starter); pid != 0 {
			need.NoError(t, syscall.Kill(pid, syscall.SIGTERM))
		}
		if code := pod.Wait(); code != 0 {
			t.Errorf("exit code %d", code)
		}
	}
	t.Cleanup(func() {
		if pod.Running() {
			stop()
		}
	})
	n.Await(rig.Voters(1), rig.Healthy())
	rig.Put(t, c.Client(), "key", "value")
	for want, argv := range map[string][]string{
		"etcd is HEALTHY": {"/etcd-manager", "status", "--state-dir=" + n.StateDir},
		"count":           {"etcd-manager-ctl", "-backup-store=" + c.Store},
	} {
		if out := run(t, env, inside(mounts, argv...)...); !strings.Contains(out, want) {
			t.Errorf("%s printed:\n%s", argv[0], out)
		}
	}
	// As kubectl exec does, this joins the daemon's container.
	enter := []string{need.Program(t, "nsenter"), "--mount", "--root", fmt.Sprint("--target=", descendant(pod.PID(), starter)), "/etcd-manager"}
	for command, want := range map[string]string{"status": "etcd is HEALTHY", "get": "count"} {
		if out := run(t, nil, append(enter, command)...); !strings.Contains(out, want) {
			t.Errorf("%s with no flags printed:\n%s", command, out)
		}
	}
	stop()
	for _, output := range []string{pod.Log(), read(t, filepath.Join(root, "var/log/etcd.log"))} {
		if !strings.Contains(output, "Stopped etcd") {
			t.Errorf("the output lacks the daemon's end:\n%s", output)
		}
	}

	// So older releases of kOps start the pod.
	start("/bin/sh", "-c", "mkfifo /tmp/pipe; (tee -a /var/log/etcd.log < /tmp/pipe & ) ; exec /etcd-manager "+strings.Join(n.Argv()[1:], " ")+" > /tmp/pipe 2>&1")
	n.Await(rig.Voters(1), rig.Healthy())
	stop()
	if log := read(t, filepath.Join(root, "var/log/etcd.log")); strings.Count(log, `"Stopped etcd"`) != 2 {
		t.Errorf("the log lacks the second daemon's end:\n%s", log)
	}

	url, name := serveAsIfSignedByAPublicRoot(t)
	var variables []string
	for _, variable := range s3server.Env(url) {
		variables = append(variables, "--env="+variable)
	}
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	_, err := rig.Command(ctx, env, inside(variables, "/etcd-manager", "get", "--backup-store=s3://bucket/etcd")...)
	if err == nil || !strings.Contains(err.Error(), fmt.Sprintf("candidate authority certificate %q", name)) {
		t.Errorf("the image does not know the root %s: %v", name, err)
	}
}

func checkImageFiles(t *testing.T, root string) {
	t.Helper()
	var size int64
	var files []string
	need.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			size, files = size+info.Size(), append(files, path)
		}
		return err
	}))
	t.Logf("the image has %d bytes, with the symbols that a release drops", size)
	if size >= imageLimit || len(files) != 2 {
		t.Errorf("the image has %d bytes in %v", size, files)
	}
	checkNotices(t, root, filepath.Join(root, "ko-app/etcd-manager"))
	tmp, err := os.Stat(filepath.Join(root, "tmp"))
	need.NoError(t, err)
	if want := fs.ModeDir | fs.ModeSticky | 0o777; tmp.Mode() != want {
		t.Errorf("/tmp is %s, not %s", tmp.Mode(), want)
	}
}

// descendant finds a process below pid by its first argument, or returns 0.
func descendant(pid int, name string) int {
	if line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)); strings.HasPrefix(string(line), name+"\x00") {
		return pid
	}
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))
	for _, list := range lists {
		data, _ := os.ReadFile(list)
		for field := range strings.FieldsSeq(string(data)) {
			var child int
			if _, err := fmt.Sscan(field, &child); err == nil {
				if found := descendant(child, name); found != 0 {
					return found
				}
			}
		}
	}
	return 0
}

// serveAsIfSignedByAPublicRoot serves, on loopback, a certificate that only names
// a public root as its issuer. Every client refuses it, but one that trusts the
// root says that it tried that root's key.
func serveAsIfSignedByAPublicRoot(t *testing.T) (url, rootName string) {
	t.Helper()
	issuer := &x509.Certificate{}
	for root := range bundle.Roots() {
		if cert, err := x509.ParseCertificate(root.Certificate); err == nil && cert.Subject.CommonName == "ISRG Root X2" {
			issuer.RawSubject, rootName = cert.RawSubject, cert.Subject.CommonName
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	need.NoError(t, err)
	leaf := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, leaf, issuer, key.Public(), key)
	need.NoError(t, err)
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL, rootName
}
