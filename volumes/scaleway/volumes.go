package scaleway

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	block "github.com/scaleway/scaleway-sdk-go/api/block/v1"
	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"
	"github.com/scaleway/scaleway-sdk-go/validation"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// These names are those of kOps' etcd-manager, so that its volumes carry on.
const (
	memberPrefix = "vol-"
	mountPrefix  = "scw-"
)

// serialPart is how much of the ID is left of the serial "volume-<ID>" where that is cut to 20 bytes.
const serialPart = 13

// regionZones lists the zones of this server's region, its own first.
func (id *identity) regionZones() []scw.Zone {
	own := scw.Zone(id.machine.Zone)
	return append([]scw.Zone{own}, slices.DeleteFunc(slices.Clone(id.region.GetZones()), func(z scw.Zone) bool { return z == own })...)
}

// List returns the project's volumes, in every zone of the region, that carry
// every tag. One zone's failure does not hide the others.
func (p *provider) List(ctx context.Context, tags []string) ([]volumes.Volume, error) {
	self, err := p.identify(ctx)
	if err != nil {
		return nil, err
	}
	zones := self.regionZones()
	found, errs := make([][]volumes.Volume, len(zones)), make([]error, len(zones))
	var wg sync.WaitGroup
	for i, zone := range zones {
		wg.Go(func() { found[i], errs[i] = p.ListZone(ctx, zone.String(), tags) })
	}
	wg.Wait()
	return slices.Concat(found...), errors.Join(errs...)
}

// ListZone is List for one zone.
func (p *provider) ListZone(ctx context.Context, zone string, tags []string) ([]volumes.Volume, error) {
	self, err := p.identify(ctx)
	if err != nil {
		return nil, err
	}
	if len(tags) == 0 || slices.Contains(tags, "") {
		return nil, errors.New("the scaleway provider needs at least one --volume-tag, and none may be empty")
	}
	page := func(tag string, number int32, size uint32) ([]*block.Volume, uint64, error) {
		reply, err := call(ctx, p, "list_volumes", p.block.ListVolumes, &block.ListVolumesRequest{
			Zone: scw.Zone(zone), ProjectID: &self.project, Tags: []string{tag},
			OrderBy: block.ListVolumesRequestOrderByCreatedAtAsc, Page: &number, PageSize: &size,
		}, func(r *block.ListVolumesResponse) bool { return r.Volumes != nil })
		if err != nil {
			return nil, 0, fmt.Errorf("zone %s: %w", zone, err)
		}
		return reply.Volumes, reply.TotalCount, nil
	}
	listed, err := p.listByRarestTag(tags, page)
	var all []volumes.Volume
	for _, raw := range listed {
		if raw == nil || raw.Status == block.VolumeStatusDeleted {
			continue
		}
		if v := p.convert(raw, scw.Zone(zone)); v.Carries(tags) {
			all = append(all, v)
		}
	}
	return all, err
}

