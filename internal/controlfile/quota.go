package controlfile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// The quota has a file of its own, since kOps' etcd-manager fails on a new field in the spec.
const (
	quotaKey    = ours + "quota.json"
	quotaMaxAge = time.Minute
)

type quota struct {
	Bytes int64 `json:"bytes"`
}

// Quota returns the cluster's quota, or zero if none is configured. The error matches
// ErrInvalid if the file is broken.
func (f *Files) Quota(ctx context.Context) (int64, error) {
	data, err := f.get(ctx, quotaKey)
	if errors.Is(err, store.ErrNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return f.decodeQuota(data)
}

// SetQuota replaces the cluster's quota.
func (f *Files) SetQuota(ctx context.Context, bytes int64) error {
	if err := model.ValidateQuota(bytes); err != nil {
		return err
	}
	return f.announce(ctx, save(ctx, f, f.put, quotaKey, quota{bytes}))
}

// CreateQuota writes the quota if there is none, and else fails with store.ErrExists.
func (f *Files) CreateQuota(ctx context.Context, bytes int64) error {
	return save(ctx, f, f.create, quotaKey, quota{bytes})
}

func (f *Files) decodeQuota(data []byte) (int64, error) {
	q, err := decode[quota](f.name(quotaKey), data)
	if err != nil {
		return 0, err
	}
	if err := model.ValidateQuota(q.Bytes); err != nil {
		return 0, invalidError{fmt.Errorf("%s: %w", f.name(quotaKey), err)}
	}
	return q.Bytes, nil
}

func (f *Files) readQuota(ctx context.Context, v *View, listed map[string]store.Object) error {
	o, ok := listed[quotaKey]
	if !ok {
		v.QuotaMissing = true
		return nil
	}
	data, err := f.fetch(ctx, o, quotaMaxAge)
	if err == nil {
		v.Quota, err = f.decodeQuota(data)
	}
	if errors.Is(err, ErrInvalid) {
		v.Warnings = append(v.Warnings, fmt.Sprintf("%v; the members keep their quota until a new one is set, as `etcd-manager help configure-cluster` shows", err))
		return nil
	}
	return err
}
