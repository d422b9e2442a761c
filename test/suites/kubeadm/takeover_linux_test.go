package kubeadm

import (
	"context"
	"maps"
	"os"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/etcdbin"
	"etcd-manager/test/kube"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

const database = "/var/lib/etcd/member/snap/db"

// story is one cluster's life. Its API server runs on the first node.
type story struct {
	*kube.Kubeadm
	api  *kube.API
	path string
}

func TestTakeOverAndHandBack(t *testing.T) {
	s := story{Kubeadm: kube.UpKubeadm(t, "v1.34.0", etcdbin.V36)}
	s.Nodes[0].StartAPIServer()
	s.api = s.Nodes[0].API
	s.path = s.api.Namespace("traffic")
	for _, chapter := range []struct {
		name string
		tell func()
	}{
		{"refusals", s.refuse}, {"takeover", s.takeOver}, {"kubeadm goes on", s.runKubeadm},
		{"replacement", s.replace}, {"restore", s.restore}, {"handing back", s.handBack},
	} {
		began := time.Now()
		chapter.tell()
		t.Logf("%s: %s", chapter.name, time.Since(began).Round(time.Second/10))
	}
}

// ids asks etcd itself.
func (s story) ids() map[model.Name]model.MemberID {
	ids, client := map[model.Name]model.MemberID{}, s.Nodes[0].Client()
	rig.Try(s.T, "the member list", func(ctx context.Context) error {
		list, err := client.MemberList(ctx)
		if err != nil {
			return err
		}
		for _, m := range list.Members {
			ids[model.Name(m.Name)] = model.MemberID(m.ID)
		}
		return nil
	})
	return ids
}

func (s story) stat(n *kube.KubeadmNode, path string) os.FileInfo {
	info, err := os.Stat(n.File(path))
	need.NoError(s.T, err)
	return info
}

func (s story) expectExit(n *kube.KubeadmNode, want string) {
	s.T.Helper()
	if code := n.Daemon.Wait(); code == 0 || !strings.Contains(n.Daemon.Log(), want) {
		s.T.Fatalf("the daemon ended with %d, and did not say %q", code, want)
	}
}

func (s story) refuse() {
	n := s.Nodes[0]
	n.Adopt()
	n.StartDaemon()
	s.expectExit(n, "an etcd still holds the directory")
	n.Daemon = n.Exec("daemon", rig.Env(), rig.Binary(s.T), "--cluster-name=etcd", "--backup-store="+s.Store, "--data-dir=/var/lib/etcd", "--insecure", "--etcd-insecure")
	s.expectExit(n, "it holds the data of a plain etcd")
	if left, err := os.ReadDir(n.File("/var/lib/etcd")); err != nil || len(left) != 1 {
		s.T.Fatalf("the refused directory holds %v: %v", left, err)
	}
}

func (s story) takeOver() {
	before, traffic := s.ids(), s.api.Traffic(s.path)
	for i, n := range s.Nodes {
		db := s.stat(n, database)
		n.TakeOver()
		if !os.SameFile(db, s.stat(n, database)) {
			s.T.Errorf("the database of %s is another file", n.Name)
		}
		if i == 0 { // Its manifest lists only itself.
			s.Await(rig.Says("only supervising and backing up, since kubeadm's static pod may still be in charge of cp2, cp3"),
				rig.That("the spec has 3 members", func(s model.Status) bool { return s.Spec.MemberCount == 3 }))
		}
	}
	status := s.Await(rig.Voters(3), rig.Healthy(), rig.Runs(etcdbin.V36))
	if after := rig.IDs(status); !maps.Equal(after, before) {
		s.T.Fatalf("the members went from %v to %v", before, after)
	}
	if status.Spec.EtcdVersion.Series() != "3.6" {
		s.T.Errorf("the spec is %+v", status.Spec)
	}
	traffic.Finish()
	traffic.Verify(s.api)
}

// runKubeadm has kubeadm renew its certificates, and write the manifest again.
func (s story) runKubeadm() {
	n := s.Nodes[1]
	out, err := n.Kubeadm("certs", "renew", "etcd-server", "--config", kube.KubeadmConfig)
	rig.Succeeded(s.T, out, err)
	n.Phase("etcd", "local")
	n.StartPod()
	if n.Pod.Wait() == 0 {
		s.T.Error("the pod ran beside the daemon's etcd")
	}
	s.Await(rig.Voters(3), rig.Says("cp2: kubeadm's static pod takes the member back"))
	n.StopPod()
}

// replace gives the first node's member new data, and puts a new node in the place of the third.
func (s story) replace() {
	before, traffic := s.ids(), s.api.Traffic(s.path)
	s.Run("replace-member", "cp1", "--yes", "--wait")
	if after := rig.IDs(s.Await(rig.Voters(3))); after["cp1"] == before["cp1"] {
		s.T.Errorf("the members went from %v to %v", before, after)
	}

	old := s.Nodes[2]
	out, err := old.Kubeadm("reset", "--force", "--cri-socket=unix:///var/lib/no-runtime.sock")
	rig.Succeeded(s.T, out, err)
	s.expectExit(old, "ca.crt is missing")
	n := s.AddNode("cp4")
	n.Adopt("--join", s.Nodes[0].Address.String())
	n.StopPod()
	n.StartDaemon()
	s.Run("replace-member", "cp3", "--yes", "--wait")
	s.Await(rig.Voters(3), rig.That("cp4 votes", func(s model.Status) bool { return rig.IDs(s)["cp4"] != 0 }))
	traffic.Finish()
	traffic.Verify(s.api)
}

func (s story) restore() {
	client := s.Nodes[0].Client()
	rig.Put(s.T, client, "/restored", "before")
	_, backup, _ := strings.Cut(s.Run("backup", "--wait"), "took backup ")
	rig.Put(s.T, client, "/restored", "after")
	s.Run("restore-backup", strings.TrimSpace(backup), "--yes", "--wait")
	s.Await(rig.Voters(3), rig.Healthy())
	if got := rig.Read(s.T, client, "/restored"); got["/restored"] != "before" {
		s.T.Fatalf("restored %v", got)
	}
}

func (s story) handBack() {
	before, traffic := s.ids(), s.api.Traffic(s.path)
	for _, n := range s.Nodes {
		if n.Daemon.Running() {
			n.HandBack()
		}
	}
	traffic.Finish()
	traffic.Verify(s.api)
	if after := s.ids(); len(after) != 3 || !maps.Equal(after, before) {
		s.T.Errorf("the members went from %v to %v", before, after)
	}
	if got := rig.Read(s.T, s.Nodes[3].Client(), "/restored"); got["/restored"] != "before" {
		s.T.Errorf("the plain members have %v", got)
	}
}
