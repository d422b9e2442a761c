package gcs

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

const (
	// chunkSize must be a multiple of 256 KiB. An upload holds two chunks.
	chunkSize = 8 << 20
	// writerTag is the metadata by which Create knows its own object.
	writerTag = "etcd-manager-writer"
)

// newObject is what an upload says of itself. It has no ACL, which a bucket with uniform access refuses.
type newObject struct {
	Name         string            `json:"name"`
	ContentType  string            `json:"contentType"`
	CacheControl string            `json:"cacheControl"`
	CRC32C       string            `json:"crc32c,omitempty"`
	Metadata     map[string]string `json:"metadata,omitempty"`
}

func (b *bucket) announce(key, crc string, metadata map[string]string) ([]byte, error) {
	// By default, Google may serve a readable object from a cache for an hour.
	return json.Marshal(newObject{b.prefix + key, "application/octet-stream", "no-store", crc, metadata})
}

// checksum is a CRC-32C, with which the server refuses data damaged on the way.
type checksum uint32

func (c checksum) add(data []byte) checksum {
	return checksum(crc32.Update(uint32(c), crc32.MakeTable(crc32.Castagnoli), data))
}

func (c checksum) String() string {
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, uint32(c)))
}

// confirm requires a reply to describe the object that was sent.
func (c checksum) confirm(reply rest.Reply) error {
	var stored object
	switch {
	case json.Unmarshal(reply.Body, &stored) != nil || stored.Name == "":
		return errNotStorage
	case stored.CRC32C != c.String():
		return errors.New("the server stored other bytes than were sent")
	}
	return nil
}

func (b *bucket) uploadURL(query string) string {
	return b.endpoint + "/upload/storage/v1/b/" + b.name + "/o?" + query
}

func (b *bucket) Create(ctx context.Context, key string, data []byte) error {
	if err := store.CheckKey(key); err != nil {
		return err
	}
	me := rand.Text()
	err := b.putWhole(ctx, key, data, map[string]string{writerTag: me}, url.Values{"ifGenerationMatch": {"0"}})
	refusal, ok := errors.AsType[*rest.Refusal](err)
	if !ok || refusal.Status != http.StatusPreconditionFailed && !isLock(refusal) {
		return b.failure(writing, key, err)
	}
	if refusal.Repeated { // It may be our own first try that took the key.
		stored, err := read[object](ctx, b, b.objectURL(key, nil))
		if rest.Status(err) != http.StatusNotFound && (err != nil || stored.Metadata[writerTag] == me) {
			return b.failure(reading, key, err)
		}
	}
	return fmt.Errorf("%s/%s: %w", b, key, store.ErrExists)
}

func (b *bucket) Put(ctx context.Context, key string, r io.Reader) error {
	if err := store.CheckKey(key); err != nil {
		return err
	}
	first, last, err := store.FirstPart(store.ContextReader(ctx, r), b.chunkSize)
	switch {
	case err != nil:
		return fmt.Errorf("writing %s/%s: %w", b, key, err)
	case last:
		err = b.putWhole(ctx, key, first, nil, url.Values{})
	default:
		err = b.putInChunks(ctx, key, first, r)
	}
	return b.failure(writing, key, err)
}

func (b *bucket) putWhole(ctx context.Context, key string, data []byte, metadata map[string]string, query url.Values) error {
	sum, boundary := checksum(0).add(data), rand.Text()
	about, err := b.announce(key, sum.String(), metadata)
	if err != nil {
		return err
	}
	head := fmt.Appendf(nil, "--%[1]s\r\nContent-Type: application/json\r\n\r\n%[2]s\r\n--%[1]s\r\nContent-Type: application/octet-stream\r\n\r\n", boundary, about)
	query.Set("uploadType", "multipart")
	reply, err := b.client.Do(ctx, rest.Request{
		Method: http.MethodPost, URL: b.uploadURL(query.Encode()),
		Header: http.Header{"Content-Type": {"multipart/related; boundary=" + boundary}},
		Body:   bytes.Join([][]byte{head, data, []byte("\r\n--" + boundary + "--\r\n")}, nil),
	})
	if err != nil {
		return err
	}
	return sum.confirm(reply)
}

