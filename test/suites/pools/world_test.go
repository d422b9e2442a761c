//go:build linux

package pools

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/exoscalesim"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// world is both clusters under writes.
type world struct {
	*machines.Exoscale
	writers []*rig.Writer
}

func newWorld(t *testing.T, o exoscalesim.Options) *world {
	o.Faults.AttachDelay, o.OperationDelay = 200*time.Millisecond, 100*time.Millisecond
	w := &world{Exoscale: machines.NewExoscale(t, o)}
	w.AddSlots()
	return w
}

// form starts the instances together, so that they race for the volumes.
func (w *world) form() {
	w.T.Helper()
	w.Start()
	w.Boots = true
	w.AwaitHealthy()
	for _, c := range w.Clusters {
		w.writers = append(w.writers, rig.WriteEvery(w.T, c.Client(), 50*time.Millisecond))
	}
	w.settled("the start")
}

// settled waits until each cluster has Members healthy voters on live instances,
// and then checks the writes, the pairs and `pool list`.
func (w *world) settled(after string) {
	w.T.Helper()
	for _, c := range w.Clusters {
		w.await(c, rig.Voters(w.Members), rig.Healthy(), rig.That("each voter is where its volume is", func(s model.Status) bool {
			return !slices.ContainsFunc(s.Members, func(m model.MemberStatus) bool {
				return m.Role.Votes() && m.MachineID != w.volume(m.Name).Holder
			})
		}))
	}
	for _, writer := range w.writers {
		writer.Advance()
		if lost := writer.Lost(); len(lost) > 0 {
			w.T.Fatalf("after %s, %d acknowledged writes are lost, the first being %s", after, len(lost), lost[0].Key)
		}
	}
	for _, n := range w.Nodes {
		if held := w.held(n); len(held) > 0 && (len(held) != 2 || strings.TrimSuffix(held[0], "events")+"main" != held[1]) {
			w.T.Fatalf("after %s, %s holds %q, which is no pair", after, n.Name, held)
		}
	}
	w.awaitTrueList()
	w.T.Logf("%s: settled after %s", time.Now().Format(time.TimeOnly), after)
}

// await asks a node that holds a slot, since a standby knows nothing of the cluster.
func (w *world) await(c *machines.Cluster, conditions ...rig.Condition) model.Status {
	w.T.Helper()
	return rig.Await(w.T, func(ctx context.Context) (model.Status, error) { return w.status(ctx, c) }, conditions...)
}

func (w *world) status(ctx context.Context, c *machines.Cluster) (model.Status, error) {
	i := slices.IndexFunc(w.Nodes, func(n *machines.Node) bool { return len(w.held(n)) > 0 })
	return w.Nodes[max(i, 0)].Status(ctx, c)
}

func (w *world) volume(member model.Name) fakecloud.Volume {
	for _, v := range w.Sim.Volumes() {
		if model.Name("vol-"+v.ID) == member {
			return v
		}
	}
	return fakecloud.Volume{}
}

// held is the sorted names of a node's volumes.
func (w *world) held(n *machines.Node) (names []string) {
	for _, v := range w.Sim.Volumes() {
		if v.Holder == n.ID {
			names = append(names, v.Name)
		}
	}
	slices.Sort(names)
	return names
}

// voters are the member IDs of both clusters.
func (w *world) voters() map[model.Name]model.MemberID {
	w.T.Helper()
	ids := map[model.Name]model.MemberID{}
	for _, c := range w.Clusters {
		maps.Copy(ids, rig.IDs(w.await(c, rig.Voters(w.Members))))
	}
	return ids
}

// countVoters asks etcd itself.
func (w *world) countVoters(c *machines.Cluster) (voters int) {
	w.T.Helper()
	client := c.Client(w.Nodes[0])
	defer client.Close()
	rig.Try(w.T, "the members of "+c.Name, func(ctx context.Context) error {
		r, err := client.MemberList(ctx)
		if err != nil {
			return err
		}
		for _, m := range r.Members {
			if !m.IsLearner {
				voters++
			}
		}
		return nil
	})
	return voters
}

