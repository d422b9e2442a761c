package exoscale

import (
	"context"

	"github.com/exoscale/egoscale/v2/oapi"
	v3 "github.com/exoscale/egoscale/v3"

	"etcd-manager/volumes/internal/kit"
)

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
