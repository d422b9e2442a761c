package pool_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"etcd-manager/cmd/etcd-manager/internal/pool"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/exoscalesim"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
)

func TestGrowShrinkRollAndGrowAgain(t *testing.T) {
	for name, s := range map[string]setup{
		"InstancePool": {},
		"Nodepool":     {nodepool: true},
		"Awkward": {nodepool: true, faults: fakecloud.Faults{ReleaseDelay: 400 * time.Millisecond}, variants: exoscalesim.Variants{
			NodepoolManagesInstances: true, LateSize: true, RefuseNoChange: true, StrictLabels: true,
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s.instances, s.slots, s.members = 3, 3, 3
			w := newWorld(t, s)
			w.live()
			w.do(pool.Request{Instance: "cp-2", Replace: true})
			w.expect(outcome{3, 3, 3, 0})
			w.do(pool.Request{Size: 5, CreateVolumes: true})
			w.expect(outcome{5, 5, 5, 0})
			w.do(pool.Request{Size: 3})
			w.expect(outcome{3, 5, 3, 4})
			// The leader is the oldest, which the service would have chosen. The
			// volumes left over must not lure its replacement.
			w.do(pool.Request{Instance: "cp-1", Replace: true})
			w.expect(outcome{3, 5, 3, 4})
			w.do(pool.Request{Size: 5})
			w.expect(outcome{5, 5, 5, 4})
			if calls := w.sim.Calls(); s.nodepool && calls["scale-instance-pool"]+calls["evict-instance-pool-members"] > 0 {
				t.Errorf("a nodepool was changed through its backing pool: %v", calls)
			}
			if v := w.sim.Volumes()[9]; v.Name != "etcd-5-main" || v.Labels()["owner"] != "ops" || v.Size != 10<<30 {
				t.Errorf("the last new volume is %+v", v)
			}
		})
	}
}

// cutter ends a run at its nth cut point. There is one before and one after each change.
type cutter struct {
	left int
	cut  context.CancelFunc
}

func (c *cutter) around(ctx context.Context, change func() error) error {
	point := func() error {
		if c.left--; c.left == 0 {
			c.cut()
		}
		return ctx.Err()
	}
	if err := point(); err != nil {
		return err
	}
	if err := change(); err != nil {
		return err
	}
	return point()
}

type cutCloud struct {
	volumes.Pools
	*cutter
}

func (c cutCloud) CreateVolume(ctx context.Context, v volumes.PoolVolume) error {
	return c.around(ctx, func() error { return c.Pools.CreateVolume(ctx, v) })
}

func (c cutCloud) Grow(ctx context.Context, id string, size int) error {
	return c.around(ctx, func() error { return c.Pools.Grow(ctx, id, size) })
}

func (c cutCloud) Evict(ctx context.Context, id string, instances []string) error {
	return c.around(ctx, func() error { return c.Pools.Evict(ctx, id, instances) })
}

type cutStore struct {
	store.Store
	*cutter
}

func (c cutStore) Put(ctx context.Context, key string, r io.Reader) error {
	return c.around(ctx, func() error { return c.Store.Put(ctx, key, r) })
}

func (c cutStore) Create(ctx context.Context, key string, data []byte) error {
	return c.around(ctx, func() error { return c.Store.Create(ctx, key, data) })
}

type scenario struct {
	setup   setup
	request pool.Request
	want    outcome
	changes int      // How many writes and cloud changes it takes.
	calls   []string // The cloud changes, for a plain pool.
}

func scenarios() map[string]scenario {
	const create, scale, evict = "create-block-storage-volume", "scale-instance-pool", "evict-instance-pool-members"
	roll := pool.Request{Instance: "cp-2", Replace: true}
	return map[string]scenario{
		"Grow":              {three(), pool.Request{Size: 5, CreateVolumes: true}, outcome{5, 5, 5, 0}, 9, []string{create, scale}},
		"Shrink":            {five(), pool.Request{Size: 3}, outcome{3, 5, 3, 4}, 5, []string{evict}},
		"ShrinkToAStandby":  {setup{instances: 5, slots: 3, members: 3}, pool.Request{Size: 4}, outcome{4, 3, 3, 0}, 3, []string{evict}},
		"Evict":             {five(), pool.Request{Instance: "cp-1"}, outcome{4, 5, 4, 2}, 5, []string{evict}},
		"EvictWithStandby":  {setup{instances: 4, slots: 3, members: 3}, pool.Request{Instance: "cp-2"}, outcome{3, 3, 3, 0}, 3, []string{evict}},
		"Roll":              {three(), roll, outcome{3, 3, 3, 0}, 4, []string{scale, evict}},
		"RollWithStandby":   {setup{instances: 4, slots: 3, members: 3}, roll, outcome{4, 3, 3, 0}, 4, []string{scale, evict}},
		"RollWithLeftovers": {setup{instances: 3, slots: 5, members: 3}, roll, outcome{3, 5, 3, 0}, 4, []string{scale, evict}},
	}
}

