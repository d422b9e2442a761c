package rest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"time"
)

// Download is the body of a success.
type Download struct {
	Header http.Header

	body    io.Reader
	doing   string
	release func()
}

func (d *Download) Read(p []byte) (int, error) {
	n, err := d.body.Read(p)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = errLost
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = errSilent
	case err == nil, errors.Is(err, io.EOF):
		return n, err
	}
	return n, fmt.Errorf("%s: %w", d.doing, err)
}

// Close ends the transfer.
func (d *Download) Close() error {
	d.release()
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
