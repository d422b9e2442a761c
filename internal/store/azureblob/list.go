package azureblob

import (
	"context"
	"encoding/xml"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

// directory is the type of the entries that an account with a hierarchical namespace adds.
const directory = "directory"

// page is one reply to a listing.
type page struct {
	XMLName    xml.Name `xml:"EnumerationResults"`
	Blobs      []blob   `xml:"Blobs>Blob"`
	NextMarker string
}

type blob struct {
	Name             string
	VersionID        string `xml:"VersionId"`
	IsCurrentVersion bool
	Size             int64    `xml:"Properties>Content-Length"`
	Modified         httpTime `xml:"Properties>Last-Modified"`
	ETag             string   `xml:"Properties>Etag"`
	Type             string   `xml:"Properties>ResourceType"`
}

type httpTime time.Time

func (t *httpTime) UnmarshalText(text []byte) error {
	parsed, err := http.ParseTime(string(text))
	*t = httpTime(parsed)
	return err
}

func (b blob) object() store.Object {
	return store.Object{Key: b.Name, Size: b.Size, Modified: time.Time(b.Modified)}
}

func (c *container) List(ctx context.Context, prefix string) ([]store.Object, error) {
	blobs, err := c.list(ctx, prefix, url.Values{})
	if err != nil {
		return nil, err
	}
	objects := make([]store.Object, len(blobs))
	for i, b := range blobs {
		objects[i] = b.object()
	}
	return store.Listing(objects), nil
}

// list follows a listing to its end. A page may be short, or even empty.
func (c *container) list(ctx context.Context, prefix string, query url.Values) ([]blob, error) {
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	all := store.Pages[blob]{Max: c.maxListed}
	for seen := map[string]bool{}; ; {
		p, err := c.page(ctx, prefix, query)
		if err == nil && seen[p.NextMarker] {
			err = errors.New("the server's pages go round in a circle")
		}
		if err == nil {
			err = all.Add(p.Blobs)
		}
		if err != nil {
			return nil, c.failure("listing", prefix, err)
		}
		if p.NextMarker == "" {
			return all.All(), nil
		}
		seen[p.NextMarker] = true
		query.Set("marker", p.NextMarker)
	}
}

// page returns only the blobs that are the store's, each named by its key.
func (c *container) page(ctx context.Context, prefix string, query url.Values) (page, error) {
	query.Set("restype", "container")
	query.Set("comp", "list")
	if c.prefix+prefix != "" {
		query.Set("prefix", c.prefix+prefix)
	}
	reply, err := c.client.Do(ctx, rest.Request{Method: http.MethodGet, URL: c.url + "?" + encodeQuery(query)})
	if err != nil {
		return page{}, err
	}
	return parsePage(reply.Body, c.prefix)
}

func parsePage(data []byte, prefix string) (page, error) {
	var p page
	if xml.Unmarshal(data, &p) != nil {
		return page{}, errNotAzure
	}
	ours := p.Blobs[:0]
	for _, b := range p.Blobs {
		var inside bool
		if b.Name, inside = strings.CutPrefix(b.Name, prefix); inside && store.CheckKey(b.Name) == nil && b.Type != directory {
			ours = append(ours, b)
		}
	}
	p.Blobs = ours
	return p, nil
}
