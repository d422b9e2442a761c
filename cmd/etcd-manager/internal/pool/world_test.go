package pool_test

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"etcd-manager/cmd/etcd-manager/internal/pool"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store/stores"
	"etcd-manager/internal/wait"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/exoscalesim"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
	"etcd-manager/volumes/exoscale"
)

const limit = time.Minute

// world is the simulator, the real Exoscale client and real stores. It plays
// the daemons itself: they claim slots, and a coordinator follows spec and commands.
type world struct {
	t        *testing.T
	sim      *exoscalesim.Sim
	url, dir string
	cloud    volumes.Pools
	clusters []pool.Cluster

	mu      sync.Mutex
	etcds   []*etcd
	sick    map[model.Name]bool
	dead    map[string]bool // Instances.
	removed int
}

type etcd struct {
	name   string
	files  *controlfile.Files
	voters []model.Name // The first leads.
	status model.Status
}

type setup struct {
	instances, slots, members int
	nodepool, standalone      bool
	variants                  exoscalesim.Variants
	faults                    fakecloud.Faults
	// volume names and labels the volume of a cluster in a slot, from 1.
	volume  func(cluster string, slot int) (string, map[string]string)
	slotTag string
}

func three() setup { return setup{instances: 3, slots: 3, members: 3} }
func five() setup  { return setup{instances: 5, slots: 5, members: 5} }

func newWorld(t *testing.T, s setup) *world {
	w := &world{t: t, dir: t.TempDir(), sick: map[model.Name]bool{}, dead: map[string]bool{}}
	w.sim = exoscalesim.New(t, exoscalesim.Options{OperationDelay: 40 * time.Millisecond, Faults: s.faults, Variants: s.variants, Hooks: exoscalesim.Hooks{OnDeleteInstance: w.powerOff}})
	w.url = w.sim.Serve()
	w.connect()
	if s.volume == nil {
		s.volume = func(cluster string, slot int) (string, map[string]string) {
			return fmt.Sprintf("etcd-%d-%s", slot, cluster), map[string]string{"etcd": cluster, "owner": "ops"}
		}
	}
	if s.standalone {
		for n := range s.instances {
			w.sim.AddInstance(exoscalesim.InstanceSpec{Name: fmt.Sprint("cp-", n+1)})
		}
	} else {
		w.sim.AddPool(exoscalesim.PoolSpec{InstanceSpec: exoscalesim.InstanceSpec{Name: "cp"}, Size: s.instances, Nodepool: s.nodepool})
	}
	for _, name := range []string{"main", "events"} {
		st, err := stores.Open(filepath.Join(w.dir, name), nil)
		need.NoError(t, err)
		e := &etcd{name: name, files: controlfile.New(st)}
		need.NoError(t, e.files.SetSpec(t.Context(), model.Spec{MemberCount: s.members, EtcdVersion: model.Version{Major: 3, Minor: 6, Patch: 18}}))
		for slot := range s.slots {
			v := w.sim.AddLabelled(s.volume(name, slot+1))
			if slot < s.instances {
				w.sim.AttachIfFree(w.sim.Instances()[slot].ID, v.ID)
			}
			if slot < s.members {
				e.voters = append(e.voters, memberOf(v))
			}
		}
		w.etcds = append(w.etcds, e)
		w.clusters = append(w.clusters, pool.Cluster{Name: name, Tags: []string{"etcd=" + name}, SlotTag: s.slotTag, Store: st})
	}
	w.publish()
	return w
}

func (w *world) connect(overrides ...string) {
	var err error
	w.cloud, err = exoscale.NewPools(w.t.Context(), volumes.Settings{Env: append(w.sim.Env(w.url), overrides...), MetadataURL: fakecloud.MetadataURL(w.url, "laptop"), DeviceDir: w.dir})
	need.NoError(w.t, err)
}

func memberOf(v fakecloud.Volume) model.Name { return model.Name("vol-" + v.ID) }

