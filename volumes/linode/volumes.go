package linode

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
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
	mountPrefix  = "linode-"
)

type volume struct {
	ID                    int64
	Label, Status, Region string
	Tags                  []string
	Holder                int64  `json:"linode_id"`
	Path                  string `json:"filesystem_path"`
}

// spell writes a tag as "key=value", or as "key" if it has no value. So "k:v" is "k=v", as under kOps.
func spell(tag string) string {
	key, value, found := strings.Cut(tag, "=")
	if !found {
		key, value, _ = strings.Cut(tag, ":")
	}
	if key, value = strings.TrimSpace(key), strings.TrimSpace(value); value == "" {
		return key
	}
	return key + "=" + value
}

// Select implements volumes.Selector.
func (*provider) Select(tags []string, nameTag string) (s volumes.Selection) {
	for _, tag := range tags {
		s.Cluster = append(s.Cluster, spell(tag))
	}
	if s.Own = s.Cluster; nameTag != "" {
		s.Own = append(slices.Clone(s.Cluster), spell(nameTag))
	}
	return s
}

// List reads the whole account. The API's filter would miss a tag's other spellings.
func (p *provider) List(ctx context.Context, tags []string) ([]volumes.Volume, error) {
	totals := map[int]bool{}
	listed, err := kit.Pages(func(token string) ([]volume, string, error) {
		number, _ := strconv.Atoi(token) // The first is empty.
		number = max(number, 1)
		reply, err := kit.JSON[struct {
			Data           []volume
			Pages, Results int
		}](ctx, p.api, kit.Request{Operation: "list_volumes", Path: "/volumes", Query: url.Values{"page": {strconv.Itoa(number)}, "page_size": {"500"}}})
		if err == nil && (reply.Data == nil || slices.ContainsFunc(reply.Data, func(v volume) bool { return v.ID <= 0 })) {
			err = fmt.Errorf("%w: it is no list of Linode's volumes", kit.ErrBadReply)
		}
		if err != nil {
			return nil, "", err
		}
		if totals[reply.Results] = true; number >= reply.Pages || len(reply.Data) == 0 {
			return reply.Data, "", nil
		}
		return reply.Data, strconv.Itoa(number + 1), nil
	})
	var all []volumes.Volume
	seen := map[int64]bool{}
	for _, raw := range listed {
		if v := raw.convert(); !seen[raw.ID] && v.Carries(tags) {
			all = append(all, v)
		}
		seen[raw.ID] = true
	}
	// Pages go by position, so a change between two of them may have skipped a volume.
	if err == nil && (len(totals) > 1 || !totals[len(seen)]) {
		err = errors.New("the list of Linode's volumes changed while it was read")
	}
	return all, err
}

func (raw volume) convert() volumes.Volume {
	id := format(raw.ID)
	v := volumes.Volume{ID: id, Name: raw.Label, Zone: raw.Region, Member: model.Name(memberPrefix + id), MountName: mountPrefix + id, State: volumes.Busy}
	for _, tag := range raw.Tags {
		tag = spell(tag)
		key, _, _ := strings.Cut(tag, "=")
		v.Tags = append(v.Tags, slices.Compact([]string{tag, key})...)
	}
	if dir, link := path.Split(raw.Path); dir == "/dev/disk/by-id/" {
		v.Attachment = link
	}
	// The holder is named at once, and only the device tells when the disk is ready.
	switch {
	case raw.Holder != 0 && raw.Status == "creating":
		v.State, v.Holder = volumes.Attaching, format(raw.Holder)
	case raw.Holder != 0:
		v.State, v.Holder = volumes.Attached, format(raw.Holder)
	case raw.Status == "active":
		v.State = volumes.Free
	}
	return v
}

// VolumeID undoes the naming of a member after its volume.
func (*provider) VolumeID(member model.Name) string {
	if id, ok := strings.CutPrefix(string(member), memberPrefix); ok {
		return id
	}
	return ""
}

// Read implements volumes.Provider.
func (p *provider) Read(ctx context.Context, id string) (volumes.Volume, error) {
	if !isID(id) {
		return volumes.Volume{}, fmt.Errorf("%.40q is not the ID of a Linode volume", id)
	}
	raw, err := kit.JSON[volume](ctx, p.api, kit.Request{Operation: "get_volume", Path: "/volumes/" + id})
	switch refusal := kit.Refused(err); {
	case refusal.Status == http.StatusNotFound && refusal.Code == apiError:
		return volumes.Volume{}, p.whyUnseen(ctx, id)
	case err != nil:
		return volumes.Volume{}, err
	case format(raw.ID) != id:
		return volumes.Volume{}, fmt.Errorf("%w: it is not about volume %s", kit.ErrBadReply, id)
	}
	return raw.convert(), nil
}

// whyUnseen finds a volume deleted only if the token sees all of this instance's account.
func (p *provider) whyUnseen(ctx context.Context, id string) error {
	self, err := p.identify(ctx)
	if err != nil {
		return err
	}
	if _, err := p.instance(ctx, format(self.ID)); err != nil {
		return fmt.Errorf("volume %s is not found, nor is this instance, so LINODE_TOKEN may be of another account: %w", id, err)
	}
	switch restricted, err := p.restricted(ctx); {
	case err != nil:
		return fmt.Errorf("volume %s is deleted or hidden, and only the user's profile tells which (%w): if it is deleted, run `etcd-manager replace-member %s%[1]s`", id, err, memberPrefix)
	case restricted:
		return fmt.Errorf("volume %s is deleted, or hidden from the restricted user of LINODE_TOKEN: grant it, or run `etcd-manager replace-member %s%s`", id, memberPrefix, id)
	}
	return fmt.Errorf("volume %s: %w", id, volumes.ErrDeleted)
}

// Attach leaves persist_across_boots on. The attachment is our lock, and must outlast a reboot.
func (p *provider) Attach(ctx context.Context, v volumes.Volume) error {
	self, err := p.identify(ctx)
	if err != nil {
		return err
	}
	_, err = p.api.Do(ctx, kit.Request{
		Operation: "attach_volume", Method: http.MethodPost, Path: "/volumes/" + url.PathEscape(v.ID) + "/attach", JSON: map[string]int64{"linode_id": self.ID}, Once: true,
	})
	return err
}
