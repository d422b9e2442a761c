package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// disk is what we read of one. Its name may pass to another disk, and its ID never does.
type disk struct {
	ID, Name, Zone, Status, AccessMode string
	MultiWriter                        bool // Only the beta API shows it.
	Labels                             map[string]string
	Users                              []string
	LastAttachTimestamp                string

	SourceSnapshotID, SourceInstantSnapshotID, SourceImageID, SourceDiskID string
}

// inZone fills in the zone that was listed.
func inZone(disks []disk, zone string) []disk {
	for i := range disks {
		disks[i].Zone = cmp.Or(disks[i].Zone, zone)
	}
	return disks
}

func (d disk) zone() string { return path.Base(d.Zone) }

// List returns the disks of the region that carry every tag. One call covers all zones.
func (p *provider) List(ctx context.Context, tags []string) ([]volumes.Volume, error) {
	self, err := p.identify(ctx)
	if err = cmp.Or(err, checkLabels(tags)); err != nil {
		return nil, err
	}
	disks, listErr := p.search(ctx, self, filter(tags), self.sameRegion)
	var all []volumes.Volume
	for _, d := range disks {
		if !(volumes.Volume{Tags: kit.Tags(d.Labels)}).Carries(tags) {
			continue
		}
		v, err := p.describe(ctx, self, d)
		if listErr = errors.Join(listErr, err); err == nil {
			all = append(all, v)
		}
	}
	return all, listErr
}

// search lists the disks of the wanted zones. If one of those does not answer, the listing is partial.
func (p *provider) search(ctx context.Context, self identity, filter string, wanted func(zone string) bool) ([]disk, error) {
	var silent []string
	disks, err := kit.Pages(func(token string) (disks []disk, next string, err error) {
		query := pageQuery(filter, token)
		query.Set("returnPartialSuccess", "true")
		page, err := call[struct {
			NextPageToken string
			Unreachables  []string
			Items         map[string]struct {
				Disks   []disk
				Warning struct{ Code string }
			}
		}](ctx, p, "diskAggregatedList", kit.Request{Operation: "list_disks", Path: stable + "projects/" + url.PathEscape(self.project) + "/aggregated/disks", Query: query})
		silent = append(silent, page.Unreachables...)
		for scope, list := range page.Items {
			if list.Warning.Code == "UNREACHABLE" {
				silent = append(silent, scope)
			}
			if strings.HasPrefix(scope, "zones/") && wanted(scope) {
				disks = append(disks, inZone(list.Disks, scope)...)
			}
		}
		return disks, page.NextPageToken, err
	})
	if i := slices.IndexFunc(silent, wanted); i >= 0 {
		err = errors.Join(err, fmt.Errorf("the disks of zone %.60q cannot be listed: Compute Engine cannot reach it", path.Base(silent[i])))
	}
	return disks, err
}

func pageQuery(filter, token string) url.Values {
	query := url.Values{}
	if filter != "" {
		query.Set("filter", filter)
	}
	if token != "" {
		query.Set("pageToken", token)
	}
	return query
}

// Read finds a disk whatever its labels are.
func (p *provider) Read(ctx context.Context, id string) (volumes.Volume, error) {
	if _, err := strconv.ParseUint(id, 10, 64); err != nil {
		return volumes.Volume{}, fmt.Errorf("%.40q is not the ID of a Compute Engine disk", id)
	}
	self, err := p.identify(ctx)
	if err != nil {
		return volumes.Volume{}, err
	}
	p.mu.Lock()
	last, known := p.disks[id]
	p.mu.Unlock()
	var disks []disk
	if known {
		disks, err = p.named(ctx, self, stable, last.zone(), last.Name)
	} else { // No filter by ID is documented, and one that matched nothing would pass for a deletion.
		disks, err = p.search(ctx, self, "", func(string) bool { return true })
	}
	d, err := withID(disks, err, id)
	if err != nil {
		return volumes.Volume{}, err
	}
	return p.describe(ctx, self, d)
}

