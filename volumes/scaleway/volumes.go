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
	"etcd-manager/volumes/internal/match"
)

// These names are those of kOps' etcd-manager, so that its volumes carry on.
const (
	memberPrefix = "vol-"
	mountPrefix  = "scw-"
)

// serialPart is how much of the ID is left of the serial "volume-<ID>" where that is cut to 20 bytes.
const serialPart = 13

var errEmptyReply = errors.New("the API gave an empty reply")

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
		reply, err := call(ctx, p, "list_volumes", func(ctx context.Context) (*block.ListVolumesResponse, error) {
			reply, err := p.block.ListVolumes(&block.ListVolumesRequest{
				Zone: scw.Zone(zone), ProjectID: &self.project, Tags: []string{tag},
				OrderBy: block.ListVolumesRequestOrderByCreatedAtAsc, Page: &number, PageSize: &size,
			}, scw.WithContext(ctx))
			if err == nil && reply.Volumes == nil {
				err = errEmptyReply
			}
			return reply, err
		})
		if err != nil {
			return nil, 0, fmt.Errorf("zone %s: %w", zone, err)
		}
		return reply.Volumes, reply.TotalCount, nil
	}
	tag, tuned := p.filterTag(tags)
	listed, err := allPages(func(number int32) ([]*block.Volume, uint64, error) { return page(tag, number, pageSize) })
	if err == nil && !tuned && len(listed) > pageSize {
		p.tuneFilter(tags, func(tag string) (uint64, error) {
			_, total, err := page(tag, 1, 1)
			return total, err
		})
	}
	var all []volumes.Volume
	for _, v := range listed {
		if v != nil && v.Status != block.VolumeStatusDeleted && match.Tags(v.Tags, tags) {
			all = append(all, p.convert(v, scw.Zone(zone)))
		}
	}
	return all, err
}

// filterTag is the one tag to send. The API's filter is an OR, so each further
// tag would only lengthen the listing.
func (p *provider) filterTag(tags []string) (tag string, tuned bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if tag, ok := p.filters[strings.Join(tags, "\x00")]; ok {
		return tag, true
	}
	return tags[max(0, slices.IndexFunc(tags, func(t string) bool { return strings.Contains(t, "cluster") }))], false
}

// tuneFilter finds the rarest tag, after a listing that took several pages.
func (p *provider) tuneFilter(tags []string, count func(tag string) (uint64, error)) {
	best, fewest := "", uint64(0)
	for _, tag := range tags {
		n, err := count(tag)
		if err != nil {
			return
		}
		if best == "" || n < fewest {
			best, fewest = tag, n
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.filters[strings.Join(tags, "\x00")] = best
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
		v, err := call(ctx, p, "get_volume", func(ctx context.Context) (*block.Volume, error) {
			v, err := p.block.GetVolume(&block.GetVolumeRequest{Zone: zone, VolumeID: id}, scw.WithContext(ctx))
			if err == nil && v.ID != id {
				err = errEmptyReply
			}
			return v, err
		})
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
	return volumes.Volume{}, fmt.Errorf("volume %s: %w", id, volumes.ErrDeleted)
}

// Attach asks for the volume to be attached to this server. It never sends the
// server's whole volume map, which could unplug another cluster's disk.
func (p *provider) Attach(ctx context.Context, v volumes.Volume) error {
	self, err := p.identify(ctx)
	if err != nil {
		return err
	}
	_, err = call(ctx, p, "attach_volume", func(ctx context.Context) (*instance.AttachServerVolumeResponse, error) {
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
