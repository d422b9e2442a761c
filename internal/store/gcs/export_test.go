package gcs

import (
	"net/http"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

// Shrink gives a store small chunks and short pauses.
func Shrink(s store.Store, chunkSize int) {
	b := s.(*bucket)
	b.chunkSize, b.client.Backoff = chunkSize, wait.Backoff{Min: time.Millisecond, Max: time.Millisecond}
	b.client.Patience = 0
}

// SetTransport replaces a store's network and login.
func SetTransport(s store.Store, t http.RoundTripper) {
	c := s.(*bucket).client
	c.HTTP.Transport, c.Authorize = t, nil
}
