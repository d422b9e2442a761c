package rest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

// Download is the body of a success.
type Download struct {
	Header http.Header

	part   part
	reopen func(more http.Header) (part, error)
	cancel func()
	doing  string
	offset int64
	stalls int // Resumptions since the last byte.
	err    error
}

// part is one answer of a download.
type part struct {
	status  int
	header  http.Header
	body    io.Reader
	release func()
}

// Open is Do for a download, which may take as long as it keeps moving, and is resumed if it breaks.
// Its reads never fail with io.ErrUnexpectedEOF, and their errors start with the words in doing.
func (c *Client) Open(ctx context.Context, r Request, doing string) (*Download, error) {
	ctx, cancel := context.WithCancel(ctx)
	open := func(more http.Header) (part, error) {
		r := r
		maps.Copy(more, r.Header)
		r.Header = more
		return retry(ctx, c, r, func(resp *http.Response, limit *time.Timer, release func()) (part, error) {
			limit.Stop()
			context.AfterFunc(ctx, release) // So Close need not touch what a Read may be replacing.
			return part{resp.StatusCode, resp.Header, resp.Body, release}, nil
		})
	}
	first, err := open(http.Header{})
	if err != nil {
		cancel()
		return nil, err
	}
	return &Download{Header: first.header, part: first, reopen: open, cancel: cancel, doing: doing}, nil
}

func (d *Download) Read(p []byte) (int, error) {
	for d.err == nil {
		n, err := d.part.body.Read(p)
		if n > 0 {
			d.offset, d.stalls = d.offset+int64(n), 0
		}
		switch {
		case errors.Is(err, io.ErrUnexpectedEOF):
			err = errLost
		case errors.Is(err, os.ErrDeadlineExceeded):
			err = errSilent
		case err == nil, errors.Is(err, io.EOF):
			return n, err
		}
		if err = d.resume(err); err != nil {
			d.err = fmt.Errorf("%s: %w", d.doing, err)
		}
		if n > 0 {
			return n, d.err
		}
	}
	return 0, d.err
}

// resume asks for the rest of the same version of the object. It returns the cause if there is none to be had.
func (d *Download) resume(cause error) error {
	d.part.release()
	// A weak tag does not promise the same bytes, nor does an encoding that a proxy may have made.
	tag := d.Header.Get("Etag")
	if d.stalls++; d.stalls >= tries || tag == "" || strings.HasPrefix(tag, "W/") || d.Header.Get("Content-Encoding") != "" {
		return cause
	}
	next, err := d.reopen(http.Header{"If-Match": {tag}, "Range": {fmt.Sprintf("bytes=%d-", d.offset)}})
	if err != nil { // Not wrapped: a 404 by now must not pass for an object that never was.
		return fmt.Errorf("%w, and resuming failed: %s", cause, err.Error())
	}
	// A server may ignore either header.
	var from, to, size int64
	_, err = fmt.Sscanf(next.header.Get("Content-Range"), "bytes %d-%d/%d", &from, &to, &size)
	if err != nil || next.status != http.StatusPartialContent || from != d.offset || to != size-1 || next.header.Get("Etag") != tag {
		next.release()
		return fmt.Errorf("%w, and the server did not send the rest of the same object", cause)
	}
	d.part = next
	return nil
}

// Close ends the transfer.
func (d *Download) Close() error {
	d.cancel()
	return nil
}

// WatchTransport makes a transfer fail once nothing has moved for the limit, and has bodies arrive as they are stored.
func WatchTransport(t *http.Transport, limit time.Duration) {
	// One transfer to a connection, so that a stall is seen. A clone of a transport may already offer HTTP/2.
	t.ForceAttemptHTTP2 = false
	if t.TLSClientConfig != nil {
		t.TLSClientConfig = t.TLSClientConfig.Clone()
		t.TLSClientConfig.NextProtos = nil
	}
	t.IdleConnTimeout = limit / 2
	t.DisableCompression = true
	t.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: Timeout / 3}).DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return &watchedConn{conn, limit}, nil
	}
}

// watchedConn fails when nothing has moved either way for its limit, however
// long a whole transfer takes.
type watchedConn struct {
	net.Conn
	limit time.Duration
}

func (c *watchedConn) Read(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(c.limit))
	return c.Conn.Read(p)
}

func (c *watchedConn) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		_ = c.SetDeadline(time.Now().Add(c.limit))
		var n int
		n, err = c.Conn.Write(p[written:min(written+64<<10, len(p))])
		written += n
	}
	return written, err
}
