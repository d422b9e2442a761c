package openstack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// mountPrefix is that of kOps' etcd-manager, so that its mounts carry on.
const mountPrefix = "master-"

type volume struct {
	ID, Name, Status string
	Zone             string `json:"availability_zone"`
	Snapshot         string `json:"snapshot_id"`
	Original         string `json:"source_volid"`
	Multiattach      bool
	Metadata         map[string]string
	Attachments      []struct {
		Server string `json:"server_id"`
	}
}

// List returns the project's volumes in the region. Cinder may ignore the filter.
func (p *provider) List(ctx context.Context, tags []string) ([]volumes.Volume, error) {
	values := map[string]string{}
	for _, tag := range tags {
		if key, value, ok := strings.Cut(tag, "="); ok {
			values[key] = value
		}
	}
	filter, err := json.Marshal(values)
	if err != nil {
		return nil, err
	}
	listed, err := kit.Pages(func(marker string) ([]volume, string, error) {
		query := url.Values{}
		if len(values) > 0 {
			query.Set("metadata", string(filter))
		}
		if marker != "" {
			query.Set("marker", marker)
		}
		return p.page(ctx, query)
	})
	var all []volumes.Volume
	for _, raw := range listed {
		if v := raw.convert(p.opts); v.Carries(tags) {
			all = append(all, v)
		}
	}
	return all, errors.Join(err, p.findClaims(ctx, all))
}

// page takes only the marker from the next page's link, whose host and path are often wrong behind a proxy.
func (p *provider) page(ctx context.Context, query url.Values) (page []volume, marker string, err error) {
	type link struct{ Rel, Href string }
	reply, err := call[struct {
		Volumes []volume
		Links   []link `json:"volumes_links"`
	}](ctx, p, cinder(), kit.Request{Operation: listVolumes, Path: "/volumes/detail", Query: query})
	if err != nil {
		return nil, "", err
	}
	if reply.Volumes == nil || slices.ContainsFunc(reply.Volumes, func(v volume) bool { return !isUUID(v.ID) }) {
		return nil, "", fmt.Errorf("%w: it is no list of Cinder's volumes", kit.ErrBadReply)
	}
	i := slices.IndexFunc(reply.Links, func(l link) bool { return l.Rel == "next" })
	if i < 0 {
		return reply.Volumes, "", nil
	}
	next, err := url.Parse(reply.Links[i].Href)
	if err != nil || next.Query().Get("marker") == "" {
		return reply.Volumes, "", fmt.Errorf("%w: its link to the next page has no marker", kit.ErrBadReply)
	}
	return reply.Volumes, next.Query().Get("marker"), nil
}

// Read finds a volume deleted only if Cinder itself says so, to a login that sees this server.
func (p *provider) Read(ctx context.Context, id string) (volumes.Volume, error) {
	if !isUUID(id) {
		return volumes.Volume{}, fmt.Errorf("%.40q is not the ID of an OpenStack volume", id)
	}
	reply, err := call[struct{ Volume volume }](ctx, p, cinder(), kit.Request{Operation: getVolume, Path: "/volumes/" + id})
	switch refusal := kit.Refused(err); {
	case refusal.Status == http.StatusNotFound && refusal.Code == "itemNotFound:" && strings.Contains(refusal.Message, id):
		_, err := p.ownServer(ctx)
		return volumes.Volume{}, cmp.Or(err, fmt.Errorf("volume %s: %w", id, volumes.ErrDeleted))
	case err != nil:
		return volumes.Volume{}, err
	case reply.Volume.ID != id:
		return volumes.Volume{}, fmt.Errorf("%w: it is not about volume %s", kit.ErrBadReply, id)
	}
	read := []volumes.Volume{reply.Volume.convert(p.opts)}
	err = p.findClaims(ctx, read)
	return read[0], err
}

func (raw volume) convert(o volumes.Settings) volumes.Volume {
	// Cinder allows any name, or none.
	name := raw.Name
	if model.Name(name).Validate() != nil {
		name = raw.ID
	}
	v := volumes.Volume{
		ID: raw.ID, Name: raw.Name, Zone: raw.Zone, Tags: kit.Tags(raw.Metadata), Shared: raw.Multiattach, State: raw.state(),
		Member: kit.MemberName(o.Cluster, raw.Metadata[o.NameTag], name), MountName: mountPrefix + name,
		Source: cmp.Or(raw.Snapshot, raw.Original, raw.Metadata["src_backup_id"]),
	}
	for _, a := range raw.Attachments {
		// A migration shows one server twice. Two servers mean that the lock has failed.
		v.Shared = v.Shared || v.Holder != "" && v.Holder != a.Server
		v.Holder = a.Server
	}
	return v
}

// state trusts an attachment over the status, which a backup, a resize or a migration changes.
func (raw volume) state() volumes.State {
	switch attached := len(raw.Attachments) > 0; {
	case attached && raw.Status != "detaching":
		return volumes.Attached
	case raw.Status == "available":
		return volumes.Free
	case raw.Status == "reserved", raw.Status == "attaching":
		return volumes.Attaching
	}
	return volumes.Busy
}
