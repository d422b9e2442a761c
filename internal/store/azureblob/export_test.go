package azureblob

import (
	"net/http"
	"time"

	"etcd-manager/internal/wait"
)

// The tests are outside the package, since their server's own imports lead back to it.

type Container = container

const Buffers = buffers

var ParsePage = parsePage

func (c *container) Hurry() {
	c.client.Backoff = wait.Backoff{Min: time.Millisecond, Max: time.Millisecond}
	c.client.Patience = 0
}

func (c *container) SetTransport(t http.RoundTripper) { c.client.HTTP.Transport = t }

func (c *container) SetBlockSize(size int) { c.blockSize = size }

func (c *container) Where() string { return c.url + " " + c.prefix }