// slotOf is the test's own rule: the label, or else the digits in the name.
func slotOf(v fakecloud.Volume) string {
	if slot, ok := v.Labels()["slot"]; ok {
		return slot
	}
	return strings.Map(func(r rune) rune {
		if r < '0' || r > '9' {
			return -1
		}
		return r
	}, v.Name)
}

func (w *world) volumesOf(e *etcd) []fakecloud.Volume {
	return slices.DeleteFunc(w.sim.Volumes(), func(v fakecloud.Volume) bool { return v.Labels()["etcd"] != e.name })
}

func (w *world) up(v fakecloud.Volume) bool {
	return v.State == "attached" && !w.dead[v.Holder] && !w.sick[memberOf(v)]
}

// powerOff holds every deletion to the rule that no step costs quorum.
func (w *world) powerOff(i exoscalesim.Instance) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dead[i.ID] = true
	for _, e := range w.etcds {
		healthy := slices.DeleteFunc(w.volumesOf(e), func(v fakecloud.Volume) bool { return !w.up(v) || !slices.Contains(e.voters, memberOf(v)) })
		if len(healthy) < model.Quorum(len(e.voters)) {
			w.t.Errorf("deleting %s cost %s its quorum", i.Name, e.name)
		}
	}
}

// live runs the daemons until the test ends.
func (w *world) live() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for wait.For(ctx, 20*time.Millisecond) == nil {
			w.claim()
			w.publish() // Before the changes, so that the status lags them.
			for _, e := range w.etcds {
				if err := w.coordinate(context.Background(), e); err != nil {
					w.t.Error(err)
				}
			}
		}
	})
	w.t.Cleanup(func() { cancel(); running.Wait() })
}

// claim gives each bare instance a free slot: a voter's first, else any.
func (w *world) claim() {
	for _, i := range w.sim.Instances() {
		main, events := w.volumesOf(w.etcds[0]), w.volumesOf(w.etcds[1])
		if i.State != "running" {
			continue
		}
		if n := slices.IndexFunc(main, func(v fakecloud.Volume) bool { return v.Holder == i.ID }); n >= 0 {
			if m := slices.IndexFunc(events, func(v fakecloud.Volume) bool { return slotOf(v) == slotOf(main[n]) }); m >= 0 && events[m].State == fakecloud.Free {
				w.sim.AttachIfFree(i.ID, events[m].ID)
			}
			continue
		}
		free := slices.DeleteFunc(main, func(v fakecloud.Volume) bool { return v.State != fakecloud.Free })
		if len(free) > 0 {
			w.mu.Lock()
			n := slices.IndexFunc(free, func(v fakecloud.Volume) bool { return slices.Contains(w.etcds[0].voters, memberOf(v)) })
			w.mu.Unlock()
			w.sim.AttachIfFree(i.ID, free[max(n, 0)].ID)
		}
	}
}

// coordinate changes one member at a time.
func (w *world) coordinate(ctx context.Context, e *etcd) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	view, err := e.files.Read(ctx)
	if err != nil {
		return err
	}
	if len(view.Commands) > 0 {
		c := view.Commands[0]
		for _, name := range c.Members {
			if n := slices.Index(e.voters, name); n >= 0 {
				e.voters, w.removed = slices.Delete(e.voters, n, n+1), w.removed+1
				return nil
			}
		}
		view.Spec.MemberCount = c.MemberCount
		if err := e.files.SetSpec(ctx, view.Spec); err != nil {
			return err
		}
		return e.files.SetResult(ctx, c, model.CommandResult{State: model.CommandSucceeded})
	}
	if len(e.voters) > view.Spec.MemberCount {
		return fmt.Errorf("the coordinator of %s was left to choose whom to remove", e.name)
	}
	for _, v := range w.volumesOf(e) {
		if len(e.voters) < view.Spec.MemberCount && w.up(v) && !slices.Contains(e.voters, memberOf(v)) {
			e.voters = append(e.voters, memberOf(v))
			break
		}
	}
	return nil
}

