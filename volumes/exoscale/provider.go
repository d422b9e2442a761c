// Package exoscale finds and attaches Exoscale Block Storage volumes, and
// resizes Instance Pools and SKS Nodepools. It reads EXOSCALE_API_KEY,
// EXOSCALE_API_SECRET, EXOSCALE_ZONE and EXOSCALE_API_ENDPOINT.
package exoscale

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	v2 "github.com/exoscale/egoscale/v2"
	v3 "github.com/exoscale/egoscale/v3"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

const (
	memberPrefix = "vol-"
	attachLimit  = 2 * time.Minute
	// serialLength is how much of a volume's ID fits in a virtio serial number.
	serialLength = 20
	// An instance's networks and public address hardly change, and a lookup that
	// fails forgets it. The state that markOrphans reads can be as old.
	instanceLife = time.Hour
	// A network's leases serve the lookups of one listing.
	networkLife = 2 * time.Second
)

// provider is a volumes.Provider for the instance that it runs on.
type provider struct {
	options  volumes.Settings
	settings settings
	metadata *metadata

	self   atomic.Pointer[volumes.Machine]
	client kit.Cache[*client]
	// With these, one read of the network resolves every peer.
	instances kit.Cache[*v2.Instance]
	networks  kit.Cache[*v2.PrivateNetwork]
}

