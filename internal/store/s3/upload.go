package s3

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"etcd-manager/internal/store"
)

// writerTag is the metadata by which a write knows its own object.
const writerTag = "etcd-manager-writer"

// digest is a Content-MD5, with which the server refuses data damaged on the way.
func digest(data []byte) *string {
	sum := md5.Sum(data)
	return aws.String(base64.StdEncoding.EncodeToString(sum[:]))
}

func (b *bucket) putInput(key string, data []byte) *s3.PutObjectInput {
	return &s3.PutObjectInput{Bucket: &b.name, Key: b.object(key), Body: bytes.NewReader(data), ContentMD5: digest(data), ACL: b.acl}
}

// putSmall stores data in one request, within the timeout. Change, if set, adds to the request.
func (b *bucket) putSmall(ctx context.Context, key string, data []byte, change func(*s3.PutObjectInput)) (out *s3.PutObjectOutput, err error) {
	err = b.encrypted(ctx, func(header types.ServerSideEncryption) (err error) {
		in := b.putInput(key, data)
		in.ServerSideEncryption = header
		if change != nil {
			change(in)
		}
		out, err = call(ctx, b, (*s3.Client).PutObject, in)
		return err
	})
	if err == nil {
		numbered := answer(out.VersionId != nil && *out.VersionId != nullVersion)
		b.numbersWrites.Store(&numbered)
	}
	return out, err
}

// Create is atomic where the server honours If-None-Match. Where it ignores or
// refuses that header, the looks before and after still keep an existing object,
// but two writers within one round trip of each other may both succeed.
func (b *bucket) Create(ctx context.Context, key string, data []byte) error {
	if err := store.CheckKey(key); err != nil {
		return err
	}
	return b.failure("creating", key, b.create(ctx, key, data))
}

func (b *bucket) create(ctx context.Context, key string, data []byte) error {
	if _, exists, err := b.writer(ctx, key); err != nil {
		return err
	} else if exists {
		return store.ErrExists
	}
	me := rand.Text()
	put := func(condition *string) error {
		_, err := b.putSmall(ctx, key, data, func(in *s3.PutObjectInput) { in.IfNoneMatch, in.Metadata = condition, map[string]string{writerTag: me} })
		return err
	}
	err := put(aws.String("*"))
	if notImplemented(err) {
		err = put(nil)
	}
	// A refusal may be of our own retry, after the first reply was lost.
	refused := status(err) == http.StatusPreconditionFailed
	if err != nil && !refused {
		return err
	}
	writer, _, err := b.writer(ctx, key)
	if err == nil && writer != me && (refused || writer != "") {
		return store.ErrExists
	}
	return err
}

func (b *bucket) writer(ctx context.Context, key string) (writer string, exists bool, err error) {
	out, err := call(ctx, b, (*s3.Client).HeadObject, &s3.HeadObjectInput{Bucket: &b.name, Key: b.object(key)})
	if status(err) == http.StatusNotFound {
		return "", false, nil
	} else if err != nil {
		return "", false, err
	}
	return out.Metadata[writerTag], true, nil
}

func (b *bucket) Put(ctx context.Context, key string, r io.Reader) error {
	if err := store.CheckKey(key); err != nil {
		return err
	}
	client, err := b.client(ctx)
	if err != nil {
		return b.failure("writing", key, err)
	}
	r = store.ContextReader(ctx, r)
	first, last, err := store.FirstPart(r, b.partSize)
	switch {
	case err != nil:
		return fmt.Errorf("writing %s/%s: %w", b, key, err)
	case !last:
		err = b.putInParts(ctx, client, key, first, r)
	case cap(first) < b.partSize:
		_, err = b.putSmall(ctx, key, first, nil)
	default:
		err = b.encrypted(ctx, func(header types.ServerSideEncryption) error {
			in := b.putInput(key, first)
			in.ServerSideEncryption = header
			_, err := client.PutObject(ctx, in)
			return err
		})
	}
	return b.failure("writing", key, err)
}
