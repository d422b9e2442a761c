package restore

import (
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	"etcd-manager/internal/model"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
)

func TestADefragmentationWaitsForTheMembersSnapshot(t *testing.T) {
	t.Parallel()
	c := startOnS3(t, s3server.Start(t))
	client := c.Client()
	awaitStored(c.Cluster, rig.Put(t, client, "/k/a", "x"))

	uploading, finish := make(chan struct{}), make(chan struct{})
	begin, release := sync.OnceFunc(func() { close(uploading) }), sync.OnceFunc(func() { close(finish) })
	defer release()
	c.proxy.Set(s3server.Faults{Intercept: func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method == http.MethodPut && strings.Contains(r.URL.Path, "etcd.backup.gz") {
			begin()
			<-finish
		}
		server.ServeHTTP(w, r)
	}})
	c.Run("backup")
	<-uploading
	c.Run("defrag")
	s := c.Await(rig.That("the defragmentation was tried", func(s model.Status) bool {
		return len(s.Recent) > 0 && (s.Recent[len(s.Recent)-1].Step == model.StepDefrag && s.Recent[len(s.Recent)-1].Error != "" ||
			strings.Contains(s.Recent[len(s.Recent)-1].Reason, "defrag succeeded"))
	}))
	if last := s.Recent[len(s.Recent)-1]; !strings.Contains(last.Error, "a snapshot is being taken") {
		t.Fatalf("it ran beside the snapshot: %+v", last)
	}
	rig.Put(t, client, "/k/a", "writes go on")
	release()
	c.Run("defrag", "--wait")
}

// A frozen daemon leaves what kOps' etcd-manager does when it takes a member back: an
// etcd that answers, and no manager of ours.
func TestAVoterWithoutOurManagerHoldsChangesBack(t *testing.T) {
	t.Parallel()
	c := rig.NewCluster(t, 4)
	c.Form(3)
	taken, leader := c.WithRole(model.RoleVoter), c.WithRole(model.RoleLeader)
	taken.Signal(syscall.SIGSTOP)
	leader.Await(rig.Says("answers, but its manager does not"))

	c.Nodes[3].Start()
	c.Run("configure-cluster", "--member-count=4")
	leader.Await(rig.That("it has the spec and the spare", func(s model.Status) bool { return s.Spec.MemberCount == 4 && rig.Member(s, "n4").Answers }))
	c.Run("backup", "--wait") // The coordinator has gone round since.
	if s := leader.Await(); rig.Member(s, "n4").Role != model.RoleSpare {
		t.Fatalf("n4 was made a %s", rig.Member(s, "n4").Role)
	}
	taken.Signal(syscall.SIGCONT)
	leader.Await(rig.Voters(4))
}
