package swift

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

var (
	_ store.Versioner = (*container)(nil)
	_ store.Describer = (*container)(nil)
)

func (c *container) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if err := store.CheckKey(key); err != nil {
		return nil, err
	}
	return c.open(ctx, key, "")
}

func (c *container) GetVersion(ctx context.Context, key, id string) (io.ReadCloser, error) {
	if err := store.CheckVersion(key, id); err != nil {
		return nil, err
	}
	return c.open(ctx, key, id)
}

func (c *container) open(ctx context.Context, key, version string) (io.ReadCloser, error) {
	r, err := c.resolve(ctx, rest.Request{Method: http.MethodGet, URL: c.at(key, version), Header: newest()})
	if err != nil {
		return nil, c.failure("reading", key, err)
	}
	body, err := c.client.Open(ctx, r, fmt.Sprintf("reading %s/%s", c, key))
	if err != nil {
		return nil, c.failure("reading", key, c.absent(ctx, err))
	}
	return body, nil
}

// Delete leaves the segments of a large object to Sweep, since an old version may still need them.
func (c *container) Delete(ctx context.Context, key string) error {
	if err := store.CheckKey(key); err != nil {
		return err
	}
	return c.failure("deleting", key, c.remove(ctx, key, ""))
}

func (c *container) DeleteVersion(ctx context.Context, key, id string) error {
	if err := store.CheckVersion(key, id); err != nil {
		return err
	}
	return c.failure("deleting", key, c.remove(ctx, key, id))
}

func (c *container) remove(ctx context.Context, key, version string) error {
	_, err := c.do(ctx, c.client, rest.Request{Method: http.MethodDelete, URL: c.at(key, version)})
	if err = c.absent(ctx, err); errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

// Probe writes with a wrong digest, which Swift refuses only once it has allowed the write.
// Whoever may write may delete.
func (c *container) Probe(ctx context.Context) error {
	if _, err := c.List(ctx, store.ProbeKey); err != nil {
		return err
	}
	if _, err := c.head(ctx, c.path(store.ProbeKey)); err != nil && rest.Status(err) != http.StatusNotFound {
		return c.failure("reading", store.ProbeKey, err)
	}
	version, err := c.write(ctx, store.ProbeKey, []byte("probe"), http.Header{"Etag": {digest(nil)}})
	switch {
	case err == nil: // This server does not check digests.
		err = c.remove(ctx, store.ProbeKey, version)
	case rest.Status(err) == http.StatusUnprocessableEntity:
		err = nil
	}
	return c.failure("writing", store.ProbeKey, err)
}

// Protection leaves locks and encryption unknown, since Swift's API tells of neither.
func (c *container) Protection(ctx context.Context) (p store.Protection, err error) {
	header, err := c.head(ctx, c.path(""))
	if rest.Status(err) == http.StatusForbidden {
		return p, nil
	}
	if err != nil {
		return p, c.failure("describing", "", err)
	}
	// The older X-Versions-Location keeps what is overwritten, but not what is deleted.
	p.Versioned = store.No
	if strings.EqualFold(header.Get("X-Versions-Enabled"), "true") || header.Get("X-History-Location") != "" {
		p.Versioned = store.Yes
	}
	for grant := range strings.SplitSeq(header.Get("X-Container-Read"), ",") {
		// Anyone can send any referrer, and *:* is every user of the cloud.
		if grant = strings.TrimSpace(grant); grant == "*:*" || strings.HasPrefix(grant, ".r:") && !strings.HasPrefix(grant, ".r:-") {
			p.Public = store.Yes
			return p, nil
		}
	}
	// Only the account's owner is shown the ACL.
	if _, err := c.head(ctx, ""); err == nil {
		p.Public = store.No
	} else if rest.Status(err) == 0 {
		return p, c.failure("describing", "", err)
	}
	return p, nil
}