func (w *world) publish() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, e := range w.etcds {
		status := model.Status{Cluster: e.name, Time: e.status.Time, Verdict: model.Healthy, Generation: "first"}
		for _, v := range w.volumesOf(e) {
			m := model.MemberStatus{Name: memberOf(v), Role: model.RoleSpare, Healthy: w.up(v), Location: model.Location{MachineID: v.Holder, Volume: v.ID}}
			switch n := slices.Index(e.voters, m.Name); {
			case n == 0:
				m.Role = model.RoleLeader
			case n > 0:
				m.Role = model.RoleVoter
			case v.Holder == "":
				continue
			}
			status.Members = append(status.Members, m)
		}
		if !reflect.DeepEqual(status, e.status) || time.Since(status.Time) > 30*time.Second {
			status.Time = time.Now()
			e.status = status
			if err := e.files.SetStatus(context.Background(), status); err != nil {
				w.t.Error(err)
			}
		}
	}
}

// sicken makes the member in a slot unhealthy; cluster 0 is main.
func (w *world) sicken(cluster, slot int) {
	w.mu.Lock()
	w.sick[memberOf(w.volumesOf(w.etcds[cluster])[slot-1])] = true
	w.mu.Unlock()
	w.publish()
}

func (w *world) manager() *pool.Manager {
	m := pool.New(w.cloud, w.clusters, func(line string) { w.t.Log(line) })
	m.Hurry(limit)
	return m
}

func do(ctx context.Context, m *pool.Manager, r pool.Request) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	plan, err := m.Plan(ctx, r)
	if err != nil {
		return err
	}
	return m.Run(ctx, plan)
}

func (w *world) do(r pool.Request) {
	w.t.Helper()
	need.NoError(w.t, do(w.t.Context(), w.manager(), r))
}

// outcome counts what there is; members is per cluster, and removed over both.
type outcome struct{ instances, slots, members, removed int }

// expect holds the moment that a command returns: nothing is waited for.
func (w *world) expect(want outcome) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.sim.Pools()[0]; p.Size != want.instances || p.State != "running" {
		w.t.Errorf("the pool is %s at size %d, want %d", p.State, p.Size, want.instances)
	}
	slots := map[string]string{}
	for _, e := range w.etcds {
		got := outcome{instances: len(w.sim.Instances()), slots: len(w.volumesOf(e)), removed: w.removed}
		for _, v := range w.volumesOf(e) {
			if v.State != "attached" {
				continue
			}
			if other, ok := slots[v.Holder]; ok && other != slotOf(v) {
				w.t.Errorf("%s is beside a volume of slot %s", v.Name, other)
			}
			if slots[v.Holder] = slotOf(v); slices.Contains(e.voters, memberOf(v)) && !w.dead[v.Holder] {
				got.members++
			}
		}
		spec, err := e.files.Spec(w.t.Context())
		if got != want || len(e.voters) != want.members || spec.MemberCount != want.members || spec.EtcdVersion.Minor != 6 {
			w.t.Errorf("%s: got %+v with %d voters and spec %+v (%v), want %+v", e.name, got, len(e.voters), spec, err, want)
		}
	}
}

func (w *world) instanceNames() (names []string) {
	for _, i := range w.sim.Instances() {
		names = append(names, i.Name)
	}
	return names
}

// everything is all that a command could change, in the cloud and in the stores.
func (w *world) everything() string {
	files := map[string]string{}
	need.NoError(w.t, filepath.WalkDir(w.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var data []byte
			data, err = os.ReadFile(path)
			files[path] = string(data)
		}
		return err
	}))
	return fmt.Sprintf("%+v\n%+v\n%+v\n%v\n%v", w.sim.Pools(), w.sim.Instances(), w.sim.Volumes(), slices.Sorted(maps.Keys(files)), files)
}
