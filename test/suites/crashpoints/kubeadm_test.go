package crashpoints

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// A static pod may start at any of these points, and must never find the place of the data free.
func TestEveryCrashPointInKubeadmsDirectory(t *testing.T) {
	t.Parallel()
	w := newWalk(t)
	first, second, client := w.Nodes[0], w.Nodes[1], w.Client()
	w.Args = []string{"--etcd-version=" + etcdbin.V37, "--change-log-interval=200ms"}
	for _, extension := range []string{".crt", ".key"} {
		need.NoError(t, os.Link(filepath.Join(w.PKI, "etcd-clients-ca"+extension), filepath.Join(w.PKI, "ca"+extension)))
	}
	add := func(n *rig.Node) {
		n.Args = []string{"--kubeadm-member=" + string(n.Name)}
		// The other points are those of any member.
		n.Env = []string{"ETCD_MANAGER_DATA_DIR=" + n.DataDir, "ETCD_MANAGER_JOIN=" + first.Address.String(), "CRASHPOINT_ONLY=writeMark replaceLive discard"}
		w.running = append(w.running, n)
		w.start(n, "new")
	}
	hadData := map[*rig.Node]bool{first: true}
	w.remains = func(n *rig.Node) {
		_, err := os.Lstat(filepath.Join(n.DataDir, "member"))
		if err != nil && hadData[n] {
			t.Fatalf("%v after these points:\n%s", err, strings.Join(w.points(n), "\n"))
		}
	}

	clientURL, peerURL := fmt.Sprintf("http://%s:%d", first.Address, rig.ClientPort), fmt.Sprintf("https://%s:%d", first.Address, rig.PeerPort)
	pod := rig.Start(t, filepath.Join(w.logs, "pod.log"), rig.Env(), filepath.Join(etcdbin.Dir(t, etcdbin.V37), "etcd-v"+etcdbin.V37, "etcd"),
		"--name="+string(first.Name), "--data-dir="+first.DataDir, "--listen-client-urls="+clientURL, "--advertise-client-urls="+clientURL, "--peer-auto-tls",
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster="+string(first.Name)+"="+peerURL)
	plain := rig.Dial(t, nil, []string{clientURL})
	rig.Put(t, plain, "/kept", "/kept")
	pod.Signal(syscall.SIGTERM)
	pod.Wait()

	add(first)
	adopted := w.await(first, rig.Voters(1), rig.Healthy()).Generation
	name := strings.TrimPrefix(w.command("backup"), "took backup ")
	w.put(client, "/undone", "x")
	w.closeJournal(first, "adopt")
	w.command("restore-backup", name)
	restored := w.await(first, rig.Voters(1), rig.Healthy()).Generation
	if got := w.read(client, "/"); !maps.Equal(got, map[string]string{"/kept": "/kept"}) || restored == adopted {
		t.Fatalf("generation %s holds %v after the restore", restored, got)
	}

	stopWriting := w.write(client, "/after/")
	add(second)
	w.Run("configure-cluster", "--member-count=2")
	joined := rig.Member(w.await(second, rig.Voters(2), rig.Healthy()), second.Name).ID
	w.closeJournal(second, "join")
	hadData[second] = true
	w.command("replace-member", string(second.Name))
	w.await(second, rig.Voters(2), rig.Healthy(), rig.That("it has joined anew", func(s model.Status) bool { return rig.Member(s, second.Name).ID != joined }))
	later := stopWriting()
	w.holds(w.Client(second), "/after/", later)

	w.running = w.running[:1]
	second.Kill()
	w.await(first, rig.That("the quorum is lost", func(s model.Status) bool { return s.Verdict == model.Down }))
	w.command("recover", "--yes", "--lost="+string(second.Name))
	w.holds(w.Client(first), "/after/", later)
	w.hasSetAside(first, adopted)
	w.hasSetAside(second, restored)
	w.closeJournal(first, "restore")
	w.closeJournal(second, "replace")
	w.diedAt("member/etcd-manager-generation", "etcd-manager/swap", "*/*/member", "data-trashcan/*/member")
}
