package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// disk is a managed disk.
type disk struct {
	ID, Name, Location, ManagedBy string
	Zones                         []string
	Tags                          map[string]string
	Properties                    struct {
		UniqueID, DiskState, ProvisioningState, OSType string
		LastOwnershipUpdateTime                        string
		MaxShares                                      int
		CreationData                                   struct{ SourceResourceID, SourceURI string }
		Encryption                                     struct{ DiskEncryptionSetID string }
	}
}

// volumeID has the name, by which a disk is read, and the unique ID, which alone
// changes when a disk is made again.
func (d disk) volumeID() string { return d.Name + "/" + strings.ToLower(d.Properties.UniqueID) }

// tenure changes each time the disk is attached or detached.
func (d disk) tenure() string {
	return d.volumeID() + " " + d.holder() + " " + d.Properties.LastOwnershipUpdateTime
}

func (d disk) holder() string {
	if ref, ok := parseResourceID(d.ManagedBy); ok {
		return ref.String()
	}
	return d.ManagedBy
}

// state is never Attaching, for which Azure has no word.
func (d disk) state() volumes.State {
	switch p := d.Properties; {
	case d.ManagedBy != "" && (p.DiskState == "Attached" || p.DiskState == "Reserved" || p.DiskState == "Frozen"):
		return volumes.Attached
	case d.ManagedBy == "" && p.DiskState == "Unattached" && p.ProvisioningState != "Creating" && p.ProvisioningState != "Deleting":
		return volumes.Free
	}
	return volumes.Busy
}

// zone is empty for a disk that has none, such as a zone-redundant one, in the machine's region.
func (d disk) zone(location string) string {
	switch {
	case len(d.Zones) == 1:
		return zoneName(d.Location, d.Zones[0])
	case !strings.EqualFold(d.Location, location):
		return zoneName(d.Location, "")
	}
	return ""
}

// List returns the disks of this machine's resource group that carry every tag.
func (p *provider) List(ctx context.Context, tags []string) (found []volumes.Volume, err error) {
	self, err := p.identify(ctx)
	if err != nil {
		return nil, err
	}
	disks, err := list[disk](ctx, self.api, get("list_disks", self.compute(self.ref.group)+"/disks", diskAPI))
	for _, d := range disks {
		// A machine's own disk may have inherited its tags.
		if d.Properties.OSType != "" || !(volumes.Volume{Tags: kit.Tags(d.Tags)}).Carries(tags) {
			continue
		}
		if v, unknown := p.convert(ctx, self, d); unknown != nil {
			err = errors.Join(err, unknown)
		} else {
			found = append(found, v)
		}
	}
	return found, err
}

// Read finds a volume deleted if its name is unknown, or has passed to another disk.
func (p *provider) Read(ctx context.Context, id string) (volumes.Volume, error) {
	self, err := p.identify(ctx)
	if err != nil {
		return volumes.Volume{}, err
	}
	d, err := self.readDisk(ctx, id)
	if err != nil {
		return volumes.Volume{}, err
	}
	return p.convert(ctx, self, d)
}

func (id *identity) diskPath(name string) string {
	return id.compute(id.ref.group) + "/disks/" + url.PathEscape(name)
}

func (id *identity) readDisk(ctx context.Context, volumeID string) (disk, error) {
	name, unique, _ := strings.Cut(volumeID, "/")
	if name == "" || unique == "" {
		return disk{}, fmt.Errorf("%.140q is not the name and unique ID of an Azure disk", volumeID)
	}
	d, err := kit.JSON[disk](ctx, id.api, get("get_disk", id.diskPath(name), diskAPI))
	switch refusal := kit.Refused(err); {
	case refusal.Status == http.StatusNotFound && (refusal.Code == "ResourceNotFound" || refusal.Code == "NotFound"):
	case err != nil:
		return disk{}, err
	case d.Properties.UniqueID == "" || !strings.EqualFold(d.Name, name):
		return disk{}, explain("get_disk", fmt.Errorf("%w: it is not the disk %.80q", kit.ErrBadReply, name))
	case strings.EqualFold(d.Properties.UniqueID, unique):
		return d, nil
	}
	return disk{}, fmt.Errorf("disk %s: %w", volumeID, volumes.ErrDeleted)
}

// convert names a disk as kOps' etcd-manager does, and gives one that is attached here its LUN.
func (p *provider) convert(ctx context.Context, self *identity, d disk) (volumes.Volume, error) {
	if d.Name == "" || d.Properties.UniqueID == "" {
		return volumes.Volume{}, fmt.Errorf("%w: the disk %.80q has no unique ID", kit.ErrBadReply, d.Name)
	}
	v := volumes.Volume{
		ID: d.volumeID(), Name: d.Name, Zone: d.zone(self.location), Tags: kit.Tags(d.Tags),
		Member: kit.MemberName(p.settings.Cluster, d.Tags[p.settings.NameTag], d.Name), MountName: "master-" + d.Name,
		State: d.state(), Holder: d.holder(), Shared: d.Properties.MaxShares > 1,
		Source: cmp.Or(d.Properties.CreationData.SourceResourceID, strings.Split(d.Properties.CreationData.SourceURI, "?")[0]),
	}
	p.noteTenure(d, self)
	if v.Holder != self.machine.ID || v.State != volumes.Attached {
		return v, nil
	}
	entry, err := p.entryOf(ctx, self, d)
	switch {
	case err != nil:
		return volumes.Volume{}, fmt.Errorf("finding the LUN of disk %.80q: %w", d.Name, err)
	case entry == nil:
		v.State = volumes.Attaching
	case entry.ToBeDetached:
		v.State = volumes.Busy
	default:
		v.Attachment = strconv.Itoa(*entry.LUN)
		if strings.EqualFold(entry.DeleteOption, "Delete") {
			v.Warning = fmt.Sprintf("disk %q will be deleted with this machine: set its deleteOption to Detach", d.Name)
		}
	}
	return v, nil
}

// noteTenure drops what was learnt before a disk last moved. Its new holder may have
// an old one's name, and it may have come back here under another LUN.
func (p *provider) noteTenure(d disk, self *identity) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := p.tenures[d.volumeID()]; last != d.tenure() {
		p.tenures[d.volumeID()] = d.tenure()
		p.records.Forget(last)
		p.addresses.Forget(d.holder())
		if d.ManagedBy != "" && d.holder() != self.machine.ID {
			p.attaches.reset() // A race that was lost must not slow the try for the next disk.
		}
	}
}

// entryOf finds a disk in this machine's record, as read since the disk was attached. The
// metadata service has LUNs too, but may still show the last disk that had one.
func (p *provider) entryOf(ctx context.Context, self *identity, d disk) (*dataDisk, error) {
	fresh := false
	read := func() (record, error) {
		fresh = true
		return self.readRecord(ctx, self.ref)
	}
	r, err := p.records.Get(ctx, d.tenure(), read)
	if err != nil {
		return nil, err
	}
	if entry := r.entry(d); entry != nil || p.rereads.take() > 0 || fresh {
		return entry, nil
	}
	p.records.Forget(d.tenure())
	if r, err = p.records.Get(ctx, d.tenure(), read); err != nil {
		return nil, err
	}
	return r.entry(d), nil
}
