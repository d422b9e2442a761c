package exoscale

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	v2 "github.com/exoscale/egoscale/v2"
	"github.com/exoscale/egoscale/v2/oapi"
	v3 "github.com/exoscale/egoscale/v3"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

const (
	poolManager     = "instance-pool"
	nodepoolManager = "sks-nodepool"
	// identifyLimit is short, because a laptop has no metadata service to answer.
	identifyLimit = 3 * time.Second
)

// pools is a volumes.Pools. Both kinds of pool go by the ID of the Instance Pool.
type pools struct{ *client }

// NewPools gives the pool commands their view of Exoscale. It asks the metadata
// for the zone only if the environment names neither zone nor endpoint.
func NewPools(ctx context.Context, o volumes.Settings) (volumes.Pools, error) {
	p, err := newProvider(o)
	if err != nil {
		return nil, err
	}
	zone := p.settings.zone
	if zone == "" && p.settings.endpoint == nil {
		ctx, cancel := context.WithTimeout(ctx, identifyLimit)
		defer cancel()
		self, err := p.Self(ctx)
		if err != nil {
			return nil, fmt.Errorf("set EXOSCALE_ZONE to the pool's zone, like ch-gva-2 (%w)", err)
		}
		zone = self.Zone
	}
	c, err := p.newClient(zone)
	if err != nil {
		return nil, err
	}
	return pools{c}, nil
}

func (c pools) Where() string {
	return fmt.Sprintf("the zone at %s (chosen by EXOSCALE_ZONE or EXOSCALE_API_ENDPOINT)", c.host)
}

func (c pools) Volumes(ctx context.Context) ([]volumes.PoolVolume, error) {
	all, err := c.listVolumes(ctx)
	list := make([]volumes.PoolVolume, len(all))
	for i, raw := range all {
		list[i] = volumes.PoolVolume{Volume: c.volume(raw), Labels: raw.Labels, GiB: int(raw.Size)}
	}
	return list, err
}

func (c pools) Instance(ctx context.Context, id string) (volumes.Instance, error) {
	if !uuidPattern.MatchString(id) {
		return volumes.Instance{}, volumes.ErrNoInstance
	}
	raw, err := c.getInstance(ctx, id)
	if isNotFound(err) || err == nil && value(raw.State) == "destroyed" {
		return volumes.Instance{}, volumes.ErrNoInstance
	} else if err != nil {
		return volumes.Instance{}, err
	}
	if raw.State == nil {
		return volumes.Instance{}, fmt.Errorf("reading instance %s: %w", id, lacks("the state"))
	}
	i := volumes.Instance{ID: id, Name: value(raw.Name), State: value(raw.State)}
	i.Running = i.State == "running" || i.State == "migrating"
	i.Leaving = isGoing(i.State)
	switch manager := value(raw.Manager); manager.Type {
	case poolManager:
		i.Pool = manager.ID
	case nodepoolManager:
		_, nodepool, err := c.findNodepool(ctx, manager.ID)
		if err != nil {
			return volumes.Instance{}, err
		}
		if i.Pool = value(value(nodepool.InstancePool).Id); i.Pool == "" {
			return volumes.Instance{}, fmt.Errorf("reading nodepool %.40q: %w", manager.ID, lacks("the Instance Pool"))
		}
	}
	return i, nil
}

// target is a pool, and the path by which it is changed.
type target struct {
	volumes.Pool
	cluster, nodepool string // Empty for a plain pool.
}

func (c pools) Pool(ctx context.Context, id string) (volumes.Pool, error) {
	t, err := c.target(ctx, id)
	return t.Pool, err
}

