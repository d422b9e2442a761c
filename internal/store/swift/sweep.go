package swift

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

// upload is what the segments of one Put have in common. Any other leftover has no ID.
type upload struct{ key, id string }

func uploadOf(leftover string) upload {
	folder, name := path.Split(leftover)
	name, isSegment := strings.CutPrefix(name, store.PartialPrefix+segmentWord)
	if parts := strings.SplitN(name, "-", 3); isSegment && len(parts) == 3 {
		return upload{folder + parts[2], parts[0]}
	}
	return upload{key: leftover}
}

// Sweep also removes the segments of large objects that were deleted or overwritten.
func (c *container) Sweep(ctx context.Context, before time.Time) error {
	return c.failure("sweeping", "", c.sweep(ctx, before))
}

func (c *container) sweep(ctx context.Context, before time.Time) error {
	all, err := c.list(ctx, "", true)
	if err != nil {
		return err
	}
	leftovers := map[upload][]store.Version{}
	for _, v := range all {
		if u := uploadOf(v.Key); store.IsPartial(v.Object) {
			leftovers[u] = append(leftovers[u], v)
		}
	}
	for u, parts := range leftovers {
		if slices.ContainsFunc(parts, func(v store.Version) bool { return !v.Modified.Before(before) }) {
			continue
		}
		if needed, err := c.needed(ctx, u, all); err != nil {
			return err
		} else if needed {
			continue
		}
		for _, v := range parts {
			if err := c.remove(ctx, v.Key, v.ID); err != nil {
				return err
			}
		}
	}
	return nil
}

// needed reports whether some version of an upload's key is made of its segments. The current
// one is asked for whether or not it is listed, since a listing may lag.
func (c *container) needed(ctx context.Context, u upload, all []store.Version) (bool, error) {
	if u.id == "" {
		return false, nil
	}
	paths := []string{c.path(u.key)}
	for _, v := range all {
		if v.Key == u.key && v.ID != "" && !v.Marker {
			paths = append(paths, c.at(v.Key, v.ID))
		}
	}
	for _, path := range paths {
		manifest, err := c.manifest(ctx, path)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return false, err
		}
		if bytes.Contains(manifest, []byte(u.id)) {
			return true, nil
		}
	}
	return false, nil
}

// manifest is empty unless the object is a large one.
func (c *container) manifest(ctx context.Context, path string) ([]byte, error) {
	header, err := c.head(ctx, path)
	if err != nil || !strings.EqualFold(header.Get("X-Static-Large-Object"), "true") {
		return nil, c.absent(ctx, err)
	}
	separator := "?"
	if strings.Contains(path, "?") {
		separator = "&"
	}
	reply, err := c.do(ctx, c.client, rest.Request{Method: http.MethodGet, URL: path + separator + "multipart-manifest=get", Header: newest()})
	return reply.Body, c.absent(ctx, err)
}