// moves checks that a change takes a node's slot to another node, whose members
// keep their IDs, and so their data.
func (w *world) moves(what string, from *machines.Node, change func() (to *machines.Node)) {
	w.T.Helper()
	slot, before := w.held(from), w.voters()
	to := change()
	w.settled(what)
	if got := w.held(to); from.On() || !slices.Equal(got, slot) {
		w.T.Fatalf("after %s, %s holds %q, not %q; %s is on: %t", what, to.Name, got, slot, from.Name, from.On())
	}
	if after := w.voters(); !maps.Equal(after, before) {
		w.T.Fatalf("after %s, the voters are %v, not %v", what, after, before)
	}
}

func (w *world) want(instances, volumes int) {
	w.T.Helper()
	if i, v := len(w.Sim.Instances()), len(w.Sim.Volumes()); i != instances || v != volumes {
		w.T.Fatalf("there are %d instances and %d volumes, not %d and %d", i, v, instances, volumes)
	}
}

// refused runs a pool command that must fail, and change nothing.
func (w *world) refused(message string, args ...string) {
	w.T.Helper()
	instances, volumes := len(w.Sim.Instances()), len(w.Sim.Volumes())
	if out, err := w.TryPool(append(args, "--yes")...); err == nil || !strings.Contains(err.Error(), message) {
		w.T.Fatalf("pool %s: want %q, got %v\n%s", args, message, err, out)
	}
	w.want(instances, volumes)
}

// listing is the JSON of `pool list`, as a script would read it.
type listing struct {
	Pools []struct {
		ID, Name, Kind, State string
		Size                  int
		Instances             []listedInstance
	}
	Standalone []listedInstance
	Unplaced   []listedMember
	Warnings   []string
}

type listedInstance struct {
	ID, Name, State string
	Members         []listedMember
}

type listedMember struct {
	Cluster, Name, VolumeName, Role string
	Healthy                         bool
}

func (w *world) list() (l listing) {
	w.T.Helper()
	if err := json.Unmarshal([]byte(w.Pool("list", "--json")), &l); err != nil {
		w.T.Fatal(err)
	}
	return l
}

// awaitTrueList waits for `pool list`, which reads the stored statuses, to agree
// with the simulator and with a daemon's own account.
func (w *world) awaitTrueList() {
	w.T.Helper()
	pace := time.NewTicker(500 * time.Millisecond)
	defer pace.Stop()
	need.Eventually(w.T, rig.Patience, "pool list to be true", func(ctx context.Context) error {
		got := listed(w.list())
		want, err := w.truth(ctx)
		if err == nil && !slices.Equal(got, want) {
			err = fmt.Errorf("it has\n%s\nand not\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
		if err != nil {
			<-pace.C
		}
		return err
	})
}

func listed(l listing) []string {
	facts := l.Warnings
	members := func(instance string, all []listedMember) {
		for _, m := range all {
			facts = append(facts, fmt.Sprintln("member", m.Cluster, m.Name, m.VolumeName, instance, m.Role, m.Healthy))
		}
	}
	instances := func(pool string, all []listedInstance) {
		for _, i := range all {
			facts = append(facts, fmt.Sprintln("instance", i.ID, i.Name, i.State, pool))
			members(i.ID, i.Members)
		}
	}
	for _, p := range l.Pools {
		facts = append(facts, fmt.Sprintln("pool", p.ID, p.Name, strings.Contains(strings.ToLower(p.Kind), "nodepool"), p.State, p.Size))
		instances(p.ID, p.Instances)
	}
	instances("", l.Standalone)
	members("", l.Unplaced)
	return slices.Sorted(slices.Values(facts))
}

func (w *world) truth(ctx context.Context) (facts []string, err error) {
	for _, p := range w.Sim.Pools() {
		facts = append(facts, fmt.Sprintln("pool", p.ID, p.Name, p.Nodepool, p.State, p.Size))
	}
	for _, i := range w.Sim.Instances() {
		facts = append(facts, fmt.Sprintln("instance", i.ID, i.Name, i.State, i.Pool))
	}
	for _, c := range w.Clusters {
		s, err := w.status(ctx, c)
		if err != nil {
			return nil, err
		}
		for _, v := range w.Sim.Volumes() {
			if name := model.Name("vol-" + v.ID); v.Labels()["etcd"] == c.Role {
				m := rig.Member(s, name)
				facts = append(facts, fmt.Sprintln("member", c.Name, name, v.Name, v.Holder, m.Role, m.Healthy))
			}
		}
	}
	return slices.Sorted(slices.Values(facts)), nil
}
