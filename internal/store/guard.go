package store

import (
	"cmp"
	"context"
	"io"
	"time"
)

// Guard makes a directory store fail while check does, where it would else look empty.
// A bucket has no mount to lose, and is returned as it is, with all that it can do.
func Guard(s Store, check func(context.Context) error) Store {
	if _, bucket := s.(Versioner); bucket {
		return s
	}
	return guarded{s, check}
}

type guarded struct {
	Store
	check func(context.Context) error
}

func (g guarded) after(ctx context.Context, call func() error) error {
	if err := g.check(ctx); err != nil {
		return err
	}
	return call()
}

func (g guarded) Put(ctx context.Context, key string, r io.Reader) error {
	return g.after(ctx, func() error { return g.Store.Put(ctx, key, r) })
}

func (g guarded) Create(ctx context.Context, key string, data []byte) error {
	return g.after(ctx, func() error { return g.Store.Create(ctx, key, data) })
}

func (g guarded) Delete(ctx context.Context, key string) error {
	return g.after(ctx, func() error { return g.Store.Delete(ctx, key) })
}

func (g guarded) Sweep(ctx context.Context, before time.Time) error {
	return g.after(ctx, func() error { return g.Store.Sweep(ctx, before) })
}

// Get checks afterwards too, since a mount that goes during the call makes the key seem absent.
func (g guarded) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if err := g.check(ctx); err != nil {
		return nil, err
	}
	body, err := g.Store.Get(ctx, key)
	if err != nil {
		return nil, cmp.Or(g.check(ctx), err)
	}
	return body, nil
}

// List checks afterwards too, since a mount that goes during the call cuts the list short.
func (g guarded) List(ctx context.Context, prefix string) ([]Object, error) {
	if err := g.check(ctx); err != nil {
		return nil, err
	}
	objects, err := g.Store.List(ctx, prefix)
	if err := cmp.Or(g.check(ctx), err); err != nil {
		return nil, err
	}
	return objects, nil
}

// LastChange is only a hint, and needs no check.
func (g guarded) LastChange(key string) time.Time {
	if hinter, ok := g.Store.(ChangeHinter); ok {
		return hinter.LastChange(key)
	}
	return time.Time{}
}
