package gcs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

// trustListing is how long a listing shows that the bucket exists. Only an empty bucket can be deleted.
const trustListing = time.Minute

// bucket keeps each key as an object under a prefix.
type bucket struct {
	endpoint, name string
	prefix         string // Empty, or ends in a slash.
	chunkSize      int
	client         *rest.Client

	listed    atomic.Pointer[time.Time]
	maxListed int
}

// object is what we read of Google's description of one.
type object struct {
	Name        string            `json:"name"`
	Size        int64             `json:"size,string"`
	Generation  int64             `json:"generation,string"`
	TimeCreated time.Time         `json:"timeCreated"` // Unlike "updated", it stays when a hold or a storage class changes.
	Updated     time.Time         `json:"updated"`
	TimeDeleted time.Time         `json:"timeDeleted"`
	CRC32C      string            `json:"crc32c"`
	Metadata    map[string]string `json:"metadata"`
}

func (b *bucket) String() string { return strings.TrimSuffix("gs://"+b.name+"/"+b.prefix, "/") }

func (b *bucket) url(path string, query url.Values) string {
	return strings.TrimSuffix(b.endpoint+"/storage/v1/b/"+b.name+path+"?"+query.Encode(), "?")
}

func (b *bucket) objectURL(key string, query url.Values) string {
	return b.url("/o/"+url.PathEscape(b.prefix+key), query)
}

// read fetches a description.
func read[T any](ctx context.Context, b *bucket, url string) (value T, err error) {
	reply, err := b.client.Do(ctx, rest.Request{Method: http.MethodGet, URL: url})
	if err == nil && json.Unmarshal(reply.Body, &value) != nil {
		err = errNotStorage
	}
	return value, err
}

func (b *bucket) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if err := store.CheckKey(key); err != nil {
		return nil, err
	}
	return b.download(ctx, key, url.Values{})
}

func (b *bucket) download(ctx context.Context, key string, query url.Values) (io.ReadCloser, error) {
	query.Set("alt", "media")
	// Without the header, Google would unpack an object that someone uploaded with an encoding.
	request := rest.Request{Method: http.MethodGet, URL: b.objectURL(key, query), Header: http.Header{"Accept-Encoding": {"gzip"}}}
	body, err := b.client.Open(ctx, request, fmt.Sprintf("reading %s/%s", b, key))
	if err == nil {
		return body, nil
	}
	if rest.Status(err) == http.StatusNotFound {
		if err = b.checkExists(ctx); err == nil {
			return nil, fmt.Errorf("%s/%s: %w", b, key, store.ErrNotFound)
		}
	}
	return nil, b.failure(reading, key, err)
}

// checkExists tells a missing object from a missing bucket or a wrong server, which give a 404 too.
func (b *bucket) checkExists(ctx context.Context) error {
	if at := b.listed.Load(); at != nil && time.Since(*at) < trustListing {
		return nil
	}
	_, err := b.list(ctx, store.ProbeKey, url.Values{})
	return err
}

func (b *bucket) List(ctx context.Context, prefix string) ([]store.Object, error) {
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	listed, err := b.list(ctx, prefix, url.Values{})
	if err != nil {
		return nil, b.failure(listing, prefix, err)
	}
	var all []store.Object
	for _, o := range listed {
		all = append(all, b.describe(o))
	}
	return store.Listing(all), nil
}

func (b *bucket) describe(o object) store.Object {
	return store.Object{Key: strings.TrimPrefix(o.Name, b.prefix), Size: o.Size, Modified: cmp.Or(o.TimeCreated, o.Updated)}
}

func (b *bucket) list(ctx context.Context, prefix string, query url.Values) ([]object, error) {
	all := store.Pages[object]{Max: b.maxListed}
	query.Set("prefix", b.prefix+prefix)
	query.Set("fields", "kind,nextPageToken,items(name,size,generation,timeCreated,updated,timeDeleted)")
	for seen := map[string]bool{}; ; {
		page, err := read[struct {
			Kind, NextPageToken string
			Items               []object
		}](ctx, b, b.url("/o", query))
		switch {
		case err != nil:
			return nil, err
		case page.Kind != "storage#objects":
			return nil, errNotStorage
		case seen[page.NextPageToken]:
			return nil, errors.New("the server cut the listing short, and gave no way to go on")
		}
		ours := slices.DeleteFunc(page.Items, func(o object) bool {
			key, ok := strings.CutPrefix(o.Name, b.prefix)
			return !ok || store.CheckKey(key) != nil
		})
		if err := all.Add(ours); err != nil {
			return nil, err
		}
		if page.NextPageToken == "" {
			b.listed.Store(new(time.Now()))
			return all.All(), nil
		}
		seen[page.NextPageToken] = true
		query.Set("pageToken", page.NextPageToken)
	}
}

func (b *bucket) Delete(ctx context.Context, key string) error {
	if err := store.CheckKey(key); err != nil {
		return err
	}
	return b.remove(ctx, key, nil)
}

func (b *bucket) remove(ctx context.Context, key string, query url.Values) error {
	_, err := b.client.Do(ctx, rest.Request{Method: http.MethodDelete, URL: b.objectURL(key, query)})
	if rest.Status(err) == http.StatusNotFound {
		err = b.checkExists(ctx)
	}
	return b.failure(deleting, key, err)
}

// Sweep has no work: an unfinished upload cannot be seen, and Google drops it after a week.
func (b *bucket) Sweep(ctx context.Context, _ time.Time) error { return ctx.Err() }

// Probe asks for what cannot succeed, and reads the permission from the kind of refusal.
// A real write would stay in a versioned or locked bucket.
func (b *bucket) Probe(ctx context.Context) error {
	if _, err := b.List(ctx, store.ProbeKey); err != nil {
		return err
	}
	if body, err := b.Get(ctx, store.ProbeKey); err == nil {
		_ = body.Close() // Nothing was read.
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	err := b.putWhole(ctx, store.ProbeKey, nil, nil, url.Values{"ifGenerationMatch": {"1"}})
	if rest.Status(err) == http.StatusPreconditionFailed {
		err = nil
	}
	return cmp.Or(b.failure(writing, store.ProbeKey, err), store.ProbedDelete(b.Delete(ctx, store.ProbeKey)))
}
