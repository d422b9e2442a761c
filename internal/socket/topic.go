package socket

import (
	"context"
	"path/filepath"

	"etcd-manager/internal/fsutil"
)

// Topic names a further socket of a cluster's daemon, which answers with a T.
type Topic[T any] string

// Answerer serves a topic.
type Answerer func(ctx context.Context, stateDir, cluster string) error

func (t Topic[T]) path(stateDir, cluster string) string {
	return filepath.Join(stateDir, cluster+"."+string(t))
}

// Answer makes what Serve takes.
func (t Topic[T]) Answer(value func(context.Context) T) Answerer {
	return func(ctx context.Context, stateDir, cluster string) error {
		return answer(ctx, t.path(stateDir, cluster), value)
	}
}

// Ask returns the answer of a cluster's daemon.
func (t Topic[T]) Ask(ctx context.Context, stateDir, cluster string) (value T, err error) {
	path := t.path(stateDir, cluster)
	data, _, err := fetch(ctx, path)
	if err != nil {
		return value, err
	}
	return fsutil.DecodeJSON[T](path, data)
}
