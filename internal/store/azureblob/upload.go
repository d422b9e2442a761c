package azureblob

import (
	"context"
	"crypto/md5"
	"crypto/rand"
	"encoding/base64"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"golang.org/x/sync/errgroup"

	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

const (
	blockSize = 4 << 20
	// buffers is how many blocks of an upload are in memory at once.
	buffers = 4
	// maxBlocks is Azure's limit for one blob.
	maxBlocks = 50_000
	// writerHeader is the metadata by which Create knows its own blob. Azure allows no dash in the name.
	writerHeader = "X-Ms-Meta-Etcdmanagerwriter"
)

// digest is a Content-MD5, with which the server refuses data damaged on the way.
func digest(data []byte) string {
	sum := md5.Sum(data)
	return base64.StdEncoding.EncodeToString(sum[:])
}

func (c *container) put(key string, query url.Values, data []byte) rest.Request {
	r := c.request(http.MethodPut, key, query)
	r.Body = data
	r.Header.Set("Content-Md5", digest(data))
	return r
}

func (c *container) putPart(key string, query url.Values, data []byte) rest.Request {
	r := c.put(key, query, data)
	r.Patient = true
	return r
}

func (c *container) putBlob(key string, data []byte) rest.Request {
	r := c.put(key, nil, data)
	r.Header.Set("X-Ms-Blob-Type", "BlockBlob")
	return r
}

func (c *container) Create(ctx context.Context, key string, data []byte) error {
	if err := store.CheckKey(key); err != nil {
		return err
	}
	return c.failure("creating", key, c.create(ctx, key, data))
}

func (c *container) create(ctx context.Context, key string, data []byte) error {
	r, me := c.putBlob(key, data), rand.Text()
	r.Header.Set("If-None-Match", "*")
	r.Header.Set(writerHeader, me)
	err := c.change(ctx, r)
	refusal, ok := errors.AsType[*rest.Refusal](err)
	switch {
	case !ok || refusal.Status != http.StatusConflict && refusal.Status != http.StatusPreconditionFailed:
		return err
	case !refusal.Repeated && code(err) == "BlobAlreadyExists":
		return store.ErrExists
	}
	// The blob in the way may be our own, from a try whose reply was lost.
	found, lookErr := c.client.Do(ctx, c.request(http.MethodHead, key, nil))
	switch {
	case absent(lookErr):
		return err
	case lookErr == nil && found.Header.Get(writerHeader) != me:
		return store.ErrExists
	}
	return lookErr
}

func (c *container) Put(ctx context.Context, key string, r io.Reader) error {
	if err := store.CheckKey(key); err != nil {
		return err
	}
	first, last, err := store.FirstPart(store.ContextReader(ctx, r), c.blockSize)
	switch {
	case err != nil:
	case last:
		err = c.change(ctx, c.putBlob(key, first))
	default:
		err = c.putInBlocks(ctx, key, first, r)
	}
	return c.failure("writing", key, err)
}

// putInBlocks shows nothing until its last request, which lists the blocks.
func (c *container) putInBlocks(ctx context.Context, key string, first []byte, r io.Reader) error {
	ids, err := c.sendBlocks(ctx, key, first, r)
	if err != nil {
		return err
	}
	// Latest also finds a block that is committed, so this can be repeated.
	list, err := xml.Marshal(struct {
		XMLName xml.Name `xml:"BlockList"`
		Latest  []string
	}{Latest: ids})
	if err != nil {
		return err
	}
	return c.change(ctx, c.putPart(key, url.Values{"comp": {"blocklist"}}, append([]byte(xml.Header), list...)))
}

// sendBlocks reads the next block while the earlier ones are on their way. The reader is one
// of the group, so that the first failure on either side ends both.
func (c *container) sendBlocks(ctx context.Context, key string, first []byte, r io.Reader) (ids []string, err error) {
	group, ctx := errgroup.WithContext(ctx)
	// Two uploads to one key share their blocks' names, and must not mix.
	upload, free := rand.Text(), make(chan []byte, buffers)
	send := func(data []byte) {
		// All of a blob's IDs must be of one length.
		id := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%.24s-%05d", upload, len(ids)))
		ids = append(ids, id)
		group.Go(func() error {
			err := c.change(ctx, c.putPart(key, url.Values{"comp": {"block"}, "blockid": {id}}, data))
			if err == nil {
				free <- data[:0]
			}
			return err
		})
	}
	group.Go(func() error {
		send(first)
		for last := false; !last; {
			var buffer []byte
			if len(ids) < buffers {
				buffer = make([]byte, 0, c.blockSize)
			} else {
				select {
				case buffer = <-free:
				case <-ctx.Done():
					return ctx.Err()
				}
			}
			var err error
			if buffer, last, err = store.Fill(buffer, store.ContextReader(ctx, r)); err != nil || len(buffer) == 0 {
				return err
			}
			if len(ids) == maxBlocks {
				return fmt.Errorf("the object is larger than the 195 GiB that fit in %d blocks: use a directory store", maxBlocks)
			}
			send(buffer)
		}
		return nil
	})
	err = group.Wait()
	return ids, err
}
