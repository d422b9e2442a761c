package kops

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/pod"
	"etcd-manager/test/rig"
)

// startPod runs the daemon in a new container, whose own files end with it.
func (h *host) startPod(args ...string) *rig.Process {
	need.Program(h.t, "pivot_root")
	p := pod.Pod{Root: h.t.TempDir(), Host: "/proc/1", Binary: h.binary, PKI: pkiDir, Releases: "/opt", Log: filepath.Join(h.t.TempDir(), "etcd.log")}
	runner := rig.Start(h.t, filepath.Join(h.logs, "pod.log"), rig.Env(), p.Command(append(args, "--containerized")...)...)
	h.t.Cleanup(func() { runner.Signal(unix.SIGTERM); runner.Wait() }) // Killing go-runner would leave the daemon running.
	return runner
}

func (h *host) inPod(p *rig.Process, args ...string) string {
	h.t.Helper()
	enter := []string{need.Program(h.t, "nsenter"), "--mount", fmt.Sprint("--target=", p.PID()), "/ko-app/etcd-manager"}
	out, err := rig.Command(h.t.Context(), rig.Env(), append(enter, args...)...)
	need.NoError(h.t, err)
	return out
}

func TestDataAndBackupsOutliveTheContainer(t *testing.T) {
	onHost(t, func(h *host) {
		// The host's link is absolute, so the kernel would follow it back into the container.
		need.NoError(t, os.Mkdir("/mnt/big", 0o755))
		need.NoError(t, os.Symlink("/mnt/big", "/var/lib/backups"))
		const store = "--backup-store=file:///var/lib/backups/etcd"
		client := rig.Dial(t, rig.ClientTLS(t, pkiDir), []string{"https://127.0.0.1:4001"})
		for run := range 2 {
			p := h.startPod("--cluster-name=etcd", "--member-count=1", "--data-dir=/var/lib/etcd", store)
			awaitStatus(t, stateDir, "etcd", rig.Voters(1), rig.Healthy())
			rig.Put(t, client, fmt.Sprint("/run/", run), "")
			if keys := rig.Read(t, client, "/run/"); len(keys) != run+1 {
				t.Fatalf("in container %d there are the keys %v", run+1, keys)
			}
			h.inPod(p, store, "backup", "--wait")
			if run > 0 {
				h.inPod(p, "verify-backup")
				h.run("verify-backup")
				h.run("verify-backup", store)
			}
			p.Stop()
		}
		if !exists("/var/lib/etcd/state") || !exists("/mnt/big/etcd/control") {
			t.Error("the data or the store is not on the host")
		}
	})
}

func TestAPathThatThePodMountsStaysAsItIs(t *testing.T) {
	onHost(t, func(h *host) {
		// The one directory that the pod mounts comes from elsewhere on the host.
		need.NoError(t, os.CopyFS("/mnt/volume", os.DirFS(pkiDir)))
		need.NoError(t, unix.Mount("/mnt/volume", pkiDir, "", unix.MS_BIND, ""))
		h.startPod("--cluster-name=etcd", "--member-count=1", "--data-dir="+pkiDir+"/data", "--backup-store="+pkiDir+"/backups")
		awaitStatus(t, stateDir, "etcd", rig.Voters(1), rig.Healthy())
		need.NoError(t, unix.Unmount(pkiDir, 0))
		h.run("backup", "--wait")
		if !exists("/mnt/volume/data/state") || exists(pkiDir+"/backups") {
			t.Error("the pod's own mount was not used")
		}
	})
}

func TestOnBareMetalEachClusterKeepsItsOwnFolder(t *testing.T) {
	release := rig.Release(t)
	onHost(t, func(h *host) {
		const top = "/mnt/disks/backups"
		args := func(role, store string) []string {
			static := fmt.Sprintf(`--static-config={"etcdVersion":"3.6.11","nodes":[{"id":"%s-a","ip":["127.0.0.1"]}]}`, role)
			return append(externalArgs(role, "https", store), static, "--address=127.0.0.1")
		}
		volume := func(role string) string { return "/mnt/disks/" + role + "-a/mnt" }
		client := rig.Dial(t, rig.ClientTLS(t, pkiDir), []string{"https://127.0.0.1:4001"})

		// The release writes main's backups at the top of the directory, and then the disk is lost.
		write(t, volume("main")+"/please-create-new-cluster", "")
		earlier := rig.Start(t, filepath.Join(h.logs, "release.log"), rig.Env(), append([]string{release}, args("main", top)...)...)
		awaitStatus(t, stateDir, "etcd", rig.Healthy())
		rig.Put(t, client, "/main", "kept")
		h.run("--backup-store="+top, "backup", "--wait")
		earlier.Stop()
		need.NoError(t, os.RemoveAll(volume("main")))
		need.NoError(t, os.Mkdir(volume("main"), 0o755))

		write(t, volume("events")+"/please-create-new-cluster", "")
		h.startPod(args("events", "file://"+top)...)
		mainPod := h.startPod(args("main", "file://"+top)...)
		awaitStatus(t, stateDir, "etcd-events", rig.Healthy())
		if !exists(top + "/etcd-events") {
			t.Fatal("events has no folder on the host")
		}
		h.run("backup", "--wait", "--cluster-name=etcd-events", "--backup-store="+top)
		awaitStatus(t, stateDir, "etcd", rig.Says("restore-backup latest"))
		h.inPod(mainPod, "restore-backup", "latest", "--wait", "--cluster-name=etcd", "--backup-store=file://"+top)
		awaitStatus(t, stateDir, "etcd", rig.That("it serves", func(s model.Status) bool { return s.Verdict != model.Down }))
		if keys := rig.Read(t, client, "/main"); keys["/main"] != "kept" {
			t.Errorf("main holds %v", keys)
		}
		if out := h.run("verify-backup", "--backup-store="+top+"/etcd-events"); !strings.Contains(out, ": 0 keys") {
			t.Errorf("events' folder has another's backup: %s", out)
		}
		for _, where := range []string{stateDir, "/nowhere"} {
			_, err := rig.Command(t.Context(), rig.Env(), h.binary, "reset", "--yes", "--backup-store="+top, "--state-dir="+where)
			need.Error(t, err, "a folder for each cluster", "etcd-events")
		}
	})
}