func (c pools) target(ctx context.Context, id string) (target, error) {
	raw, err := kit.Call(ctx, c.caller, "get-instance-pool", func(ctx context.Context) (*v2.InstancePool, error) {
		r, err := c.compute.GetInstancePoolWithResponse(ctx, id)
		if err != nil {
			return nil, err
		}
		return readPool(value(r.JSON200))
	})
	if err != nil {
		return target{}, err
	}
	t := target{Pool: volumes.Pool{
		ID: id, Name: value(raw.Name), Kind: poolManager, State: value(raw.State),
		Size: int(value(raw.Size)), Instances: value(raw.InstanceIDs),
	}}
	switch manager := value(raw.Manager); manager.Type {
	case "":
	case nodepoolManager:
		cluster, nodepool, err := c.findNodepool(ctx, manager.ID)
		if err != nil {
			return target{}, err
		}
		if cluster == "" || nodepool.Size == nil {
			return target{}, fmt.Errorf("reading nodepool %.40q: %w", manager.ID, lacks("the size or the cluster's ID"))
		}
		t.cluster, t.nodepool = cluster, manager.ID
		t.Kind, t.Name, t.Size = nodepoolManager, value(nodepool.Name), int(value(nodepool.Size))
		if state := string(value(nodepool.State)); state != "running" {
			t.State = state
		}
	default:
		t.State = fmt.Sprintf("managed by %.40q", manager.Type)
	}
	t.Ready = t.State == "running"
	return t, nil
}

// findNodepool searches, since nothing points from a nodepool to its cluster.
func (c pools) findNodepool(ctx context.Context, id string) (cluster string, nodepool *oapi.SksNodepool, err error) {
	clusters, err := kit.Call(ctx, c.caller, "list-sks-clusters", func(ctx context.Context) ([]oapi.SksCluster, error) {
		r, err := c.compute.ListSksClustersWithResponse(ctx)
		if err != nil {
			return nil, err
		}
		if value(r.JSON200).SksClusters == nil {
			return nil, lacks("the list")
		}
		return *r.JSON200.SksClusters, nil
	})
	if err != nil {
		return "", nil, err
	}
	for _, cluster := range clusters {
		for _, nodepool := range value(cluster.Nodepools) {
			if value(nodepool.Id) == id {
				return value(cluster.Id), &nodepool, nil
			}
			if value(nodepool.Id) == "" {
				err = fmt.Errorf("looking for nodepool %.40q: %w", id, lacks("the ID of a nodepool"))
			}
		}
	}
	if err != nil {
		return "", nil, err
	}
	return "", nil, fmt.Errorf("nodepool %.40q is in none of the SKS clusters that this API key can list: widen its IAM role", id)
}

func (c pools) Quota(ctx context.Context) (q volumes.Quota, err error) {
	quotas, err := kit.Call(ctx, c.caller, "list-quotas", func(ctx context.Context) ([]*v2.Quota, error) {
		return c.compute.ListQuotas(ctx, c.zone)
	})
	fields := map[string]**int{"instance": &q.Instances, "block-storage-volume": &q.Volumes, "block-storage": &q.GiB}
	for _, quota := range quotas {
		if field := fields[value(quota.Resource)]; field != nil && quota.Limit != nil && *quota.Limit >= 0 {
			*field = new(int(*quota.Limit - value(quota.Usage)))
		}
	}
	return q, err
}

func (c pools) CreateVolume(ctx context.Context, v volumes.PoolVolume) error {
	op, err := kit.Change(ctx, c.caller, "create-block-storage-volume", func(ctx context.Context) (*v3.Operation, error) {
		return c.storage.CreateBlockStorageVolume(ctx, v3.CreateBlockStorageVolumeRequest{Name: v.Name, Labels: v.Labels, Size: int64(v.GiB)})
	})
	if err != nil {
		return err
	}
	return c.await(ctx, "creating volume "+v.Name, op)
}

func (c pools) Grow(ctx context.Context, id string, size int) error {
	t, err := c.target(ctx, id)
	if err != nil || t.Size == size {
		return err
	}
	if t.Size > size { // The service would choose which instances to delete.
		return fmt.Errorf("%s %s has %d instances by now, more than the %d planned", t.Kind, t.Name, t.Size, size)
	}
	op, err := c.scale(ctx, t, size)
	if err != nil {
		return err
	}
	return c.await(ctx, "growing "+t.Name, op)
}