// upload is a resumable one. Its URL lets anyone write the object, and so is never shown.
type upload struct {
	client *rest.Client
	url    string
	sent   int64
	sum    checksum
}

func (b *bucket) putInChunks(ctx context.Context, key string, first []byte, r io.Reader) error {
	u, err := b.startUpload(ctx, key)
	if err != nil {
		return err
	}
	if err = u.stream(ctx, first, r); err != nil {
		// Tidy up even if ctx has ended, but briefly: what is left expires.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
		defer cancel()
		_, _ = b.client.Do(ctx, rest.Request{Method: http.MethodDelete, URL: u.url})
	}
	return err
}

func (b *bucket) startUpload(ctx context.Context, key string) (*upload, error) {
	about, err := b.announce(key, "", nil)
	if err != nil {
		return nil, err
	}
	reply, err := b.client.Do(ctx, rest.Request{
		Method: http.MethodPost, URL: b.uploadURL("uploadType=resumable"), Header: http.Header{"Content-Type": {"application/json"}}, Body: about,
	})
	if err != nil {
		return nil, err
	}
	location, err := url.Parse(reply.Header.Get("Location"))
	if err != nil || !location.Query().Has("upload_id") {
		return nil, errNotStorage
	}
	// The host stays ours: a private endpoint may name the public one, and the token goes with each chunk.
	return &upload{client: b.client, url: b.uploadURL(location.RawQuery)}, nil
}

// stream reads the next chunk while one is on its way.
func (u *upload) stream(ctx context.Context, chunk []byte, r io.Reader) error {
	next := make([]byte, 0, cap(chunk))
	for last := false; !last; chunk, next = next, chunk {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return u.send(ctx, chunk, false) })
		group.Go(func() (err error) {
			next, last, err = store.Fill(next[:0], store.ContextReader(ctx, r))
			return err
		})
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return u.send(ctx, chunk, true)
}

// send goes on until the server has the whole chunk, since it may keep only the start of one.
// It ignores what it already has, so a try may be repeated.
func (u *upload) send(ctx context.Context, chunk []byte, last bool) error {
	end, total, header := u.sent+int64(len(chunk)), "*", http.Header{}
	u.sum = u.sum.add(chunk)
	if last {
		total = strconv.FormatInt(end, 10)
		header.Set("X-Goog-Hash", "crc32c="+u.sum.String())
	}
	for stalls := 0; stalls < 3; {
		span := "*"
		if len(chunk) > 0 {
			span = fmt.Sprintf("%d-%d", u.sent, end-1)
		}
		header.Set("Content-Range", "bytes "+span+"/"+total)
		reply, err := u.client.Do(ctx, rest.Request{Method: http.MethodPut, URL: u.url, Header: header, Body: chunk, Patient: true})
		refusal, refused := errors.AsType[*rest.Refusal](err)
		switch {
		case err == nil && last:
			return u.sum.confirm(reply)
		case err == nil:
			return errNotStorage
		case refused && (refusal.Status == http.StatusNotFound || refusal.Status == http.StatusGone):
			return errors.New("the server has dropped the upload")
		case !refused || refusal.Status != http.StatusPermanentRedirect:
			return err
		}
		kept := keptBytes(refusal.Header)
		switch {
		case kept < u.sent || kept > end:
			return fmt.Errorf("the server has %d bytes of the upload, where %d to %d were due", kept, u.sent, end)
		case kept == u.sent:
			stalls++
		}
		chunk, u.sent = chunk[kept-u.sent:], kept
		if kept == end && !last {
			return nil
		}
	}
	return errors.New("the server takes no more of the upload")
}

// keptBytes reads "Range: bytes=0-N", which is missing while the server has nothing.
func keptBytes(header http.Header) int64 {
	last, err := strconv.ParseInt(strings.TrimPrefix(header.Get("Range"), "bytes=0-"), 10, 64)
	if err != nil {
		return 0
	}
	return last + 1
}