// New checks the options and the environment. It does no network I/O.
func New(o volumes.Settings) (volumes.Provider, error) {
	p, err := newProvider(o)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func newProvider(o volumes.Settings) (*provider, error) {
	s, err := readSettings(o.Env, o.APIURL)
	if err != nil {
		return nil, err
	}
	if (s.key == "" || s.secret == "") && o.NoKeys == nil {
		return nil, kit.NoKeys("no Exoscale API key: set both EXOSCALE_API_KEY and EXOSCALE_API_SECRET")
	}
	m, err := newMetadata(o)
	if err != nil {
		return nil, err
	}
	p := &provider{options: o, settings: s, metadata: m}
	p.instances.Life, p.networks.Life = instanceLife, networkLife
	return p, nil
}

// Self identifies this instance without calling the API.
func (p *provider) Self(ctx context.Context) (volumes.Machine, error) {
	if m := p.self.Load(); m != nil {
		return *m, nil
	}
	m, err := p.metadata.identify(ctx)
	if err != nil {
		return volumes.Machine{}, err
	}
	if zone := p.settings.zone; zone != "" && zone != m.Zone {
		return volumes.Machine{}, fmt.Errorf("EXOSCALE_ZONE is %s, but this instance is in zone %s: correct the variable, or unset it", zone, m.Zone)
	}
	p.self.Store(&m)
	return m, nil
}

// connect waits for the zone, which only the metadata knows if EXOSCALE_ZONE is unset.
func (p *provider) connect(ctx context.Context) (*client, error) {
	return p.client.Get(ctx, "", func() (*client, error) {
		if p.settings.zone != "" {
			return p.newClient(p.settings.zone)
		}
		self, err := p.Self(ctx)
		if err != nil {
			return nil, err
		}
		return p.newClient(self.Zone)
	})
}

func (p *provider) instance(ctx context.Context, c *client, id string) (*v2.Instance, error) {
	return p.instances.Get(ctx, id, func() (*v2.Instance, error) { return c.getInstance(ctx, id) })
}

// checkHome must pass before an absence is believed. Unless the API shows this very
// instance, "not found" may only mean the wrong zone or organization.
func (p *provider) checkHome(ctx context.Context, c *client) error {
	self, err := p.Self(ctx)
	if err == nil {
		_, err = p.instance(ctx, c, self.ID)
	}
	return err
}

// List returns the zone's volumes that carry every tag.
func (p *provider) List(ctx context.Context, tags []string) ([]volumes.Volume, error) {
	c, err := p.connect(ctx)
	if err != nil {
		return nil, err
	}
	p.networks.Forget() // Addresses are never older than the listing they go with.
	all, err := c.listVolumes(ctx)
	if err != nil {
		return nil, err
	}
	var found []volumes.Volume
	for _, raw := range all {
		if v := c.volume(raw); v.Carries(tags) {
			found = append(found, v)
		}
	}
	if len(found) == 0 {
		return nil, p.checkHome(ctx, c)
	}
	p.markOrphans(ctx, c, found)
	return found, nil
}

// markOrphans shows as busy the volumes that a deleted instance has not let go yet.
// Its replacement then waits for them, and leaves a spare volume alone.
func (p *provider) markOrphans(ctx context.Context, c *client, all []volumes.Volume) {
	if !slices.ContainsFunc(all, func(v volumes.Volume) bool { return v.State == volumes.Free }) {
		return
	}
	self := value(p.self.Load())
	for i, v := range all {
		if v.State != volumes.Attached || v.Holder == self.ID {
			continue
		}
		if holder, err := p.instance(ctx, c, v.Holder); isNotFound(err) || err == nil && isGoing(value(holder.State)) {
			all[i].State = volumes.Busy
		}
	}
}

func isGoing(state string) bool {
	return state == "destroying" || state == "expunging" || state == "destroyed"
}

// VolumeID undoes the naming of a member after its volume.
func (p *provider) VolumeID(member model.Name) string {
	if id, ok := strings.CutPrefix(string(member), memberPrefix); ok {
		return id
	}
	return ""
}

// Read reads a volume afresh.
func (p *provider) Read(ctx context.Context, id string) (volumes.Volume, error) {
	if !uuidPattern.MatchString(id) {
		return volumes.Volume{}, fmt.Errorf("%.40q is not the ID of an Exoscale volume", id)
	}
	c, err := p.connect(ctx)
	if err != nil {
		return volumes.Volume{}, err
	}
	raw, err := kit.Call(ctx, c.caller, "get-block-storage-volume", func(ctx context.Context) (*v3.BlockStorageVolume, error) {
		return c.storage.GetBlockStorageVolume(ctx, v3.UUID(id))
	})
	switch {
	case isNotFound(err):
		return p.confirmDeleted(ctx, c, id)
	case err != nil:
		return volumes.Volume{}, err
	case string(raw.ID) != id:
		return volumes.Volume{}, fmt.Errorf("reading volume %s: %w: it describes %.40q", id, kit.ErrBadReply, raw.ID)
	case raw.State == v3.BlockStorageVolumeStateDeleted:
		return volumes.Volume{}, fmt.Errorf("volume %s: %w", id, volumes.ErrDeleted)
	}
	return c.volume(*raw), nil
}

// confirmDeleted asks for more than a 404, which a proxy or another zone's
// endpoint gives as well: a deleted volume lets the others go on without its member.
func (p *provider) confirmDeleted(ctx context.Context, c *client, id string) (volumes.Volume, error) {
	if err := p.checkHome(ctx, c); err != nil {
		return volumes.Volume{}, err
	}
	all, err := c.listVolumes(ctx)
	if err != nil {
		return volumes.Volume{}, err
	}
	for _, raw := range all {
		if string(raw.ID) == id {
			return c.volume(raw), nil
		}
	}
	return volumes.Volume{}, fmt.Errorf("volume %s: %w", id, volumes.ErrDeleted)
}

// Attach asks for the volume, and waits for the operation to end.
func (p *provider) Attach(ctx context.Context, v volumes.Volume) error {
	if !uuidPattern.MatchString(v.ID) {
		return fmt.Errorf("%.40q is not the ID of an Exoscale volume", v.ID)
	}
	self, err := p.Self(ctx)
	if err != nil {
		return err
	}
	c, err := p.connect(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, attachLimit)
	defer cancel()
	op, err := kit.Call(ctx, c.caller, "attach-block-storage-volume-to-instance", func(ctx context.Context) (*v3.Operation, error) {
		return c.storage.AttachBlockStorageVolumeToInstance(ctx, v3.UUID(v.ID),
			v3.AttachBlockStorageVolumeToInstanceRequest{Instance: &v3.InstanceRef{ID: v3.UUID(self.ID)}})
	})
	if err != nil {
		return err
	}
	return c.await(ctx, "attaching volume "+v.ID, op)
}

// Device finds the link that udev makes for the volume.
func (p *provider) Device(v volumes.Volume) (volumes.Device, error) {
	if !uuidPattern.MatchString(v.ID) {
		return volumes.Device{}, fmt.Errorf("%.40q is not the ID of an Exoscale volume", v.ID)
	}
	path := filepath.Join(p.options.DeviceDir, "by-id", "virtio-"+v.ID[:serialLength])
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return volumes.Device{}, fmt.Errorf("%s: %w", path, volumes.ErrNoDevice)
	}
	if err != nil {
		return volumes.Device{}, fmt.Errorf("finding the device of volume %s: %w", v.ID, err)
	}
	return volumes.Device{Path: path, Serial: v.ID[:serialLength]}, nil
}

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