func (c pools) Evict(ctx context.Context, id string, instances []string) error {
	t, err := c.target(ctx, id)
	if err != nil {
		return err
	}
	op, err := c.evict(ctx, t, instances)
	if err != nil {
		return err
	}
	return c.await(ctx, "evicting from "+t.Name, op)
}

// MayGrow scales the pool to the size that it has: IAM has no way to just ask.
func (c pools) MayGrow(ctx context.Context, id string) error {
	return c.probe(ctx, id, func(t target) (*v3.Operation, error) { return c.scale(ctx, t, t.Size) })
}

// MayEvict evicts nobody.
func (c pools) MayEvict(ctx context.Context, id string) error {
	return c.probe(ctx, id, func(t target) (*v3.Operation, error) { return c.evict(ctx, t, []string{}) })
}

// probe heeds only a denial: the service may well refuse a change of nothing.
func (c pools) probe(ctx context.Context, id string, request func(target) (*v3.Operation, error)) error {
	t, err := c.target(ctx, id)
	if err != nil {
		return err
	}
	if !t.Ready || t.Size != len(t.Instances) {
		return fmt.Errorf("%s %s is busy (state %s): try again once it has settled", t.Kind, t.Name, cmp.Or(t.State, "unknown"))
	}
	op, err := request(t)
	if hasStatus(err, http.StatusForbidden) || hasStatus(err, http.StatusUnauthorized) {
		return err
	}
	if err == nil {
		_ = c.await(ctx, "checking a permission", op)
	}
	return ctx.Err()
}

// These are v2's generated calls. Its wrappers poll the operation themselves,
// give up at the first failed poll, and drop the reason for a failure.

func (c pools) scale(ctx context.Context, t target, size int) (*v3.Operation, error) {
	if t.nodepool != "" {
		return kit.Change(ctx, c.caller, "scale-sks-nodepool", func(ctx context.Context) (*v3.Operation, error) {
			r, err := c.compute.ScaleSksNodepoolWithResponse(ctx, t.cluster, t.nodepool, oapi.ScaleSksNodepoolJSONRequestBody{Size: int64(size)})
			return operation(value(r).JSON200), err
		})
	}
	return kit.Change(ctx, c.caller, "scale-instance-pool", func(ctx context.Context) (*v3.Operation, error) {
		r, err := c.compute.ScaleInstancePoolWithResponse(ctx, t.ID, oapi.ScaleInstancePoolJSONRequestBody{Size: int64(size)})
		return operation(value(r).JSON200), err
	})
}

func (c pools) evict(ctx context.Context, t target, instances []string) (*v3.Operation, error) {
	if t.nodepool != "" {
		return kit.Change(ctx, c.caller, "evict-sks-nodepool-members", func(ctx context.Context) (*v3.Operation, error) {
			r, err := c.compute.EvictSksNodepoolMembersWithResponse(ctx, t.cluster, t.nodepool, oapi.EvictSksNodepoolMembersJSONRequestBody{Instances: &instances})
			return operation(value(r).JSON200), err
		})
	}
	return kit.Change(ctx, c.caller, "evict-instance-pool-members", func(ctx context.Context) (*v3.Operation, error) {
		r, err := c.compute.EvictInstancePoolMembersWithResponse(ctx, t.ID, oapi.EvictInstancePoolMembersJSONRequestBody{Instances: &instances})
		return operation(value(r).JSON200), err
	})
}

func operation(from *oapi.Operation) *v3.Operation {
	op := value(from)
	return &v3.Operation{
		ID: v3.UUID(value(op.Id)), State: v3.OperationState(value(op.State)),
		Reason: v3.OperationReason(value(op.Reason)), Message: value(op.Message),
	}
}
