package swift

import (
	"bufio"
	"bytes"
	"context"
	"crypto/md5"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

const (
	// smallSize is the most that is held in memory, and so can be sent again.
	smallSize = 8 << 20
	// segmentSize is well below the 5 GiB that an object may have, so that copying one does not take long.
	segmentSize = 1 << 30
	maxSegments = 1000

	segmentWord   = "segment-"
	versionHeader = "X-Object-Version-Id"
	discardLimit  = 10 * time.Second
)

// segment is a part of an upload, as a manifest names it.
type segment struct {
	Path string `json:"path"`
	Etag string `json:"etag"`
	Size int64  `json:"size_bytes"`

	key, version string
}

// Put cannot know whether a stream will fit in one object, so it sends it as hidden segments.
// A single one is then copied into place, which leaves an object that depends on no other.
func (c *container) Put(ctx context.Context, key string, r io.Reader) error {
	if err := store.CheckKey(key); err != nil {
		return err
	}
	r = store.ContextReader(ctx, r)
	first, last, err := store.FirstPart(r, c.smallSize)
	switch {
	case err != nil:
	case last:
		_, err = c.write(ctx, key, first, nil)
	default:
		err = c.upload(ctx, key, bufio.NewReader(io.MultiReader(bytes.NewReader(first), r)))
	}
	return c.failure("writing", key, err)
}

// write stores data, and returns the ID of the new version if the container keeps versions.
func (c *container) write(ctx context.Context, key string, data []byte, more http.Header) (version string, err error) {
	header := contentHeader()
	header.Set("Etag", digest(data))
	maps.Copy(header, more)
	reply, err := c.do(ctx, c.client, rest.Request{Method: http.MethodPut, URL: c.path(key), Header: header, Body: data})
	return reply.Header.Get(versionHeader), err
}

func (c *container) upload(ctx context.Context, key string, r *bufio.Reader) error {
	id := rand.Text()
	segments, err := c.sendSegments(ctx, key, id, r)
	if err == nil && len(segments) > 1 {
		// After a failure the manifest may be there all the same. Sweep finds out.
		return c.join(ctx, key, segments)
	}
	if err == nil {
		header := newest()
		header.Set("X-Copy-From", c.path(segments[0].key))
		header.Set("Etag", segments[0].Etag)
		_, err = c.do(ctx, c.patient, rest.Request{Method: http.MethodPut, URL: c.path(key), Header: header})
		if rest.Status(err) == http.StatusNotFound {
			err = errors.New("the upload was gone before it could be copied into place")
		}
	}
	for _, s := range segments {
		c.discard(ctx, s.key, s.version)
	}
	return err
}

// sendSegments returns those that were stored, even with an error.
func (c *container) sendSegments(ctx context.Context, key, id string, r *bufio.Reader) (segments []segment, err error) {
	for len(segments) < maxSegments {
		// A stream gets one try, so a refused token is renewed here first.
		if err := c.reach(ctx); err != nil {
			return segments, err
		}
		s, stored, err := c.stream(ctx, hidden(key, fmt.Sprintf("%s%s-%04d-", segmentWord, id, len(segments))), io.LimitReader(r, c.segmentSize))
		if err != nil {
			return segments, err
		}
		if segments = append(segments, s); !strings.EqualFold(stored, s.Etag) {
			return segments, errors.New("what the server stored differs from what was sent")
		}
		if _, err := r.Peek(1); err == io.EOF { //nolint:errorlint // A wrapped EOF is a source's failure, not its end.
			return segments, nil
		} else if err != nil {
			return segments, err
		}
	}
	return segments, fmt.Errorf("it is larger than %d GiB", maxSegments*c.segmentSize>>30)
}

// stream sends r in one request, and returns the server's digest too. The pipe keeps the
// transport from reading r after this has returned.
func (c *container) stream(ctx context.Context, key string, r io.Reader) (s segment, stored string, err error) {
	body, feed := io.Pipe()
	var reply rest.Reply
	sent := make(chan error, 1)
	go func() {
		var err error
		reply, err = c.do(ctx, c.client, rest.Request{Method: http.MethodPut, URL: c.path(key), Header: contentHeader(), Stream: body})
		_ = body.Close() // A pipe's Close cannot fail.
		sent <- err
	}()
	sum := md5.New()
	size, err := io.Copy(io.MultiWriter(sum, feed), r)
	_ = feed.CloseWithError(err)
	if refused := <-sent; refused != nil && (err == nil || errors.Is(err, io.ErrClosedPipe)) {
		err = refused
	}
	s = segment{Path: "/" + c.name + "/" + c.prefix + key, Etag: hex.EncodeToString(sum.Sum(nil)), Size: size, key: key, version: reply.Header.Get(versionHeader)}
	return s, strings.Trim(reply.Header.Get("Etag"), `"`), err
}

// join makes key a static large object. With its digest, a server that has no such objects
// refuses the manifest instead of storing it as the content.
func (c *container) join(ctx context.Context, key string, segments []segment) error {
	manifest, err := json.Marshal(segments)
	if err != nil {
		return err
	}
	var digests []byte
	for _, s := range segments {
		digests = append(digests, s.Etag...)
	}
	header := contentHeader()
	header.Set("Etag", digest(digests))
	_, err = c.do(ctx, c.patient, rest.Request{Method: http.MethodPut, URL: c.path(key) + "?multipart-manifest=put", Header: header, Body: manifest})
	if rest.Status(err) == http.StatusUnprocessableEntity {
		return fmt.Errorf("%w: an object of this size needs Swift's slo middleware", err)
	}
	return err
}

// discard removes a hidden object of ours for good, even after the context has ended.
func (c *container) discard(ctx context.Context, key, version string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), discardLimit)
	defer cancel()
	if err := c.failure("deleting", key, c.remove(ctx, key, version)); err != nil {
		klog.FromContext(ctx).Error(err, "Leaving a part of an upload for the next sweep")
	}
}

// hidden names an object beside key that no listing shows. Whoever empties a backup's folder removes it too.
func hidden(key, words string) string {
	folder, name := path.Split(key)
	return folder + store.PartialPrefix + words + name
}

func contentHeader() http.Header { return http.Header{"Content-Type": {"application/octet-stream"}} }

func digest(data []byte) string { return fmt.Sprintf("%x", md5.Sum(data)) }
