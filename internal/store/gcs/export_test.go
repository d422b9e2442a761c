package gcs

import (
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

// Shrink gives a store small chunks and short pauses.
func Shrink(s store.Store, chunkSize int) {
	b := s.(*bucket)
	b.chunkSize, b.client.Backoff = chunkSize, wait.Backoff{Min: time.Millisecond, Max: time.Millisecond}
}