// listByRarestTag sends one tag: the API's filter is an OR, so each further one would
// only lengthen the listing. It guesses that the cluster's name is the rarest, and
// counts each tag's volumes only once that guess has taken several pages.
func (p *provider) listByRarestTag(tags []string, page func(tag string, number int32, size uint32) ([]*block.Volume, uint64, error)) ([]*block.Volume, error) {
	key := strings.Join(tags, "\x00")
	p.mu.Lock()
	tag, counted := p.rarest[key]
	p.mu.Unlock()
	if !counted {
		tag = tags[max(0, slices.IndexFunc(tags, func(t string) bool { return strings.Contains(t, "cluster") }))]
	}
	listed, err := allPages(func(number int32) ([]*block.Volume, uint64, error) { return page(tag, number, pageSize) })
	if err != nil || counted || len(listed) <= pageSize {
		return listed, err
	}
	totals := make([]uint64, len(tags))
	for i, tag := range tags {
		if _, totals[i], err = page(tag, 1, 1); err != nil {
			return listed, nil //nolint:nilerr // The listing is whole, and the next one counts again.
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rarest[key] = tags[slices.Index(totals, slices.Min(totals))]
	return listed, nil
}

func (p *provider) convert(v *block.Volume, zone scw.Zone) volumes.Volume {
	p.mu.Lock()
	p.zones[v.ID] = zone
	p.mu.Unlock()
	state, holder := stateOf(v)
	var source string
	if v.ParentSnapshotID != nil {
		source = *v.ParentSnapshotID
	}
	return volumes.Volume{
		ID: v.ID, Name: v.Name, Zone: zone.String(), Tags: v.Tags, Source: source,
		Member: model.Name(memberPrefix + v.ID), MountName: mountPrefix + v.ID, State: state, Holder: holder,
	}
}

// stateOf goes by the reference to a server. The status only tells whether a
// volume with no reference is free yet.
func stateOf(v *block.Volume) (state volumes.State, holder string) {
	state = volumes.Busy
	if v.Status == block.VolumeStatusAvailable {
		state = volumes.Free
	}
	for _, ref := range v.References {
		switch {
		case ref == nil || ref.Status == block.ReferenceStatusDetached:
		case ref.ProductResourceType != "instance_server":
			if ref.Type == block.ReferenceTypeExclusive {
				state = volumes.Busy
			}
		case ref.Status == block.ReferenceStatusAttached:
			return volumes.Attached, ref.ProductResourceID
		case ref.Status == block.ReferenceStatusAttaching || ref.Status == block.ReferenceStatusCreating:
			return volumes.Attaching, ref.ProductResourceID
		default:
			state, holder = volumes.Busy, ref.ProductResourceID
		}
	}
	return state, holder
}

// VolumeID undoes the naming of a member after its volume.
func (p *provider) VolumeID(member model.Name) string {
	if id, ok := strings.CutPrefix(string(member), memberPrefix); ok {
		return id
	}
	return ""
}

// Read finds a volume deleted only if every zone that could have it says so.
func (p *provider) Read(ctx context.Context, id string) (volumes.Volume, error) {
	if !validation.IsUUID(id) {
		return volumes.Volume{}, fmt.Errorf("%.40q is not the ID of a Scaleway volume", id)
	}
	self, err := p.identify(ctx)
	if err != nil {
		return volumes.Volume{}, err
	}
	zones := self.regionZones()
	p.mu.Lock()
	if zone, ok := p.zones[id]; ok {
		zones = []scw.Zone{zone}
	}
	p.mu.Unlock()
	var unknown error
	for _, zone := range zones {
		v, err := call(ctx, p, "get_volume", p.block.GetVolume, &block.GetVolumeRequest{Zone: zone, VolumeID: id}, func(v *block.Volume) bool { return v.ID == id })
		if err == nil && v.Status != block.VolumeStatusDeleted {
			return p.convert(v, zone), nil
		}
		if err != nil && !notFound(err, "volume") {
			unknown = errors.Join(unknown, fmt.Errorf("zone %s: %w", zone, err))
		}
	}
	if unknown != nil {
		return volumes.Volume{}, unknown
	}
	// The key of another project may find nothing either.
	own := &instance.GetServerRequest{Zone: scw.Zone(self.machine.Zone), ServerID: self.machine.ID}
	if _, err := call(ctx, p, "get_server", p.instance.GetServer, own, func(r *instance.GetServerResponse) bool { return r.Server != nil }); err != nil {
		return volumes.Volume{}, fmt.Errorf("volume %s is not found, nor can this server be read: %w", id, err)
	}
	return volumes.Volume{}, fmt.Errorf("volume %s: %w", id, volumes.ErrDeleted)
}

// Attach asks for the volume to be attached to this server. It never sends the
// server's whole volume map, which could unplug another cluster's disk.
func (p *provider) Attach(ctx context.Context, v volumes.Volume) error {
	self, err := p.identify(ctx)
	if err != nil {
		return err
	}
	_, err = kit.Call(ctx, p.caller, "attach_volume", func(ctx context.Context) (*instance.AttachServerVolumeResponse, error) {
		return p.instance.AttachServerVolume(&instance.AttachServerVolumeRequest{
			Zone: scw.Zone(self.machine.Zone), ServerID: self.machine.ID,
			VolumeID: v.ID, VolumeType: instance.AttachServerVolumeRequestVolumeTypeSbsVolume,
		}, scw.WithContext(ctx))
	})
	return err
}

// Device finds the volume's link. One that was migrated from the Instance API
// may have either name.
func (p *provider) Device(v volumes.Volume) (volumes.Device, error) {
	link := func(kind string) string {
		return filepath.Join(p.opts.DeviceDir, "by-id", "scsi-0SCW_"+kind+"_volume-"+v.ID)
	}
	for _, path := range []string{link("sbs"), link("b_ssd")} {
		if _, err := os.Stat(path); err == nil {
			return volumes.Device{Path: path, Serial: v.ID[:min(len(v.ID), serialPart)]}, nil
		}
	}
	return volumes.Device{}, fmt.Errorf("%w at %s", volumes.ErrNoDevice, link("sbs"))
}