// together runs subtests that mostly wait, a few at a time.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	room := make(chan struct{}, 8)
	for name, test := range tests {
		running.Go(func() {
			room <- struct{}{}
			defer func() { <-room }()
			t.Run(name, test)
		})
	}
	running.Wait()
}

// finish runs the request again, and then once more, which must do nothing.
func (w *world) finish(s scenario) {
	w.t.Helper()
	w.do(s.request)
	w.expect(s.want)
	if slices.Contains(w.instanceNames(), s.request.Instance) {
		w.t.Errorf("%s is still there", s.request.Instance)
	}
	if plan, err := w.manager().Plan(w.t.Context(), s.request); err != nil || len(plan.Steps) > 0 {
		w.t.Errorf("a repeat would do %+v, %v", plan.Steps, err)
	}
}

func TestAnInterruptedRunIsFinishedByTheNext(t *testing.T) {
	tests := map[string]func(*testing.T){}
	for name, s := range scenarios() {
		for point := 1; point <= 2*s.changes+1; point++ {
			tests[fmt.Sprint(name, "/", point)] = func(t *testing.T) {
				s := s
				s.setup.nodepool = point%4 < 2
				w := newWorld(t, s.setup)
				w.live()
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				c, clusters := &cutter{point, cancel}, slices.Clone(w.clusters)
				for i := range clusters {
					clusters[i].Store = cutStore{clusters[i].Store, c}
				}
				m := pool.New(cutCloud{w.cloud, c}, clusters, func(line string) { t.Log(line) })
				m.Hurry(limit)
				// One point past the last proves that none is left out.
				if err := do(ctx, m, s.request); (c.left > 0) != (point > 2*s.changes) || (err == nil) != (c.left > 0) {
					t.Fatalf("the first run ended with %v, %d points before the cut", err, c.left)
				}
				w.finish(s)
			}
		}
	}
	together(t, tests)
}

// The second run begins while the cloud is still at work on the first one's call.
func TestALostReplyChangesNothingTwice(t *testing.T) {
	tests := map[string]func(*testing.T){}
	for name, s := range scenarios() {
		for _, call := range s.calls {
			tests[name+"/"+call] = func(t *testing.T) {
				s := s
				s.setup.variants.LateSize = true
				w := newWorld(t, s.setup)
				w.live()
				if !strings.HasPrefix(call, "create") {
					w.sim.Inject(call, fakecloud.Fault{Times: 1}) // Spares the check of the permission.
				}
				w.sim.Inject(call, fakecloud.Fault{Times: 1, LoseReply: true})
				need.Error(t, do(t.Context(), w.manager(), s.request), "no answer", "the same command goes on")
				w.finish(s)
			}
		}
	}
	together(t, tests)
}

// lateCloud answers once with an instance as it was before its eviction.
type lateCloud struct {
	volumes.Pools
	was volumes.Instance
}

func (c *lateCloud) Instance(ctx context.Context, id string) (volumes.Instance, error) {
	if was := c.was; id == was.ID {
		c.was = volumes.Instance{}
		return was, nil
	}
	return c.Pools.Instance(ctx, id)
}

func TestAnEvictionThatEndsDuringALookCountsOnce(t *testing.T) {
	for _, leaving := range []bool{false, true} {
		s := scenarios()["Evict"]
		w := newWorld(t, s.setup)
		w.live()
		was, err := w.cloud.Instance(t.Context(), w.sim.Instances()[0].ID)
		need.NoError(t, err)
		was.Leaving, s.request.Instance = leaving, was.ID
		w.sim.Inject("evict-instance-pool-members", fakecloud.Fault{Times: 1})
		w.sim.Inject("evict-instance-pool-members", fakecloud.Fault{Times: 1, Status: http.StatusForbidden})
		need.Error(t, do(t.Context(), w.manager(), s.request), "the same command goes on")
		need.NoError(t, w.cloud.Evict(t.Context(), was.Pool, []string{was.ID}))

		m := pool.New(&lateCloud{w.cloud, was}, w.clusters, func(line string) { t.Log(line) })
		m.Hurry(limit)
		if plan, err := m.Plan(t.Context(), s.request); err != nil || len(plan.Steps) > 0 {
			t.Errorf("the second run plans %+v, %v", plan.Steps, err)
		}
	}
}

func TestVictims(t *testing.T) {
	t.Parallel()
	w := newWorld(t, setup{instances: 7, slots: 6, members: 5}) // cp-6 is a spare, and cp-7 a standby.
	w.sicken(1, 3)
	w.etcds[1].voters[0], w.etcds[1].voters[1] = w.etcds[1].voters[1], w.etcds[1].voters[0]
	w.publish()
	plan, err := w.manager().Plan(t.Context(), pool.Request{Size: 3})
	need.NoError(t, err)
	if why := plan.Steps[2].Reason; !strings.HasPrefix(why, "cp-7 is a standby; cp-6 is out of a cluster already; cp-3 has an unhealthy member;") {
		t.Errorf("the reason is %q", why)
	}
	w.live()
	w.do(pool.Request{Size: 3})
	w.expect(outcome{3, 6, 3, 4})
	if left := w.instanceNames(); left[0] != "cp-1" || left[1] != "cp-2" || left[2] != "cp-4" && left[2] != "cp-5" {
		t.Errorf("left are %v, want both leaders and no unhealthy member", left)
	}
}

