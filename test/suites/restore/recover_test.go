package restore

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/test/rig"
)

// keepReading reads a prefix from one member's own copy, again and again, until
// the function that it returns is called.
func keepReading(t *testing.T, client *clientv3.Client, prefix string, see func(*clientv3.GetResponse)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var reader sync.WaitGroup
	reader.Go(func() {
		for wait.For(ctx, 10*time.Millisecond) == nil {
			attempt, cancel := context.WithTimeout(ctx, time.Second)
			if r, err := client.Get(attempt, prefix, clientv3.WithPrefix(), clientv3.WithSerializable()); err == nil {
				see(r)
			}
			cancel()
		}
	})
	stop = func() { cancel(); reader.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestRecoverKeepsTheSurvivorsWritesWhenTwoOfThreeDisksAreLost(t *testing.T) {
	t.Parallel()
	// Without the log, the writes can come back only from the survivor.
	c := rig.StartCluster(t, 3, "--change-log-interval=0")
	client, old := c.Client(), c.Await()
	refused(c, "has a quorum", "recover", "--yes", "--wait")
	w := rig.Write(t, client)
	w.Advance()
	w.Stop()
	last, survivor := rig.Put(t, client, "/k/a", "survives"), c.Nodes[2]
	holds(t, c.Client(survivor), map[string]string{"a": "survives"})

	loseDisks(c.Nodes[:2]...)
	s := survivor.Await(rig.Says("the data of n1, n2 is lost"), rig.Says("run `etcd-manager recover`"))
	refused(c, "--yes", "recover")
	if s.Generation != old.Generation || generations(c) != 1 || len(setAside(survivor, old.Generation)) > 0 {
		t.Fatal("the cluster was changed unasked")
	}

	c.Run("recover", "--yes", "--wait")
	oneCluster(c)
	holds(t, client, map[string]string{"a": "survives"})
	if lost := w.Lost(); len(lost) > 0 {
		t.Errorf("%d of %d writes are lost", len(lost), len(w.Acks()))
	}
	if next := rig.Put(t, client, "/k/b", ""); next <= last+1 {
		t.Errorf("the revision went from %d to %d", last, next)
	}
	if len(setAside(survivor, old.Generation)) != 1 {
		t.Error("the survivor's data was not set aside")
	}
}

// They return one at a time: together they are a quorum of the old generation, whose
// etcd would race the news of the new one.
func TestMembersNamedAsLostReturnAsLearners(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3, quickLog)
	old, survivor, absent := c.Await(), c.Nodes[2], c.Nodes[:2]
	client := c.Client(survivor)
	rig.Put(t, client, "/k/a", "old")
	kill(absent...)
	survivor.Await(rig.Says("`etcd-manager recover --lost n1 --lost n2`"))

	// Silence is not loss: without --lost the request waits, and a later one takes its place.
	c.Run("recover", "--yes")
	survivor.Await(rig.Says("repeat the command with `--lost n1 --lost n2`"))
	c.Run("recover", "--lost", "n1", "--lost", "n2", "--yes", "--wait")
	holds(t, client, map[string]string{"a": "old"})
	rig.Put(t, client, "/k/a", "new")

	w := rig.Write(t, client)
	for _, n := range absent {
		keepReading(t, c.Client(n), "/k/", func(r *clientv3.GetResponse) {
			if model.MemberID(r.Header.ClusterId) == old.ClusterID {
				t.Errorf("%s served %v from the old generation", n.Name, r.Kvs)
			}
		})
		n.Start()
		n.Await(rig.That("it knows the new generation", func(s model.Status) bool { return s.Generation != old.Generation && s.Generation != "" }))
	}
	oneCluster(c)
	w.Verify()
	for _, n := range absent {
		holds(t, c.Client(n), map[string]string{"a": "new"})
		if len(setAside(n, old.Generation)) != 1 || !strings.Contains(n.Log(), "joins as a learner") {
			t.Errorf("%s did not set its data aside and join as a learner", n.Name)
		}
	}
}

func TestAutoRecoverActsOnlyOnceTheDataIsKnownToBeLost(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3, quickLog, "--auto-recover")
	client, first := c.Client(), c.Await().Generation
	after := func(token model.Token) rig.Condition {
		return rig.That("there is a new generation", func(s model.Status) bool { return s.Generation != token && s.Generation != "" })
	}
	rig.Put(t, client, "/k/a", "from the survivor")
	holds(t, c.Client(c.Nodes[0]), map[string]string{"a": "from the survivor"})

	// One blank member and one silent one are not enough.
	kill(c.Nodes[1:]...)
	loseDisks(c.Nodes[1])
	c.Await(rig.Says("no answer from n3"), rig.That("n2 is known to be blank", func(s model.Status) bool {
		m := rig.Member(s, "n2")
		return m.Answers && !m.HasData
	}))
	if queued := listing[[]model.Command](c, "list-commands"); len(queued) > 0 {
		t.Fatalf("%+v was queued while n3 might have data", queued)
	}
	loseDisks(c.Nodes[2])
	second := c.Await(after(first), rig.Voters(3), rig.Healthy()).Generation
	holds(t, client, map[string]string{"a": "from the survivor"})

	awaitStored(c, rig.Put(t, client, "/k/b", "from the log"))
	loseDisks(c.Nodes...)
	c.Await(after(second), rig.Voters(3), rig.Healthy())
	holds(t, client, map[string]string{"a": "from the survivor", "b": "from the log"})
	if ran := listing[[]model.Command](c, "list-commands"); len(ran) != 2 || generations(c) != 3 {
		t.Errorf("there are %d generations, after %+v", generations(c), ran)
	}
}
