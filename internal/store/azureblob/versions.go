package azureblob

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

var (
	_ store.Versioner = (*container)(nil)
	_ store.Describer = (*container)(nil)
)

// etagID starts the ID that we give a blob which was written while versioning was off.
const etagID = "etag:"

func withVersions() url.Values { return url.Values{"include": {"versions"}} }

func (b blob) current() bool { return b.IsCurrentVersion || b.VersionID == "" }

// Versions has no markers. Azure does not say when a blob was deleted, so the end of
// its last version is given as the present, which is the latest that it can be.
func (c *container) Versions(ctx context.Context, prefix string) ([]store.Version, error) {
	blobs, err := c.list(ctx, prefix, withVersions())
	if err != nil {
		return nil, err
	}
	blobs = slices.DeleteFunc(blobs, func(b blob) bool { return store.IsPartial(b.object()) })
	// A version's ID is the time at which it was made, in a form that sorts.
	slices.SortFunc(blobs, func(a, b blob) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), model.TrueFirst(!a.current(), !b.current()), cmp.Compare(a.VersionID, b.VersionID))
	})
	versions := make([]store.Version, len(blobs))
	for i, b := range blobs {
		v := store.Version{Object: b.object(), ID: cmp.Or(b.VersionID, etagID+strings.Trim(b.ETag, `"`)), Current: b.current()}
		if i+1 < len(blobs) && blobs[i+1].Name == b.Name {
			v.Ended = time.Time(blobs[i+1].Modified)
		} else if !v.Current {
			v.Ended = time.Now()
		}
		versions[i] = v
	}
	return versions, nil
}

func (c *container) versionRequest(method, key, id string) rest.Request {
	etag, ok := strings.CutPrefix(id, etagID)
	if !ok {
		return c.request(method, key, url.Values{"versionid": {id}})
	}
	r := c.request(method, key, nil)
	r.Header.Set("If-Match", `"`+etag+`"`)
	return r
}

func (c *container) GetVersion(ctx context.Context, key, id string) (io.ReadCloser, error) {
	if err := store.CheckVersion(key, id); err != nil {
		return nil, err
	}
	return c.open(ctx, key, c.versionRequest(http.MethodGet, key, id))
}

func (c *container) DeleteVersion(ctx context.Context, key, id string) error {
	if err := store.CheckVersion(key, id); err != nil {
		return err
	}
	r := c.versionRequest(http.MethodDelete, key, id)
	err := c.remove(ctx, r)
	if code(err) == "OperationNotAllowedOnRootBlob" {
		if err = c.retire(ctx, key, id); err == nil {
			err = c.remove(ctx, r)
		}
	}
	if err = c.failure("deleting a version of", key, err); errors.Is(err, store.ErrDenied) {
		return fmt.Errorf("%w; deleting versions takes the role Storage Blob Data Owner", err)
	}
	return err
}

// retire makes the current version a previous one, which alone can be deleted by its ID.
// It goes by the ETag, so that it never deletes a blob that was written since.
func (c *container) retire(ctx context.Context, key, id string) error {
	found, err := c.client.Do(ctx, c.versionRequest(http.MethodHead, key, id))
	if absent(err) {
		return nil
	} else if err != nil {
		return err
	}
	return c.remove(ctx, c.versionRequest(http.MethodDelete, key, etagID+strings.Trim(found.Header.Get("Etag"), `"`)))
}

func (c *container) Protection(ctx context.Context) (store.Protection, error) {
	// Azure encrypts every account, and that cannot be turned off.
	p := store.Protection{Encrypted: store.Yes}
	reply, err := c.client.Do(ctx, rest.Request{Method: http.MethodGet, URL: c.url + "?restype=container"})
	if err == nil {
		has := func(name string) bool { return reply.Header.Get("X-Ms-"+name) == "true" }
		p.Public, p.Locked = answer(reply.Header.Get("X-Ms-Blob-Public-Access") != ""), answer(has("Has-Immutability-Policy") || has("Has-Legal-Hold"))
		if has("Immutable-Storage-With-Versioning-Enabled") && p.Locked == store.No {
			p.Locked = store.Unknown // The policy may be the account's.
		}
	}
	if err == nil || rest.Status(err) == http.StatusForbidden {
		p.Versioned, err = c.versioned(ctx)
	}
	if err != nil && rest.Status(err) != http.StatusForbidden && !errors.Is(c.explain(err), errors.ErrUnsupported) {
		return store.Protection{}, c.failure("examining", "", err)
	}
	return p, nil
}

// versioned goes by the newest blob on a listing's first page. The setting itself is the
// account's, which a role for its data cannot read.
func (c *container) versioned(ctx context.Context) (store.Answer, error) {
	p, err := c.page(ctx, "", withVersions())
	current := slices.DeleteFunc(p.Blobs, func(b blob) bool { return !b.current() })
	if err != nil || len(current) == 0 {
		return store.Unknown, err
	}
	newest := slices.MaxFunc(current, func(a, b blob) int { return time.Time(a.Modified).Compare(time.Time(b.Modified)) })
	return answer(newest.VersionID != ""), nil
}

func answer(yes bool) store.Answer {
	if yes {
		return store.Yes
	}
	return store.No
}

func (c *container) SetMaxListed(n int) { c.maxListed = n }
