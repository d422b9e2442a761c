package hetzner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// These names are those of kOps' etcd-manager, so that its volumes carry on.
const (
	memberPrefix = "vol-"
	mountPrefix  = "hcloud-"
)

type location struct{ Name string }

type volume struct {
	ID           int64
	Name, Status string
	Labels       map[string]string
	Location     location
	Server       int64 // Zero while it is free.
}

func (v volume) whole() bool { return v.ID > 0 && v.Location.Name != "" }

// convert goes by the server, since the status says nothing of attachment. An
// attach that is still under way shows only by its missing device.
func (v volume) convert() volumes.Volume {
	id := formatID(v.ID)
	out := volumes.Volume{
		ID: id, Name: v.Name, Zone: v.Location.Name, Tags: kit.Tags(v.Labels),
		Member: model.Name(memberPrefix + id), MountName: mountPrefix + id, State: volumes.Free,
	}
	if v.Server != 0 {
		out.State, out.Holder = volumes.Attached, formatID(v.Server)
	}
	if v.Status != "available" {
		out.State = volumes.Busy
	}
	return out
}

// checkLabels refuses a tag that no volume can carry, and that could change the meaning of a selector.
func checkLabels(tags []string) error {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."
	for _, tag := range tags {
		if key, value, _ := strings.Cut(tag, "="); strings.Trim(key, allowed+"/") != "" || strings.Trim(value, allowed) != "" {
			return fmt.Errorf("the tag %.140q cannot be a Hetzner label: write KEY=VALUE or KEY, of letters, digits, '-', '_' and '.', with a flag for each tag", tag)
		}
	}
	return nil
}

// Select implements volumes.Selector. As for kOps' etcd-manager, "key=" asks only that the label exists.
func (*provider) Select(tags []string, nameTag string) (s volumes.Selection) {
	for _, tag := range tags {
		s.Cluster = append(s.Cluster, strings.TrimSuffix(tag, "="))
	}
	if s.Own = s.Cluster; nameTag != "" {
		s.Own = append(slices.Clone(s.Cluster), strings.TrimSuffix(nameTag, "="))
	}
	return s
}

type listing struct {
	Volumes []volume
	Meta    struct {
		Pagination struct {
			Page  int
			Next  int `json:"next_page"`
			Total int `json:"total_entries"` // Zero if the API does not say.
		}
	}
}

func (l listing) whole() bool {
	return l.Volumes != nil && l.Meta.Pagination.Page > 0 && !slices.ContainsFunc(l.Volumes, func(v volume) bool { return !v.whole() })
}

// List returns the project's volumes, in every location, that carry every tag.
func (p *provider) List(ctx context.Context, tags []string) ([]volumes.Volume, error) {
	if err := checkLabels(tags); err != nil {
		return nil, err
	}
	if _, err := p.identify(ctx); err != nil {
		return nil, err
	}
	query, total := url.Values{"per_page": {"50"}, "sort": {"id:asc"}}, 0
	if len(tags) > 0 {
		query.Set("label_selector", strings.Join(tags, ","))
	}
	return kit.Pages(func(number string) (found []volumes.Volume, next string, err error) {
		query.Set("page", cmp.Or(number, "1"))
		page, err := call(ctx, p.api, kit.Request{Operation: "list_volumes", Path: "/volumes", Query: query}, listing.whole)
		if err != nil {
			return nil, "", err
		}
		at := page.Meta.Pagination
		if number != "" && at.Total != total { // Pages are counted, so a volume may have slipped between two.
			return nil, "", errors.New("a Hetzner Cloud listing changed while it was read")
		}
		for _, v := range page.Volumes {
			found = append(found, v.convert())
		}
		if total = at.Total; at.Next != 0 {
			next = strconv.Itoa(at.Next)
		}
		return found, next, nil
	})
}

// VolumeID undoes the naming of a member after its volume.
func (*provider) VolumeID(member model.Name) string {
	if id, ok := strings.CutPrefix(string(member), memberPrefix); ok && isID(id) {
		return id
	}
	return ""
}

// Read finds a volume deleted only with a token of this server's project. Another's finds no volume.
func (p *provider) Read(ctx context.Context, id string) (volumes.Volume, error) {
	if !isID(id) {
		return volumes.Volume{}, fmt.Errorf("%.40q is not the ID of a Hetzner Cloud volume", id)
	}
	if _, err := p.identify(ctx); err != nil {
		return volumes.Volume{}, err
	}
	type reply struct{ Volume volume }
	got, err := call(ctx, p.api, kit.Request{Operation: "get_volume", Path: "/volumes/" + id}, func(r reply) bool { return r.Volume.whole() && formatID(r.Volume.ID) == id })
	switch {
	case kit.Refused(err).Code == codeNotFound:
		return volumes.Volume{}, fmt.Errorf("volume %s: %w", id, volumes.ErrDeleted)
	case err != nil:
		return volumes.Volume{}, err
	}
	return got.Volume.convert(), nil
}
