package gcs

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
)

var (
	_ store.Versioner = (*bucket)(nil)
	_ store.Describer = (*bucket)(nil)
)

// Versions lists generations. Google keeps no markers, and says when each one ended.
func (b *bucket) Versions(ctx context.Context, prefix string) ([]store.Version, error) {
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	listed, err := b.list(ctx, prefix, url.Values{"versions": {"true"}})
	if err != nil {
		return nil, b.failure(listing, prefix, err)
	}
	// Google does not promise that generations grow.
	slices.SortFunc(listed, func(x, y object) int {
		return cmp.Or(strings.Compare(x.Name, y.Name), x.TimeCreated.Compare(y.TimeCreated), cmp.Compare(x.Generation, y.Generation))
	})
	var all []store.Version
	for _, o := range listed {
		v := store.Version{Object: b.describe(o), ID: strconv.FormatInt(o.Generation, 10), Current: o.TimeDeleted.IsZero(), Ended: o.TimeDeleted}
		if !store.IsPartial(v.Object) {
			all = append(all, v)
		}
	}
	return all, nil
}

func (b *bucket) GetVersion(ctx context.Context, key, id string) (io.ReadCloser, error) {
	if err := store.CheckVersion(key, id); err != nil {
		return nil, err
	}
	return b.download(ctx, key, url.Values{"generation": {id}})
}

func (b *bucket) DeleteVersion(ctx context.Context, key, id string) error {
	if err := store.CheckVersion(key, id); err != nil {
		return err
	}
	return b.remove(ctx, key, url.Values{"generation": {id}})
}

// settings are a bucket's.
type settings struct {
	Kind            string
	Versioning      struct{ Enabled bool }
	RetentionPolicy struct {
		RetentionPeriod int64 `json:"retentionPeriod,string"`
	}
	DefaultEventBasedHold bool
	IAMConfiguration      struct {
		PublicAccessPrevention   string
		UniformBucketLevelAccess struct{ Enabled bool }
	}
}

// Protection needs more than the role that kOps grants. Without it, we know only that Google encrypts every object.
func (b *bucket) Protection(ctx context.Context) (store.Protection, error) {
	p := store.Protection{Encrypted: store.Yes}
	s, err := read[settings](ctx, b, b.url("", nil))
	if err == nil && s.Kind != "storage#bucket" {
		err = errNotStorage
	}
	if rest.Status(err) == http.StatusForbidden {
		return p, nil
	} else if err != nil {
		return store.Protection{}, b.failure(describing, "", err)
	}
	p.LockedFor = time.Duration(s.RetentionPolicy.RetentionPeriod) * time.Second
	p.Versioned, p.Locked = answer(s.Versioning.Enabled), answer(p.LockedFor > 0 || s.DefaultEventBasedHold)
	p.Public, err = b.public(ctx, s)
	return p, b.failure(describing, "", err)
}

func (b *bucket) public(ctx context.Context, s settings) (store.Answer, error) {
	if s.IAMConfiguration.PublicAccessPrevention == "enforced" {
		return store.No, nil
	}
	policy, err := read[struct{ Bindings []struct{ Members []string } }](ctx, b, b.url("/iam", url.Values{"optionsRequestedPolicyVersion": {"3"}}))
	if rest.Status(err) != 0 {
		return store.Unknown, nil
	} else if err != nil {
		return store.Unknown, err
	}
	for _, binding := range policy.Bindings {
		if slices.Contains(binding.Members, "allUsers") || slices.Contains(binding.Members, "allAuthenticatedUsers") {
			return store.Yes, nil
		}
	}
	if !s.IAMConfiguration.UniformBucketLevelAccess.Enabled { // Any object's ACL may open it.
		return store.Unknown, nil
	}
	return store.No, nil
}

func answer(yes bool) store.Answer {
	if yes {
		return store.Yes
	}
	return store.No
}

func (b *bucket) SetMaxListed(n int) { b.maxListed = n }
