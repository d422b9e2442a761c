package s3

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"golang.org/x/sync/errgroup"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/store"
)

// writerTag is the metadata by which Create knows its own object.
const writerTag = "etcd-manager-writer"

// digest is a Content-MD5, with which the server refuses data damaged on the way.
func digest(data []byte) *string {
	sum := md5.Sum(data)
	return aws.String(base64.StdEncoding.EncodeToString(sum[:]))
}

func (b *bucket) putInput(key string, data []byte) *s3.PutObjectInput {
	return &s3.PutObjectInput{Bucket: &b.name, Key: b.object(key), Body: bytes.NewReader(data), ContentMD5: digest(data)}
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
		in := b.putInput(key, data)
		in.IfNoneMatch, in.Metadata = condition, map[string]string{writerTag: me}
		_, err := call(ctx, b, (*s3.Client).PutObject, in)
		return err
	}
	err := put(aws.String("*"))
	if status(err) == http.StatusNotImplemented || code(err) == "NotImplemented" {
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
	// Most objects are small, and should not cost a whole part's memory.
	first, last, err := store.Fill(make([]byte, 0, 64<<10), r)
	if err == nil && !last {
		first, last, err = store.Fill(append(make([]byte, 0, b.partSize), first...), r)
	}
	switch {
	case err != nil:
		return fmt.Errorf("writing %s/%s: %w", b, key, err)
	case !last:
		err = b.putInParts(ctx, client, key, first, r)
	case cap(first) < b.partSize:
		_, err = call(ctx, b, (*s3.Client).PutObject, b.putInput(key, first))
	default:
		_, err = client.PutObject(ctx, b.putInput(key, first))
	}
	return b.failure("writing", key, err)
}

// upload is the note that a multipart upload keeps in the store while it runs,
// so that Sweep aborts ours and never another program's.
type upload struct {
	Key string `json:"key"`
	ID  string `json:"uploadID"`
}

func (b *bucket) putInParts(ctx context.Context, client *s3.Client, key string, first []byte, r io.Reader) error {
	started, err := call(ctx, b, (*s3.Client).CreateMultipartUpload, &s3.CreateMultipartUploadInput{Bucket: &b.name, Key: b.object(key)})
	if err != nil {
		return err
	}
	u, noteKey := upload{key, aws.ToString(started.UploadId)}, store.PartialPrefix+rand.Text()
	note, err := fsutil.EncodeJSON(u)
	if err == nil {
		_, err = call(ctx, b, (*s3.Client).PutObject, b.putInput(noteKey, note))
	}
	var parts []types.CompletedPart
	if err == nil {
		parts, err = b.sendParts(ctx, client, u, first, r)
	}
	if err == nil {
		_, err = client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{
			Bucket: &b.name, Key: b.object(key), UploadId: &u.ID, MultipartUpload: &types.CompletedMultipartUpload{Parts: parts},
		})
	}
	// Tidy up even if ctx has ended, but briefly: Sweep does what is left.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err == nil || b.abort(ctx, u) == nil {
		_ = b.Delete(ctx, noteKey)
	}
	return err
}

// sendParts reads the next part while the earlier ones are on their way. The reader is one
// of the group, so that the first failure on either side ends both.
func (b *bucket) sendParts(ctx context.Context, client *s3.Client, u upload, first []byte, r io.Reader) ([]types.CompletedPart, error) {
	group, ctx := errgroup.WithContext(ctx)
	buffers := newPartBuffers(b.partSize)
	var parts []types.CompletedPart
	send := func(data []byte) {
		part := types.CompletedPart{PartNumber: aws.Int32(int32(len(parts) + 1)), ETag: new(string)}
		parts = append(parts, part)
		group.Go(func() error {
			defer buffers.giveBack(data)
			out, err := client.UploadPart(ctx, &s3.UploadPartInput{
				Bucket: &b.name, Key: b.object(u.Key), UploadId: &u.ID, PartNumber: part.PartNumber,
				Body: bytes.NewReader(data), ContentMD5: digest(data),
			})
			if err == nil {
				*part.ETag = aws.ToString(out.ETag)
			}
			return err
		})
	}
	group.Go(func() error {
		send(first)
		for {
			data, last, err := store.Fill(buffers.take(sizeOfPart(len(parts)+1, b.partSize)), store.ContextReader(ctx, r))
			if len(data) > 0 && len(parts) == maxParts {
				return fmt.Errorf("the object is larger than the 88 GiB that fit in %d parts: use a directory store", maxParts)
			}
			if err != nil || len(data) == 0 {
				return err
			}
			send(data)
			if last {
				return nil
			}
		}
	})
	err := group.Wait()
	return parts, err
}

func (b *bucket) abort(ctx context.Context, u upload) error {
	_, err := call(ctx, b, (*s3.Client).AbortMultipartUpload, &s3.AbortMultipartUploadInput{Bucket: &b.name, Key: b.object(u.Key), UploadId: &u.ID})
	if code(err) == "NoSuchUpload" {
		return nil
	}
	return b.failure("abandoning the upload of", u.Key, err)
}

func (b *bucket) Sweep(ctx context.Context, before time.Time) error {
	notes, err := b.list(ctx, store.PartialPrefix)
	if err != nil {
		return b.failure("listing", store.PartialPrefix, err)
	}
	for _, note := range notes {
		if !note.Modified.Before(before) {
			continue
		}
		if err := b.sweepUpload(ctx, note.Key); err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
	}
	return nil
}

func (b *bucket) sweepUpload(ctx context.Context, noteKey string) error {
	r, err := b.Get(ctx, noteKey)
	if err != nil {
		return err
	}
	defer r.Close()
	data, err := io.ReadAll(io.LimitReader(r, 64<<10))
	if err != nil {
		return err
	}
	u, err := fsutil.DecodeJSON[upload](noteKey, data)
	if err != nil || store.CheckKey(u.Key) != nil || u.ID == "" {
		return nil // Not a note that this release wrote, so not ours to remove.
	}
	if err := b.abort(ctx, u); err != nil {
		return err
	}
	return b.Delete(ctx, noteKey)
}