func TestASecondRunKeepsTheVictimsThoughHealthHasChanged(t *testing.T) {
	t.Parallel()
	w := newWorld(t, five())
	main := w.etcds[0]
	_, err := main.files.Queue(t.Context(), model.Command{Kind: model.CommandRemoveMembers, Members: slices.Clone(main.voters[:2]), MemberCount: 3})
	need.NoError(t, err)
	w.sicken(0, 5)
	plan, err := w.manager().Plan(t.Context(), pool.Request{Size: 3})
	need.NoError(t, err)
	w.live()
	need.NoError(t, w.manager().Run(t.Context(), plan))
	w.expect(outcome{3, 5, 3, 4})
	if left := w.instanceNames(); !slices.Equal(left, []string{"cp-3", "cp-4", "cp-5"}) {
		t.Errorf("left are %v", left)
	}
}

func TestAShrinkRemovesAMemberThatHasNoInstance(t *testing.T) {
	t.Parallel()
	w := newWorld(t, setup{instances: 4, slots: 5, members: 5})
	w.live()
	w.do(pool.Request{Size: 3})
	w.expect(outcome{3, 5, 3, 4})
}

func TestAnUnhealthyMachineCanBeRolled(t *testing.T) {
	t.Parallel()
	w := newWorld(t, three())
	w.sim.SetMachineState(w.sim.Instances()[1].ID, "stopped")
	w.live()
	w.do(pool.Request{Instance: strings.ToUpper(w.sim.Instances()[1].ID), Replace: true})
	w.expect(outcome{3, 3, 3, 0})
}

func TestNewVolumesFollowTheSlotTag(t *testing.T) {
	t.Parallel()
	s := three()
	s.slotTag, s.volume = "slot", func(cluster string, slot int) (string, map[string]string) {
		return fmt.Sprintf("%c.%d", cluster[0], slot), map[string]string{"etcd": cluster, "slot": fmt.Sprint(slot)}
	}
	w := newWorld(t, s)
	w.sim.AddLabelled(s.volume("main", 7))
	w.live()
	w.do(pool.Request{Size: 5, CreateVolumes: true})
	w.expect(outcome{5, 5, 5, 0})
	var got []string
	for _, v := range w.sim.Volumes()[7:] {
		got = append(got, v.Labels()["etcd"]+" "+v.Labels()["slot"])
	}
	if want := []string{"events 7", "events 4", "main 4"}; !slices.Equal(got, want) {
		t.Errorf("made %v, want %v", got, want)
	}
}

func TestMembersOutsideThePoolCount(t *testing.T) {
	t.Parallel()
	w := newWorld(t, setup{instances: 2, slots: 3, members: 3})
	outsider := w.sim.AddInstance(exoscalesim.InstanceSpec{Name: "alone"})
	for _, e := range w.etcds {
		w.sim.AttachIfFree(outsider.ID, w.volumesOf(e)[2].ID)
	}
	w.publish()
	plan, err := w.manager().Plan(t.Context(), pool.Request{Size: 4, CreateVolumes: true})
	need.NoError(t, err)
	if len(plan.Steps) != 9 || plan.Steps[6].Action != "change the member count of cluster main from 3 to 5" {
		t.Errorf("the plan is %+v", plan.Steps)
	}
	l, err := w.manager().List(t.Context())
	if err != nil || len(l.Pools[0].Instances) != 2 || len(l.Standalone) != 1 || len(l.Standalone[0].Members) != 2 {
		t.Errorf("the listing is %+v, %v", l, err)
	}
}

func TestAFailedRemovalEvictsNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, five())
	files := w.etcds[1].files
	m := pool.New(w.cloud, w.clusters, func(string) {
		view, err := files.Read(t.Context())
		need.NoError(t, err)
		for _, c := range view.Commands {
			need.NoError(t, files.SetResult(t.Context(), c, model.CommandResult{State: model.CommandFailed, Message: "not now"}))
		}
	})
	m.Hurry(limit)
	need.Error(t, do(t.Context(), m, pool.Request{Size: 3}), "cluster events refused: not now")
	w.expect(outcome{5, 5, 5, 0})
	if l, err := w.manager().List(t.Context()); err != nil || len(l.Warnings) != 1 || !strings.Contains(l.Warnings[0], "pool scale 3` has not finished") {
		t.Errorf("warnings: %q, %v", l.Warnings, err)
	}
}

func TestARollStopsIfAMemberFailsWhileThePoolGrows(t *testing.T) {
	t.Parallel()
	w := newWorld(t, three())
	w.live()
	m := pool.New(w.cloud, w.clusters, func(line string) {
		if strings.HasPrefix(line, "[2/3] evict") {
			w.sicken(1, 3)
		}
	})
	m.Hurry(limit)
	need.Error(t, do(t.Context(), m, pool.Request{Instance: "cp-1", Replace: true}), "would cost cluster events its quorum")
	w.expect(outcome{4, 3, 3, 0})
}
