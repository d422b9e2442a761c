// Package s3 is the kind of store that keeps each key as an object, on AWS or on any service with its API.
package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"etcd-manager/internal/store"
)

// bucket keeps each key as an object under a prefix of an S3 bucket.
type bucket struct {
	scheme, name string
	prefix       string // Empty, or ends in a slash.
	timeout      time.Duration
	partSize     int // Of the first parts of an upload.

	base    *s3.Client
	located atomic.Pointer[s3.Client]
}

func (b *bucket) String() string {
	return strings.TrimSuffix(b.scheme+"://"+b.name+"/"+b.prefix, "/")
}

func (b *bucket) object(key string) *string { return aws.String(b.prefix + key) }

// call makes one small request, within the timeout.
func call[In, Out any](ctx context.Context, b *bucket,
	method func(*s3.Client, context.Context, In, ...func(*s3.Options)) (Out, error), in In,
) (out Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	client, err := b.client(ctx)
	if err != nil {
		return out, err
	}
	return method(client, ctx, in)
}

func (b *bucket) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if err := store.CheckKey(key); err != nil {
		return nil, err
	}
	client, err := b.client(ctx)
	if err != nil {
		return nil, b.failure("reading", key, err)
	}
	// The timeout covers the reply's start. The body may take as long as it keeps moving.
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(b.timeout, func() { cancel(context.DeadlineExceeded) })
	out, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: b.object(key)})
	timer.Stop()
	if err == nil {
		return &download{out.Body, b, key, cancel}, nil
	}
	defer cancel(nil)
	if code(err) == "NoSuchKey" {
		return nil, fmt.Errorf("%s/%s: %w", b, key, store.ErrNotFound)
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return nil, b.failure("reading", key, err)
}

type download struct {
	body   io.ReadCloser
	bucket *bucket
	key    string
	cancel context.CancelCauseFunc
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.body.Read(p)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		// Passed on, it would tell a decoder that the object itself is cut short.
		err = errors.New("the connection was lost")
	case err == nil, errors.Is(err, io.EOF):
		return n, err
	}
	return n, d.bucket.failure("reading", d.key, err)
}

func (d *download) Close() error {
	defer d.cancel(nil)
	return d.body.Close()
}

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

func (b *bucket) list(ctx context.Context, prefix string) (all []store.Object, err error) {
	in := s3.ListObjectsV2Input{Bucket: &b.name, Prefix: b.object(prefix)}
	for {
		page, err := call(ctx, b, (*s3.Client).ListObjectsV2, &in)
		if err != nil {
			return nil, err
		}
		// The SDK reads any web page as a listing with nothing in it.
		if page.Name == nil && page.IsTruncated == nil {
			return nil, errors.New("the answer is not a listing: check that S3_ENDPOINT names an S3 service")
		}
		for _, o := range page.Contents {
			if key, ok := strings.CutPrefix(aws.ToString(o.Key), b.prefix); ok && store.CheckKey(key) == nil {
				all = append(all, store.Object{Key: key, Size: aws.ToInt64(o.Size), Modified: aws.ToTime(o.LastModified)})
			}
		}
		if !aws.ToBool(page.IsTruncated) {
			return all, nil
		}
		if next := aws.ToString(page.NextContinuationToken); next == "" || next == aws.ToString(in.ContinuationToken) {
			return nil, errors.New("the server cut the listing short, and gave no way to go on")
		}
		in.ContinuationToken = page.NextContinuationToken
	}
}

func (b *bucket) Delete(ctx context.Context, key string) error {
	if err := store.CheckKey(key); err != nil {
		return err
	}
	_, err := call(ctx, b, (*s3.Client).DeleteObject, &s3.DeleteObjectInput{Bucket: &b.name, Key: b.object(key)})
	if code(err) == "NoSuchKey" {
		return nil
	}
	return b.failure("deleting", key, err)
}

// probeKey is one that no listing shows.
const probeKey = store.PartialPrefix + "probe"

// Probe asks for what cannot succeed, and reads the permission from the kind of refusal.
// A real write would stay for good in a versioned or locked bucket, or if deletes are refused.
func (b *bucket) Probe(ctx context.Context) error {
	if _, err := b.List(ctx, probeKey); err != nil {
		return err
	}
	if body, err := b.Get(ctx, probeKey); err == nil {
		_ = body.Close() // Nothing was read.
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	client, err := b.client(ctx)
	if err != nil {
		return b.failure("writing", probeKey, err)
	}
	put := b.putInput(probeKey, []byte("probe"))
	put.ContentMD5 = digest(nil)
	_, err = client.PutObject(ctx, put, func(o *s3.Options) { o.Retryer = aws.NopRetryer{} })
	switch {
	case err == nil: // This server does not check digests.
		return b.Delete(ctx, probeKey)
	case code(err) != "BadDigest" && code(err) != "InvalidDigest":
		return b.failure("writing", probeKey, err)
	}
	// Without the condition, a versioned bucket would gain a delete marker.
	_, err = client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: b.object(probeKey), IfMatch: aws.String(`"0"`)})
	switch status(err) {
	case http.StatusNotFound, http.StatusPreconditionFailed, http.StatusNotImplemented, http.StatusBadRequest:
		return nil
	}
	return b.failure("deleting", probeKey, err)
}
