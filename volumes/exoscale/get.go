package exoscale

import (
	"context"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
)

// Get is Read by a member's name.
func (p *provider) Get(ctx context.Context, member model.Name) (volumes.Volume, error) {
	return p.Read(ctx, p.VolumeID(member))
}
