package swift

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
	"etcd-manager/internal/wait"
)

const (
	// writerHeader tells whose write an object is, where two may have the same content.
	writerHeader = "X-Object-Meta-Etcd-Manager-Writer"
	// rivalLimit is how long a creator waits for another, which may have died.
	rivalLimit = 10 * time.Second
)

// Create has one winner, though Swift lets overlapping writers all pass If-None-Match, and keeps
// the last to start. So each leaves a note while it writes, and looks at the outcome only once no
// note is left: whoever comes after that finds the key taken.
func (c *container) Create(ctx context.Context, key string, data []byte) error {
	if err := store.CheckKey(key); err != nil {
		return err
	}
	return c.failure("creating", key, c.create(ctx, key, data))
}

func (c *container) create(ctx context.Context, key string, data []byte) error {
	writer, notes := rand.Text(), hidden(key, "create-")+"."
	version, err := c.write(ctx, notes+writer, nil, nil)
	if err != nil {
		return err
	}
	err = c.writeIfFree(ctx, key, data, writer)
	c.discard(ctx, notes+writer, version)
	if err != nil {
		return err
	}
	if err := c.awaitRivals(ctx, notes, writer); err != nil {
		return err
	}
	header, err := c.head(ctx, c.path(key))
	if err = c.absent(ctx, err); errors.Is(err, store.ErrNotFound) {
		return errors.New("it was deleted as soon as it was written")
	}
	if err == nil && header.Get(writerHeader) != writer {
		return store.ErrExists
	}
	return err
}

// writeIfFree looks first: some servers ignore the condition, and with versions a refused write is kept as one.
func (c *container) writeIfFree(ctx context.Context, key string, data []byte, writer string) error {
	if _, err := c.head(ctx, c.path(key)); err == nil {
		return store.ErrExists
	} else if rest.Status(err) != http.StatusNotFound {
		return err
	}
	_, err := c.write(ctx, key, data, http.Header{"If-None-Match": {"*"}, writerHeader: {writer}})
	if rest.Status(err) == http.StatusPreconditionFailed {
		return nil // It may be our own first try that is there.
	}
	return err
}

func (c *container) awaitRivals(ctx context.Context, notes, writer string) error {
	pace := wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for start := time.Now(); time.Since(start) < c.rivalLimit; {
		left, err := c.list(ctx, notes, false)
		if err != nil || !slices.ContainsFunc(left, func(note store.Version) bool { return note.Key != notes+writer }) {
			return err
		}
		if err := wait.For(ctx, pace.Next()); err != nil {
			return err
		}
	}
	return nil
}
