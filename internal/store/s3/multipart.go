package s3

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"golang.org/x/sync/errgroup"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/store"
)

// upload is the note that a multipart upload keeps in the store while it runs,
// so that Sweep aborts ours and never another program's.
type upload struct {
	Key string `json:"key"`
	ID  string `json:"uploadID"`
}

func (b *bucket) putInParts(ctx context.Context, client *s3.Client, key string, first []byte, r io.Reader) error {
	var started *s3.CreateMultipartUploadOutput
	me := rand.Text()
	err := b.encrypted(ctx, func(header types.ServerSideEncryption) (err error) {
		started, err = call(ctx, b, (*s3.Client).CreateMultipartUpload, &s3.CreateMultipartUploadInput{
			Bucket: &b.name, Key: b.object(key), ACL: b.acl, ServerSideEncryption: header, Metadata: map[string]string{writerTag: me},
		})
		return err
	})
	if err != nil {
		return err
	}
	u, noteKey := upload{key, aws.ToString(started.UploadId)}, store.PartialPrefix+rand.Text()
	note, err := fsutil.EncodeJSON(u)
	var noted *s3.PutObjectOutput
	if err == nil {
		noted, err = b.putSmall(ctx, noteKey, note, nil)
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
	// The refusal may be of our own retry, after the first reply was lost.
	if code(err) == "NoSuchUpload" {
		if writer, _, headErr := b.writer(ctx, key); headErr == nil && writer == me {
			err = nil
		}
	}
	if code(err) == "InvalidPart" && len(parts) > firstParts {
		b.equalParts.Store(true) // The server may have minded their sizes, so the next upload tries this.
	}
	// Tidy up even if ctx has ended, but briefly: Sweep does what is left.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err == nil || b.abort(ctx, u) == nil {
		// A plain delete would leave a version and a marker, but is all that a lock allows.
		if noted == nil || noted.VersionId == nil || b.delete(ctx, noteKey, noted.VersionId) != nil {
			_ = b.Delete(ctx, noteKey)
		}
	}
	return err
}

// sendParts reads the next part while the earlier ones are on their way. The reader is one
// of the group, so that the first failure on either side ends both.
func (b *bucket) sendParts(ctx context.Context, client *s3.Client, u upload, first []byte, r io.Reader) ([]types.CompletedPart, error) {
	group, ctx := errgroup.WithContext(ctx)
	buffers, most, size := newPartBuffers(b.partSize), maxParts, sizeOfPart
	if b.equalParts.Load() {
		most, size = maxEqualParts, func(_, first int) int { return first }
	}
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
			data, last, err := store.Fill(buffers.take(size(len(parts)+1, b.partSize)), store.ContextReader(ctx, r))
			if len(data) > 0 && len(parts) == most {
				return fmt.Errorf("the object is larger than what fits in %d parts: use a directory store", most)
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
	// A key that may not delete leaves every note, so only the newest are worth a look.
	slices.SortFunc(notes, func(a, b store.Object) int { return b.Modified.Compare(a.Modified) })
	for _, note := range notes {
		if !note.Modified.Before(before) {
			continue
		}
		// kOps grants no abort of another machine's upload. Its note stays, for a machine that may.
		if err := b.sweepUpload(ctx, note.Key); errors.Is(err, store.ErrNoDeletes) {
			return nil
		} else if err != nil && !errors.Is(err, store.ErrNotFound) && !errors.Is(err, store.ErrDenied) {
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
	return store.ProbedDelete(b.Delete(ctx, noteKey))
}
