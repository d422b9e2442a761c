// Package azureblob is the kind of store that keeps each key as a block blob in Azure Blob Storage.
package azureblob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

// apiVersion has tokens, versions and immutability, and is old enough for every Azure cloud.
const apiVersion = "2021-12-02"

// container keeps each key as a blob under a prefix.
type container struct {
	account, name string
	root          string // The store's URL without the prefix, in the form in which it was given.
	prefix        string // Empty, or ends in a slash.
	url           string
	client        *rest.Client
	accessFix     string // What to do about a refusal of these credentials.
	blockSize     int
	maxListed     int
}

func (c *container) String() string { return strings.TrimSuffix(c.root+"/"+c.prefix, "/") }

// request is about one blob.
func (c *container) request(method, key string, query url.Values) rest.Request {
	parts := strings.Split(c.prefix+key, "/")
	for i, part := range parts {
		parts[i] = strings.ReplaceAll(url.QueryEscape(part), "+", "%20")
	}
	target := c.url + "/" + strings.Join(parts, "/")
	if len(query) > 0 {
		target += "?" + encodeQuery(query)
	}
	return rest.Request{Method: method, URL: target, Header: http.Header{}}
}

func (c *container) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if err := store.CheckKey(key); err != nil {
		return nil, err
	}
	return c.open(ctx, key, c.request(http.MethodGet, key, nil))
}

func (c *container) open(ctx context.Context, key string, r rest.Request) (io.ReadCloser, error) {
	body, err := c.client.Open(ctx, r, fmt.Sprintf("reading %s/%s", c, key))
	switch {
	case err != nil && !absent(err):
		return nil, c.failure("reading", key, err)
	case err != nil:
	case body.Header.Get("X-Ms-Blob-Type") == "":
		return nil, c.failure("reading", key, errors.Join(errNotAzure, body.Close()))
	case body.Header.Get("X-Ms-Resource-Type") != directory:
		return body, nil
	default:
		_ = body.Close() // Nothing was read.
	}
	return nil, fmt.Errorf("%s/%s: %w", c, key, store.ErrNotFound)
}

func (c *container) Delete(ctx context.Context, key string) error {
	if err := store.CheckKey(key); err != nil {
		return err
	}
	return c.failure("deleting", key, c.remove(ctx, c.request(http.MethodDelete, key, nil)))
}

func (c *container) remove(ctx context.Context, r rest.Request) error {
	if err := c.change(ctx, r); !absent(err) {
		return err
	}
	return nil
}

// change makes a write or a delete. Azure confirms neither with 200, as any web server might.
func (c *container) change(ctx context.Context, r rest.Request) error {
	reply, err := c.client.Do(ctx, r)
	if err == nil && reply.Status == http.StatusOK {
		return errNotAzure
	}
	return err
}

// Sweep has no work: Azure drops the blocks of an unfinished upload after a week.
func (c *container) Sweep(context.Context, time.Time) error { return nil }

// Probe asks for what cannot succeed, and reads the permission from the kind of refusal.
// A real write would stay for good in an account that keeps versions, or in an immutable container.
func (c *container) Probe(ctx context.Context) error {
	if _, err := c.List(ctx, store.ProbeKey); err != nil {
		return err
	}
	if body, err := c.Get(ctx, store.ProbeKey); err == nil {
		_ = body.Close() // Nothing was read.
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	put := c.putBlob(store.ProbeKey, []byte("probe"))
	put.Header.Set("Content-Md5", digest(nil))
	switch err := c.change(ctx, put); {
	case err == nil: // This server does not check digests.
		return store.ProbedDelete(c.Delete(ctx, store.ProbeKey))
	case code(err) != "Md5Mismatch" && code(err) != "InvalidOperation": // The second is Azurite's.
		return c.failure("writing", store.ProbeKey, err)
	}
	return store.ProbedDelete(c.Delete(ctx, store.ProbeKey))
}