// named has the disk of that name, if the zone has one. It is a listing, since an account may have been
// granted only what kOps' etcd-manager calls. A deletion does not rest on how the filter was read.
func (p *provider) named(ctx context.Context, self identity, version, zone, name string) ([]disk, error) {
	disks, err := p.listZone(ctx, self, version, zone, fmt.Sprintf("name = %q", name))
	if err == nil && len(disks) == 0 || kit.Refused(err).Status == http.StatusBadRequest {
		return p.listZone(ctx, self, version, zone, "")
	}
	return disks, err
}

func (p *provider) listZone(ctx context.Context, self identity, version, zone, filter string) ([]disk, error) {
	return kit.Pages(func(token string) ([]disk, string, error) {
		page, err := call[struct {
			NextPageToken string
			Items         []disk
		}](ctx, p, "diskList", kit.Request{Operation: "get_disk", Path: version + self.path(zone, "disks"), Query: pageQuery(filter, token)})
		return inZone(page.Items, zone), page.NextPageToken, err
	})
}

// withID finds a disk deleted only if the listing that lacks it is whole.
func withID(disks []disk, listErr error, id string) (disk, error) {
	if i := slices.IndexFunc(disks, func(d disk) bool { return d.ID == id }); i >= 0 {
		return disks[i], nil
	}
	return disk{}, cmp.Or(listErr, fmt.Errorf("disk %s: %w", id, volumes.ErrDeleted))
}

// describe asks this instance about a disk that it uses, since only the instance tells how it is attached.
func (p *provider) describe(ctx context.Context, self identity, d disk) (volumes.Volume, error) {
	if d.ID == "" || d.Name == "" || d.Zone == "" {
		return volumes.Volume{}, fmt.Errorf("%w: a disk has no ID, no name or no zone", kit.ErrBadReply)
	}
	p.remember(self, d)
	v := p.convert(self, d)
	if v.State != volumes.Attached || v.Holder != self.ID {
		return v, nil
	}
	own, err := p.instance(ctx, self, self.Machine, func(i instance) bool { return i.attachment(d.Name) != nil })
	if err != nil {
		return volumes.Volume{}, err
	}
	a := own.attachment(d.Name)
	if a == nil {
		v.State = volumes.Attaching
		return v, nil
	}
	v.Attachment, v.Shared = a.DeviceName, v.Shared || a.Mode == "READ_ONLY"
	if a.AutoDelete {
		v.Warning = fmt.Sprintf("disk %[1]s will be deleted with this instance: run `gcloud compute instances set-disk-auto-delete %[2]s --project=%[3]s --zone=%[4]s --disk=%[1]s --no-auto-delete`",
			d.Name, self.Name, self.project, self.Zone)
	}
	return v, nil
}

// remember drops what is known of an instance that has attached the disk anew, and so may be a namesake.
func (p *provider) remember(self identity, d disk) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := p.disks[d.ID]; last.LastAttachTimestamp != d.LastAttachTimestamp || !slices.Equal(last.Users, d.Users) {
		for _, user := range d.Users {
			p.instances.Forget(self.path(d.zone(), "instances", path.Base(user)))
		}
	}
	p.disks[d.ID] = d
}

// convert gives the names of kOps' etcd-manager, so that its volumes carry on.
func (p *provider) convert(self identity, d disk) volumes.Volume {
	v := volumes.Volume{
		ID: d.ID, Name: d.Name, Zone: d.zone(), Tags: kit.Tags(d.Labels), MountName: "master-" + d.zone() + "-" + d.Name,
		Source: cmp.Or(d.SourceSnapshotID, d.SourceInstantSnapshotID, d.SourceImageID, d.SourceDiskID),
		Shared: len(d.Users) > 1 || strings.HasSuffix(d.AccessMode, "_MANY"),
	}
	var err error
	if v.Member, err = memberName(p.settings.Cluster, d.Labels[p.settings.NameTag], d.Name); err != nil {
		v.Withheld = err.Error()
	}
	if len(d.Users) > 0 {
		v.Holder = path.Base(d.Users[0])
		if v.Holder == self.ID && !strings.HasSuffix("/"+d.Users[0], "/"+self.path(self.Zone, "instances", self.Name)) {
			v.Holder = v.Zone + "/" + v.Holder // A name is unique only within a zone.
		}
	}
	switch {
	case d.Status != "READY":
		v.State = volumes.Busy
	case v.Holder == "":
		v.State = volumes.Free
	default:
		v.State = volumes.Attached
	}
	return v
}
