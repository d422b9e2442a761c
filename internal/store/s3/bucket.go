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
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"etcd-manager/internal/store"
)

// bucket keeps each key as an object under a prefix of an S3 bucket.
type bucket struct {
	scheme, name string
	prefix       string // Empty, or ends in a slash.
	timeout      time.Duration
	partSize     int // Of the first parts of an upload.
	maxListed    int
	onAWS        bool // No S3_ENDPOINT names another provider.
	acl          types.ObjectCannedACL

	base     *s3.Client
	metadata *imds.Client // Nil if a setting names the region to start from.

	// What the server has shown of itself.
	located                   atomic.Pointer[s3.Client]
	encryption                atomic.Pointer[encryption]
	numbersWrites             atomic.Pointer[store.Answer] // Whether our last write got a version's ID.
	pagesByMarker, equalParts atomic.Bool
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
	return b.get(ctx, key, nil)
}

func (b *bucket) get(ctx context.Context, key string, version *string) (io.ReadCloser, error) {
	client, err := b.client(ctx)
	if err != nil {
		return nil, b.failure("reading", key, err)
	}
	// The timeout covers the reply's start. The body may take as long as it keeps moving.
	ctx, cancel := context.WithCancelCause(context.WithValue(ctx, downloadKey{}, true))
	timer := time.AfterFunc(b.timeout, func() { cancel(context.DeadlineExceeded) })
	out, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: &b.name, Key: b.object(key), VersionId: version})
	timer.Stop()
	if err == nil {
		return &download{out.Body, b, key, cancel}, nil
	}
	defer cancel(nil)
	// A delete marker cannot be read.
	if absent(err) || version != nil && status(err) == http.StatusMethodNotAllowed {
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

func (b *bucket) Delete(ctx context.Context, key string) error {
	if err := store.CheckKey(key); err != nil {
		return err
	}
	return b.delete(ctx, key, nil)
}

func (b *bucket) delete(ctx context.Context, key string, version *string) error {
	_, err := call(ctx, b, (*s3.Client).DeleteObject, &s3.DeleteObjectInput{Bucket: &b.name, Key: b.object(key), VersionId: version})
	if absent(err) {
		return nil
	}
	return b.failure("deleting", key, err)
}

// Probe asks for what cannot succeed, and reads the permission from the kind of refusal.
// A real write would stay for good in a versioned or locked bucket, or if deletes are refused.
func (b *bucket) Probe(ctx context.Context) error {
	if _, err := b.List(ctx, store.ProbeKey); err != nil {
		return err
	}
	if body, err := b.Get(ctx, store.ProbeKey); err == nil {
		_ = body.Close() // Nothing was read.
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	client, err := b.client(ctx)
	if err != nil {
		return b.failure("writing", store.ProbeKey, err)
	}
	err = b.encrypted(ctx, func(header types.ServerSideEncryption) error {
		put := b.putInput(store.ProbeKey, []byte("probe"))
		put.ContentMD5, put.ServerSideEncryption = digest(nil), header
		_, err := client.PutObject(ctx, put, func(o *s3.Options) { o.Retryer = aws.NopRetryer{} })
		return err
	})
	switch {
	case err == nil: // This server does not check digests.
		return store.ProbedDelete(b.Delete(ctx, store.ProbeKey))
	case code(err) != "BadDigest" && code(err) != "InvalidDigest":
		return b.failure("writing", store.ProbeKey, err)
	}
	// Without the condition, a versioned bucket would gain a delete marker.
	_, err = client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &b.name, Key: b.object(store.ProbeKey), IfMatch: aws.String(`"0"`)})
	switch status(err) {
	case http.StatusNotFound, http.StatusPreconditionFailed, http.StatusNotImplemented, http.StatusBadRequest:
		return nil
	}
	return store.ProbedDelete(b.failure("deleting", store.ProbeKey, err))
}
