package digitalocean

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// attachLimit is how long an attach is watched.
const attachLimit = 2 * time.Minute

type volume struct {
	ID, Name   string
	Region     struct{ Slug string }
	Tags       []string
	DropletIDs []int64 `json:"droplet_ids"`
}

// List returns the team's volumes, in every region, that carry every tag.
func (p *provider) List(ctx context.Context, tags []string) (found []volumes.Volume, err error) {
	all, err := p.listAll(ctx)
	if err == nil && !slices.ContainsFunc(all, func(v volume) bool { return len(v.Tags) > 0 }) {
		err = p.checkSight(ctx)
	}
	for _, raw := range all {
		if !(volumes.Volume{Tags: labels(raw.Tags)}).Carries(tags) {
			continue
		}
		v, unknown := p.convert(ctx, raw)
		if found = append(found, v); err == nil {
			err = unknown
		}
	}
	return found, err
}

// listAll fails if the listing changed between its pages, and so may have skipped a volume.
func (p *provider) listAll(ctx context.Context) ([]volume, error) {
	totals, ids := map[int]bool{}, map[string]bool{}
	all, err := kit.Pages(func(link string) ([]volume, string, error) {
		page, err := kit.JSON[struct {
			Volumes []volume
			Links   struct{ Pages struct{ Next string } }
			Meta    struct{ Total *int }
		}](ctx, p.api, kit.Request{Operation: "list_volumes", Path: "/volumes", Query: url.Values{"per_page": {"200"}}, Link: link})
		if err != nil {
			return nil, "", err
		}
		if page.Meta.Total == nil {
			return nil, "", badReply("list_volumes", "it is no listing")
		}
		totals[*page.Meta.Total] = true
		for _, v := range page.Volumes {
			ids[v.ID] = true
		}
		return page.Volumes, page.Links.Pages.Next, nil
	})
	if err == nil && (len(totals) != 1 || !totals[len(ids)]) {
		err = errors.New("DigitalOcean's list of volumes changed while it was read")
	}
	return all, err
}

// checkSight fails if the token would not show our volumes or their tags.
func (p *provider) checkSight(ctx context.Context) error {
	seen, err := p.ownDroplet(ctx)
	if err != nil || len(seen.Tags) > 0 {
		return err
	}
	m, err := p.readMetadata(ctx)
	if err == nil && len(m.Tags) > 0 {
		err = fmt.Errorf("the token in %s shows no tags, not even this Droplet's: it needs the scope tag:read", tokenVariable)
	}
	return err
}

// convert names a volume as kOps' etcd-manager does. With an error the volume is still safe to go by.
func (p *provider) convert(ctx context.Context, raw volume) (volumes.Volume, error) {
	v := volumes.Volume{
		ID: raw.ID, Name: raw.Name, Zone: raw.Region.Slug, Tags: labels(raw.Tags),
		Member: model.Name(raw.Name), MountName: "master-" + raw.ID, State: volumes.Busy,
	}
	if len(raw.DropletIDs) > 0 {
		if v.Holder = strconv.FormatInt(raw.DropletIDs[0], 10); len(raw.DropletIDs) == 1 {
			v.State = volumes.Attached
		}
		return v, nil
	}
	m, err := p.readMetadata(ctx)
	if v.State, v.Withheld = volumes.Free, withheld(raw.Tags, p.settings.Tags, m); err != nil {
		v.Withheld = "this Droplet's tags are not known"
	}
	return v, err
}

// VolumeID is empty, since a member has its volume's name, which a new volume can be given.
func (*provider) VolumeID(model.Name) string { return "" }

func (p *provider) Read(ctx context.Context, id string) (volumes.Volume, error) {
	reply, err := kit.JSON[struct{ Volume volume }](ctx, p.api, kit.Request{Operation: "get_volume", Path: "/volumes/" + url.PathEscape(id)})
	switch refusal := kit.Refused(err); {
	case refusal.Status == http.StatusNotFound && refusal.Code == "not_found":
		if _, err = p.ownDroplet(ctx); err == nil {
			err = fmt.Errorf("volume %s: %w", id, volumes.ErrDeleted)
		}
	case err == nil && reply.Volume.ID != id:
		err = badReply("get_volume", "it is not volume "+id)
	case err == nil:
		return p.convert(ctx, reply.Volume)
	}
	return volumes.Volume{}, err
}

type actionReply struct {
	Action struct {
		ID     int64
		Status string
	}
}

// Attach returns once its action has ended, since a volume has no state that shows one under way.
func (p *provider) Attach(ctx context.Context, v volumes.Volume) error {
	self, err := p.Self(ctx)
	if err != nil {
		return err
	}
	id, err := strconv.ParseInt(self.ID, 10, 64)
	if err != nil {
		return err
	}
	actions := "/volumes/" + url.PathEscape(v.ID) + "/actions"
	reply, err := kit.JSON[actionReply](ctx, p.api, kit.Request{Operation: "attach_volume", Method: http.MethodPost, Path: actions, Once: true, JSON: struct {
		Type    string `json:"type"`
		Droplet int64  `json:"droplet_id"`
	}{"attach", id}})
	action, pace := reply.Action.ID, wait.Backoff{Min: 500 * time.Millisecond, Max: 5 * time.Second}
	for end := time.Now().Add(attachLimit); err == nil && reply.Action.Status == "in-progress" && time.Now().Before(end); {
		if err = wait.For(ctx, pace.Next()); err == nil {
			reply, err = kit.JSON[actionReply](ctx, p.api, kit.Request{Operation: "get_action", Path: fmt.Sprint(actions, "/", action)})
		}
	}
	if err == nil && reply.Action.Status != "completed" {
		err = fmt.Errorf("DigitalOcean's action %d is %.40q", action, reply.Action.Status)
	}
	return err
}
