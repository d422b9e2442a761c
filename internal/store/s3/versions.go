package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

var _ store.Versioner = (*bucket)(nil)

// nullVersion is the ID of what was written while the bucket kept no versions.
const nullVersion = "null"

var errNoVersions = fmt.Errorf("the server does not list versions: %w", errors.ErrUnsupported)

func (b *bucket) Versions(ctx context.Context, prefix string) ([]store.Version, error) {
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	all, err := b.listVersions(ctx, prefix)
	if err == nil && len(all) == 0 {
		all, err = b.confirmNoVersions(ctx, prefix)
	}
	if err != nil {
		return nil, b.failure("listing the versions of", prefix, err)
	}
	// The server lists the newest first, and that decides between versions of one second.
	slices.Reverse(all)
	slices.SortStableFunc(all, func(a, b store.Version) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), model.TrueFirst(!a.Current, !b.Current), a.Modified.Compare(b.Modified))
	})
	return slices.DeleteFunc(all, func(v store.Version) bool { return store.IsPartial(v.Object) }), nil
}

// confirmNoVersions catches a server that takes the request for a plain listing, in which the SDK finds no versions.
func (b *bucket) confirmNoVersions(ctx context.Context, prefix string) ([]store.Version, error) {
	objects, err := b.list(ctx, prefix)
	if err != nil || len(objects) == 0 {
		return nil, err
	}
	all, err := b.listVersions(ctx, prefix) // The objects may be new.
	if err == nil && len(all) == 0 {
		return nil, errNoVersions
	}
	return all, err
}

func (b *bucket) listVersions(ctx context.Context, prefix string) ([]store.Version, error) {
	all := store.Pages[store.Version]{Max: b.maxListed}
	var found []store.Version
	add := func(object, id *string, modified *time.Time, v store.Version) {
		var ours bool
		if v.Key, ours = b.key(object); ours {
			v.ID, v.Modified = cmp.Or(aws.ToString(id), nullVersion), aws.ToTime(modified)
			found = append(found, v)
		}
	}
	in, seen := s3.ListObjectVersionsInput{Bucket: &b.name, Prefix: b.object(prefix)}, map[[2]string]bool{{}: true}
	for {
		page, err := call(ctx, b, (*s3.Client).ListObjectVersions, &in)
		switch {
		case notImplemented(err), code(err) == "MethodNotAllowed":
			return nil, errNoVersions
		case err != nil:
			return nil, err
		case page.Name == nil && page.IsTruncated == nil:
			return nil, errNoListing
		}
		found = found[:0]
		for _, m := range page.DeleteMarkers {
			add(m.Key, m.VersionId, m.LastModified, store.Version{Current: aws.ToBool(m.IsLatest), Marker: true})
		}
		for _, v := range page.Versions {
			add(v.Key, v.VersionId, v.LastModified, store.Version{Current: aws.ToBool(v.IsLatest), Object: store.Object{Size: aws.ToInt64(v.Size)}})
		}
		if err := all.Add(found); err != nil {
			return nil, err
		}
		next := [2]string{aws.ToString(page.NextKeyMarker), aws.ToString(page.NextVersionIdMarker)}
		switch {
		case !goesOn(page.IsTruncated, next[0]):
			return all.All(), nil
		case seen[next]:
			return nil, errCutShort
		}
		in.KeyMarker, in.VersionIdMarker, seen[next] = &next[0], nil, true
		if next[1] != "" { // S3 refuses an empty one.
			in.VersionIdMarker = &next[1]
		}
	}
}

func (b *bucket) GetVersion(ctx context.Context, key, id string) (io.ReadCloser, error) {
	if err := store.CheckVersion(key, id); err != nil {
		return nil, err
	}
	return b.get(ctx, key, &id)
}

func (b *bucket) DeleteVersion(ctx context.Context, key, id string) error {
	if err := store.CheckVersion(key, id); err != nil {
		return err
	}
	return b.delete(ctx, key, &id)
}

func (b *bucket) SetMaxListed(n int) { b.maxListed = n }
