package kops

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"etcd-manager/test/etcdbin"
	"etcd-manager/test/loopdev"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

const (
	binaryVariable   = "KOPS_TEST_BINARY"
	releasesVariable = "KOPS_TEST_RELEASES"
	pkiDir           = "/etc/kubernetes/pki/etcd-manager"
	stateDir         = "/var/lib/etcd-manager"
)

// host is a machine of the test's own, on which kOps' fixed paths, ports and
// addresses are free. Its network reaches nothing else.
type host struct {
	t            *testing.T
	binary, logs string
}

// onHost runs the test again as PID 1 of new PID, mount and network namespaces,
// and there calls body. Every process and mount ends with it.
func onHost(t *testing.T, body func(*host)) {
	if os.Getpid() == 1 && os.Getenv(binaryVariable) != "" {
		body(boot(t))
		return
	}
	need.Root(t)
	need.Program(t, "ip")
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	cmd.Env = append(os.Environ(), binaryVariable+"="+rig.Binary(t), releasesVariable+"="+etcdbin.Dir(t, etcdbin.V35, etcdbin.V36))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	runtime.LockOSThread() // The signal follows the thread.
	defer runtime.UnlockOSThread()
	switch out, err := cmd.CombinedOutput(); {
	case err == nil && strings.Contains(string(out), "--- SKIP: "+t.Name()):
		t.Skipf("%s", out)
	case err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()):
		t.Fatalf("%v\n%s", err, out)
	default:
		t.Logf("%s", out)
	}
}

func boot(t *testing.T) *host {
	need.NoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	need.NoError(t, unix.Mount("proc", "/proc", "proc", 0, ""))
	h := &host{t: t, logs: rig.Logs(t), binary: os.Getenv(binaryVariable)}
	loopdev.Run(t, "ip", "link", "set", "lo", "up")
	need.NoError(t, unix.Mount(os.Getenv(releasesVariable), "/opt", "", unix.MS_BIND, ""))
	for _, dir := range []string{"/etc", "/mnt", "/var/lib"} {
		need.NoError(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	}
	// Like a pod's, the hosts file is a bind mount.
	hosts := filepath.Join(t.TempDir(), "hosts")
	write(t, hosts, "127.0.0.1\tlocalhost\n")
	write(t, "/etc/hosts", "")
	need.NoError(t, unix.Mount(hosts, "/etc/hosts", "", unix.MS_BIND, ""))
	need.NoError(t, os.CopyFS(pkiDir, os.DirFS(rig.PKI(t))))
	return h
}

// start runs the binary, with a log of the given name.
func (h *host) start(name string, env []string, args ...string) *rig.Process {
	h.t.Helper()
	return rig.Start(h.t, filepath.Join(h.logs, name+".log"), rig.Env(env...), append([]string{h.binary}, args...)...)
}

// run runs a command that must succeed.
func (h *host) run(args ...string) string {
	h.t.Helper()
	out, err := rig.Command(h.t.Context(), rig.Env(), append([]string{h.binary}, args...)...)
	need.NoError(h.t, err)
	return out
}

func (h *host) addAddresses(addresses ...string) {
	h.t.Helper()
	for _, a := range addresses {
		loopdev.Run(h.t, "ip", "address", "add", a+"/32", "dev", "lo")
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	need.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	need.NoError(t, os.WriteFile(path, []byte(content), 0o644))
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	need.NoError(t, err)
	return string(data)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
