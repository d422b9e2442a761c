package exoscale

import (
	"context"
	"fmt"
	"slices"

	v3 "github.com/exoscale/egoscale/v3"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// listVolumes reads the whole zone: the API has no label filter and no paging.
func (c *client) listVolumes(ctx context.Context) ([]v3.BlockStorageVolume, error) {
	reply, err := kit.Call(ctx, c.caller, "list-block-storage-volumes", func(ctx context.Context) (*v3.ListBlockStorageVolumesResponse, error) {
		return c.storage.ListBlockStorageVolumes(ctx)
	})
	if err != nil {
		return nil, err
	}
	// An empty zone is "[]". Without the list, the reply proves no absence.
	if reply.BlockStorageVolumes == nil {
		return nil, fmt.Errorf("listing volumes: %w: it holds no list", kit.ErrBadReply)
	}
	for _, v := range reply.BlockStorageVolumes {
		if !uuidPattern.MatchString(string(v.ID)) { // IDs become paths and member names.
			return nil, fmt.Errorf("listing volumes: %w: %.40q is not a volume ID", kit.ErrBadReply, v.ID)
		}
	}
	return slices.DeleteFunc(reply.BlockStorageVolumes, func(v v3.BlockStorageVolume) bool {
		return v.State == v3.BlockStorageVolumeStateDeleted
	}), nil
}

func (c *client) volume(raw v3.BlockStorageVolume) volumes.Volume {
	id := string(raw.ID)
	v := volumes.Volume{
		ID: id, Name: raw.Name, Zone: c.zone,
		Member: model.Name(memberPrefix + id), MountName: "exo-" + id,
		Holder: string(value(raw.Instance).ID),
	}
	for key, text := range raw.Labels {
		v.Tags = append(v.Tags, key, key+"="+text)
	}
	slices.Sort(v.Tags)
	v.State = volumeState(raw.State, v.Holder != "")
	return v
}

// volumeState calls a volume free only if both of its fields say so.
func volumeState(state v3.BlockStorageVolumeState, held bool) volumes.State {
	switch {
	case state == v3.BlockStorageVolumeStateDetached && !held:
		return volumes.Free
	case state == v3.BlockStorageVolumeStateAttaching && held:
		return volumes.Attaching
	case state == v3.BlockStorageVolumeStateAttached && held, state == v3.BlockStorageVolumeStateSnapshotting && held:
		return volumes.Attached
	}
	return volumes.Busy
}
