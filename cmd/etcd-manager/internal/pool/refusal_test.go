package pool_test

import (
	"testing"
	"time"

	"etcd-manager/cmd/etcd-manager/internal/pool"
	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/exoscalesim"
	"etcd-manager/test/need"
)

func TestBadInputChangesNothing(t *testing.T) {
	var (
		grow, shrink = pool.Request{Size: 5, CreateVolumes: true}, pool.Request{Size: 3}
		evict, roll  = pool.Request{Instance: "cp-1"}, pool.Request{Instance: "cp-1", Replace: true}
		nodepool     = setup{instances: 5, slots: 5, members: 5, nodepool: true}
		standalone   = setup{instances: 3, slots: 3, members: 3, standalone: true}
	)
	sicken := func(cluster int, slots ...int) func(*world) {
		return func(w *world) {
			for _, slot := range slots {
				w.sicken(cluster, slot)
			}
		}
	}
	fault := func(operation string, f fakecloud.Fault) func(*world) {
		return func(w *world) { w.sim.Inject(operation, f) }
	}
	deny := func(operation string) func(*world) { return fault(operation, fakecloud.Fault{Status: 403}) }
	quota := func(resource string, limit int) func(*world) {
		return func(w *world) { w.sim.SetQuota(resource, limit) }
	}
	busy := func(w *world) { w.sim.SetPoolState(w.sim.Pools()[0].ID, "scaling-up") }
	dated := func(d time.Duration) func(*world) {
		return func(w *world) {
			status := w.etcds[0].status
			status.Time = time.Now().Add(d)
			need.NoError(w.t, w.etcds[0].files.SetStatus(w.t.Context(), status))
		}
	}
	queue := func(kind model.CommandKind) func(*world) {
		return func(w *world) {
			_, err := w.etcds[0].files.Queue(w.t.Context(), model.Command{Kind: kind, Members: w.etcds[0].voters[2:3], MemberCount: 4})
			need.NoError(w.t, err)
		}
	}
	longJournal := func(w *world) {
		for _, c := range w.clusters {
			need.NoError(w.t, c.Store.Create(w.t.Context(), "control/etcd-manager/pool.json", make([]byte, 64<<10+1)))
		}
	}
	tests := map[string]func(*testing.T){}
	for name, c := range map[string]struct {
		setup   setup
		spoil   func(*world)
		request pool.Request
		want    string
	}{
		"JournalPastItsLimit":       {three(), longJournal, grow, "pool.json: it is larger than the limit of 65536 bytes"},
		"EvictCostsMainItsQuorum":   {three(), sicken(0, 2), evict, "would cost cluster main its quorum"},
		"EvictCostsEventsItsQuorum": {three(), sicken(1, 3), evict, "would cost cluster events its quorum"},
		"RollCostsQuorum":           {three(), sicken(1, 2), roll, "would cost cluster events its quorum"},
		"RollOfOneOfTwo":            {setup{instances: 2, slots: 2, members: 2}, nil, roll, "needs 2 healthy voters and would have 1"},
		"ScaleCostsQuorum":          {three(), func(w *world) { w.sicken(0, 1); w.sicken(1, 2) }, pool.Request{Size: 2}, "its quorum: 1 of the 2 voters"},
		"StatusOutlivesAnInstance":  {three(), func(w *world) { w.sim.SetMachineState(w.sim.Instances()[2].ID, "stopped") }, roll, "its instance is stopped"},
		"StatusOutlivesAVolume":     {three(), func(w *world) { w.sim.DeleteVolume(w.sim.Volumes()[2].ID) }, roll, "its volume is deleted"},
		"NoQuorumNow":               {five(), sicken(0, 1, 2, 3), shrink, "cluster main has no quorum"},
		"LastInstance":              {setup{instances: 1, slots: 1, members: 1}, nil, evict, "last instance"},
		"MemberWithoutInstance":     {setup{instances: 4, slots: 5, members: 5}, nil, roll, "would compete"},
		"OnlyOneClusterIsGiven":     {five(), func(w *world) { w.clusters = w.clusters[:1] }, shrink, "lists every cluster"},
		"OnlyOneClusterToRoll":      {three(), func(w *world) { w.clusters = w.clusters[1:] }, roll, "etcd-1-main, which seems to be another"},

		"EvictInNoPool":   {standalone, nil, evict, "is in no pool"},
		"ScaleInNoPool":   {standalone, nil, grow, "are in no pool"},
		"UnknownInstance": {three(), nil, pool.Request{Instance: "cp-9"}, `no instance "cp-9"`},
		"SizeZero":        {three(), nil, pool.Request{}, "out of range"},
		"SizeTen":         {three(), nil, pool.Request{Size: 10}, "out of range"},
		"BusyPool":        {three(), busy, grow, "instance-pool cp is busy (state scaling-up"},
		"BusyNodepool":    {nodepool, busy, evict, "sks-nodepool cp is busy (state scaling,"},

		"WrongZone": {three(), func(w *world) {
			w.connect("EXOSCALE_API_ENDPOINT=" + exoscalesim.New(w.t, exoscalesim.Options{Zone: "de-fra-1"}).Serve())
		}, grow, "EXOSCALE_ZONE"},
		"BadSecret":           {three(), func(w *world) { w.connect("EXOSCALE_API_SECRET=wrong") }, grow, "check EXOSCALE_API_KEY"},
		"BadKey":              {three(), func(w *world) { w.connect("EXOSCALE_API_KEY=EXOother") }, roll, "check EXOSCALE_API_KEY"},
		"MayNotScale":         {three(), deny("scale-instance-pool"), grow, "allow the operation scale-instance-pool"},
		"MayNotCreate":        {three(), deny("create-block-storage-volume"), grow, "allow the operation create-block-storage-volume"},
		"MayNotEvict":         {five(), deny("evict-instance-pool-members"), shrink, "allow the operation evict-instance-pool-members"},
		"MayNotEvictToRoll":   {nodepool, deny("evict-sks-nodepool-members"), roll, "allow the operation evict-sks-nodepool-members"},
		"MayNotListSKS":       {nodepool, deny("list-sks-clusters"), shrink, "allow the operation list-sks-clusters"},
		"PoolWithoutSize":     {three(), fault("get-instance-pool", fakecloud.Fault{Body: "{}"}), grow, "it lacks the pool's size"},
		"NodepoolWithoutID":   {nodepool, fault("list-sks-clusters", fakecloud.Fault{Body: `{"sks-clusters":[{"nodepools":[{}]}]}`}), shrink, "it lacks the ID of a nodepool"},
		"InstanceQuota":       {three(), quota(exoscalesim.QuotaInstances, 4), grow, "needs 2 more instances, and the quota has room for 1"},
		"InstanceQuotaToRoll": {three(), quota(exoscalesim.QuotaInstances, 3), roll, "needs 1 more instance, and"},
		"VolumeQuota":         {three(), quota(exoscalesim.QuotaVolumes, 9), grow, "needs 4 more volumes"},
		"StorageQuota":        {three(), quota(exoscalesim.QuotaGiB, 99), grow, "needs 40 more GiB"},
		"MissingVolumes":      {three(), nil, pool.Request{Size: 4}, "(etcd-4-events, etcd-4-main): add --create-volumes"},
		"TwinVolumes":         {three(), func(w *world) { w.sim.AddLabelled("etcd.1.main", map[string]string{"etcd": "main"}) }, grow, "in the same slot"},

		"StaleStatus":  {five(), dated(-5 * time.Minute), shrink, "its managers are down"},
		"FutureStatus": {five(), dated(time.Hour), shrink, "clock"},
		"NoStatus": {five(), func(w *world) {
			need.NoError(w.t, w.clusters[0].Store.Delete(w.t.Context(), "control/etcd-manager/status.json"))
		}, shrink, "has no status"},
		"SwappedStores": {five(), func(w *world) {
			w.clusters[0].Store, w.clusters[1].Store = w.clusters[1].Store, w.clusters[0].Store
		}, shrink, "names none of its volumes"},
		"Paused":          {five(), func(w *world) { need.NoError(w.t, w.etcds[1].files.SetPaused(w.t.Context(), true)) }, shrink, "is paused"},
		"RecoveryQueued":  {five(), queue(model.CommandRecover), shrink, "recover command in its queue"},
		"OtherRemoval":    {five(), queue(model.CommandRemoveMembers), evict, "delete-command"},
		"RemovalThenRoll": {five(), queue(model.CommandRemoveMembers), roll, "delete-command"},
		"ShrinkingAlready": {five(), func(w *world) {
			need.NoError(w.t, w.etcds[0].files.SetSpec(w.t.Context(), model.Spec{MemberCount: 3}))
		}, shrink, "is shrinking to its spec"},
	} {
		tests[name] = func(t *testing.T) {
			w := newWorld(t, c.setup)
			if c.spoil != nil {
				c.spoil(w)
			}
			before, m := w.everything(), w.manager()
			m.Hurry(0)
			err := do(t.Context(), m, c.request)
			t.Log(err)
			need.Error(t, err, c.want)
			if after := w.everything(); after != before {
				t.Errorf("before:\n%s\nafter:\n%s", before, after)
			}
		}
	}
	together(t, tests)
}

func TestAPlanThatWentStaleChangesNothing(t *testing.T) {
	t.Parallel()
	w := newWorld(t, three())
	plan, err := w.manager().Plan(t.Context(), pool.Request{Instance: "cp-1"})
	need.NoError(t, err)
	w.sicken(0, 2) // In the cluster whose turn is second.
	before := w.everything()
	need.Error(t, w.manager().Run(t.Context(), plan), "would cost cluster main its quorum")
	if w.everything() != before {
		t.Error("something changed")
	}
}

func TestAnInstanceOfAnotherPoolIsLeftAlone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, three())
	w.sim.AddPool(exoscalesim.PoolSpec{InstanceSpec: exoscalesim.InstanceSpec{Name: "workers"}, Size: 2})
	before := w.everything()
	need.Error(t, do(t.Context(), w.manager(), pool.Request{Instance: w.sim.Instances()[3].ID}), "workers, which hosts none of these clusters")
	if w.everything() != before {
		t.Error("something changed")
	}
}
