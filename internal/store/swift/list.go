package swift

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
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

// markerType is the content type of a deletion in a container with versions.
const markerType = "application/x-deleted;swift_versions_deleted=1"

var errNoListing = errors.New("the answer is not a listing of Swift's")

// entry is a line of a listing.
type entry struct {
	Name     string
	Bytes    int64
	Modified string `json:"last_modified"`
	Type     string `json:"content_type"`
	Version  string `json:"version_id"`
	Latest   bool   `json:"is_latest"`
}

func (c *container) List(ctx context.Context, prefix string) ([]store.Object, error) {
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	all, err := c.list(ctx, prefix, false)
	if err != nil {
		return nil, c.failure("listing", prefix, err)
	}
	objects := make([]store.Object, len(all))
	for i, v := range all {
		objects[i] = v.Object
	}
	return store.Listing(objects), nil
}

func (c *container) Versions(ctx context.Context, prefix string) ([]store.Version, error) {
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	all, err := c.list(ctx, prefix, true)
	if slices.ContainsFunc(all, func(v store.Version) bool { return v.ID == "" }) {
		err = errors.ErrUnsupported // The server ignored the wish for versions.
	}
	if err != nil {
		return nil, c.failure("listing the versions of", prefix, err)
	}
	all = slices.DeleteFunc(all, func(v store.Version) bool { return store.IsPartial(v.Object) })
	slices.Reverse(all) // Swift has the newest first.
	slices.SortStableFunc(all, func(a, b store.Version) int { return cmp.Compare(a.Key, b.Key) })
	return all, nil
}

// list goes on until a page is empty, since a short one need not be the last.
func (c *container) list(ctx context.Context, prefix string, versions bool) ([]store.Version, error) {
	all := store.Pages[store.Version]{Max: c.maxListed}
	query := url.Values{"format": {"json"}, "prefix": {c.prefix + prefix}}
	if versions {
		query.Set("versions", "")
	}
	for asked := map[string]bool{}; !asked[query.Encode()]; {
		asked[query.Encode()] = true
		reply, err := c.do(ctx, c.client, rest.Request{Method: http.MethodGet, URL: c.path("") + "?" + query.Encode(), Header: newest()})
		if err != nil {
			return nil, err
		}
		if reply.Status == http.StatusNoContent {
			return all.All(), nil
		}
		page, last, err := parsePage(reply.Body, c.prefix, prefix)
		if err != nil {
			return nil, err
		}
		if last.Name == "" {
			return all.All(), nil
		}
		if err := all.Add(page); err != nil {
			return nil, err
		}
		query.Set("marker", last.Name)
		if last.Version != "" {
			query.Set("version_marker", last.Version)
		}
	}
	return nil, fmt.Errorf("%w: its pages do not end", errNoListing)
}

// parsePage leaves out what can be no key, such as the dashboard's folders.
func parsePage(body []byte, root, prefix string) (page []store.Version, last entry, err error) {
	var entries []entry
	if json.Unmarshal(body, &entries) != nil || entries == nil {
		return nil, last, errNoListing
	}
	for _, last = range entries {
		// The time is in UTC, which only Ceph says.
		modified, err := time.Parse("2006-01-02T15:04:05", strings.TrimSuffix(last.Modified, "Z"))
		if err != nil || last.Name == "" || !strings.HasPrefix(last.Name, root+prefix) {
			return nil, last, errNoListing
		}
		if key := last.Name[len(root):]; store.CheckKey(key) == nil {
			page = append(page, store.Version{
				Object: store.Object{Key: key, Size: last.Bytes, Modified: modified}, ID: last.Version, Current: last.Latest, Marker: last.Type == markerType,
			})
		}
	}
	return page, last, nil
}

func (c *container) SetMaxListed(n int) { c.maxListed = n }
