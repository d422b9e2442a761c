package s3

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"etcd-manager/internal/store"
)

var (
	errNoListing = errors.New("the answer is not a listing: check that S3_ENDPOINT names an S3 service")
	errCutShort  = errors.New("the server cut the listing short, and gave no way to go on")
)

func (b *bucket) List(ctx context.Context, prefix string) ([]store.Object, error) {
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	all, err := b.list(ctx, prefix)
	if err != nil {
		return nil, b.failure("listing", prefix, err)
	}
	return store.Listing(all), nil
}

// list falls back on the first version of the call. Some servers, among them older Ceph
// and DigitalOcean's Spaces, answer the second with a first page and no usable token.
func (b *bucket) list(ctx context.Context, prefix string) ([]store.Object, error) {
	if !b.pagesByMarker.Load() {
		all, err := b.listByToken(ctx, prefix)
		if !errors.Is(err, errCutShort) && !notImplemented(err) {
			return all, err
		}
	}
	all, err := b.listByMarker(ctx, prefix)
	b.pagesByMarker.Store(err == nil)
	return all, err
}

func (b *bucket) listByToken(ctx context.Context, prefix string) ([]store.Object, error) {
	return b.listPages(func(token *string) (listPage, error) {
		p, err := call(ctx, b, (*s3.Client).ListObjectsV2, &s3.ListObjectsV2Input{Bucket: &b.name, Prefix: b.object(prefix), ContinuationToken: token})
		if err != nil {
			return listPage{}, err
		}
		return listPage{p.Name, p.IsTruncated, p.Contents, aws.ToString(p.NextContinuationToken)}, nil
	})
}

func (b *bucket) listByMarker(ctx context.Context, prefix string) ([]store.Object, error) {
	return b.listPages(func(marker *string) (listPage, error) {
		p, err := call(ctx, b, (*s3.Client).ListObjects, &s3.ListObjectsInput{Bucket: &b.name, Prefix: b.object(prefix), Marker: marker})
		if err != nil {
			return listPage{}, err
		}
		next := aws.ToString(p.NextMarker)
		if n := len(p.Contents); n > 0 && aws.ToBool(p.IsTruncated) {
			next = cmp.Or(next, aws.ToString(p.Contents[n-1].Key))
		}
		return listPage{p.Name, p.IsTruncated, p.Contents, next}, nil
	})
}

// listPage is an answer to either version of the call.
type listPage struct {
	bucket    *string
	truncated *bool
	objects   []types.Object
	next      string
}

// listPages reads each page from where the last one pointed, which is nil for the first.
func (b *bucket) listPages(read func(from *string) (listPage, error)) ([]store.Object, error) {
	all, seen := store.Pages[store.Object]{Max: b.maxListed}, map[string]bool{"": true}
	for from := (*string)(nil); ; {
		page, err := read(from)
		if err != nil {
			return nil, err
		}
		// The SDK reads any web page as a listing with nothing in it.
		if page.bucket == nil && page.truncated == nil {
			return nil, errNoListing
		}
		if err := all.Add(b.objects(page.objects)); err != nil {
			return nil, err
		}
		if !goesOn(page.truncated, page.next) {
			return all.All(), nil
		}
		if seen[page.next] {
			return nil, errCutShort
		}
		from, seen[page.next] = &page.next, true
	}
}

// goesOn reports whether a page has a successor. A server that does not say may still point to one.
func goesOn(truncated *bool, next string) bool {
	return aws.ToBool(truncated) || truncated == nil && next != ""
}

func (b *bucket) objects(page []types.Object) []store.Object {
	all := make([]store.Object, 0, len(page))
	for _, o := range page {
		if key, ok := b.key(o.Key); ok {
			all = append(all, store.Object{Key: key, Size: aws.ToInt64(o.Size), Modified: aws.ToTime(o.LastModified)})
		}
	}
	return all
}

// key undoes object, and is false for an object that cannot be the store's.
func (b *bucket) key(object *string) (string, bool) {
	key, ok := strings.CutPrefix(aws.ToString(object), b.prefix)
	return key, ok && store.CheckKey(key) == nil
}
