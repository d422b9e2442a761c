package controlfile

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"etcd-manager/internal/model"
)

// Spec returns the stored spec. The error matches store.ErrNotFound if there is
// none, and ErrInvalid if it is broken.
func (f *Files) Spec(ctx context.Context) (model.Spec, error) {
	data, err := f.get(ctx, specKey)
	if err != nil {
		return model.Spec{}, err
	}
	return f.decodeSpec(data)
}

// SetSpec replaces the spec.
func (f *Files) SetSpec(ctx context.Context, spec model.Spec) error {
	data, err := encodeSpec(spec)
	if err != nil {
		return err
	}
	return f.announce(ctx, f.put(ctx, specKey, data))
}

// CreateSpec writes the spec if there is none, and else fails with store.ErrExists.
func (f *Files) CreateSpec(ctx context.Context, spec model.Spec) error {
	data, err := encodeSpec(spec)
	if err != nil {
		return err
	}
	return f.create(ctx, specKey, data)
}

// encodeSpec names its own fields, since kOps' etcd-manager fails on any other.
func encodeSpec(spec model.Spec) ([]byte, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	data, err := json.MarshalIndent(struct {
		MemberCount int    `json:"memberCount"`
		EtcdVersion string `json:"etcdVersion,omitempty"`
	}{spec.MemberCount, spec.EtcdVersion.String()}, "", "  ")
	return append(data, '\n'), err
}

func (f *Files) decodeSpec(data []byte) (model.Spec, error) {
	spec, err := parseSpec(data)
	if err != nil {
		return model.Spec{}, invalidError{fmt.Errorf(
			"%s: %w; correct the file, or replace it with configure-cluster --member-count N --etcd-version V", f.name(specKey), err)}
	}
	return spec, nil
}

func parseSpec(data []byte) (spec model.Spec, err error) {
	m, err := parseMessage(data, "memberCount", "etcdVersion")
	if err != nil {
		return spec, err
	}
	if m["memberCount"] == nil {
		return spec, errors.New("memberCount is missing")
	}
	count, err := m.integer("memberCount")
	if err != nil {
		return spec, err
	}
	version, err := m.text("etcdVersion")
	if err != nil {
		return spec, err
	}
	spec.MemberCount = int(count)
	if spec.EtcdVersion, err = model.ParseVersion(version); err != nil {
		return spec, err
	}
	return spec, spec.Validate()
}
