package s3

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"etcd-manager/internal/store"
)

var _ store.Describer = (*bucket)(nil)

// Protection leaves unknown what the key may not ask, or the server cannot say.
func (b *bucket) Protection(ctx context.Context) (p store.Protection, err error) {
	for _, question := range []struct {
		answer *store.Answer
		ask    func(context.Context) (store.Answer, error)
	}{
		{&p.Versioned, b.versioned},
		{&p.Locked, func(ctx context.Context) (a store.Answer, err error) {
			a, p.LockedFor, err = b.locked(ctx)
			return a, err
		}},
		{&p.Encrypted, b.encryptedByDefault},
		{&p.Public, b.public},
	} {
		if *question.answer, err = question.ask(ctx); !answered(err) || code(err) == "NoSuchBucket" {
			return store.Protection{}, b.failure("asking about", "", err)
		}
	}
	return p, nil
}

// answered is false of a failure that may pass.
func answered(err error) bool {
	return err == nil || notImplemented(err) || status(err) != 0 && status(err) < http.StatusInternalServerError && status(err) != http.StatusTooManyRequests
}

func answer(yes bool) store.Answer {
	if yes {
		return store.Yes
	}
	return store.No
}

func (b *bucket) versioned(ctx context.Context) (store.Answer, error) {
	out, err := call(ctx, b, (*s3.Client).GetBucketVersioning, &s3.GetBucketVersioningInput{Bucket: &b.name})
	if shown := b.numbersWrites.Load(); err != nil && answered(err) && shown != nil {
		return *shown, err // Few keys may ask, but each write tells.
	}
	if err != nil {
		return store.Unknown, err
	}
	return answer(out.Status == types.BucketVersioningStatusEnabled), nil
}

// locked wants a default retention: Object Lock alone locks nothing that we write.
func (b *bucket) locked(ctx context.Context) (store.Answer, time.Duration, error) {
	out, err := call(ctx, b, (*s3.Client).GetObjectLockConfiguration, &s3.GetObjectLockConfigurationInput{Bucket: &b.name})
	if err != nil && code(err) != "ObjectLockConfigurationNotFoundError" {
		return store.Unknown, 0, err
	}
	if err != nil || out.ObjectLockConfiguration == nil || out.ObjectLockConfiguration.Rule == nil || out.ObjectLockConfiguration.Rule.DefaultRetention == nil {
		return store.No, 0, nil
	}
	retention := out.ObjectLockConfiguration.Rule.DefaultRetention
	days := aws.ToInt32(retention.Days) + 365*aws.ToInt32(retention.Years)
	return store.Yes, time.Duration(days) * 24 * time.Hour, nil
}

func (b *bucket) encryptedByDefault(ctx context.Context) (store.Answer, error) {
	algorithm, err := b.defaultEncryption(ctx)
	if err != nil {
		return store.Unknown, err
	}
	return answer(algorithm != ""), nil
}

// public is No only if both the policy and the ACL are known to let no stranger in.
func (b *bucket) public(ctx context.Context) (store.Answer, error) {
	byPolicy := store.Unknown
	switch policy, err := call(ctx, b, (*s3.Client).GetBucketPolicy, &s3.GetBucketPolicyInput{Bucket: &b.name}); {
	case err == nil:
		byPolicy = grantsToAnyone(aws.ToString(policy.Policy))
	case code(err) == "NoSuchBucketPolicy":
		byPolicy = store.No
	case !answered(err):
		return store.Unknown, err
	}
	if byPolicy == store.Yes {
		return store.Yes, nil
	}
	acl, err := call(ctx, b, (*s3.Client).GetBucketAcl, &s3.GetBucketAclInput{Bucket: &b.name})
	if err != nil {
		return store.Unknown, err
	}
	// The two global groups are everyone, and everyone who has an account.
	if slices.ContainsFunc(acl.Grants, func(g types.Grant) bool {
		return g.Grantee != nil && strings.Contains(aws.ToString(g.Grantee.URI), "/groups/global/")
	}) {
		return store.Yes, nil
	}
	return byPolicy, nil
}

// grantsToAnyone reads a bucket policy. It does not judge conditions.
func grantsToAnyone(document string) store.Answer {
	var policy struct {
		Statement []struct {
			Effect                             string
			Principal, NotPrincipal, Condition json.RawMessage
		}
	}
	if json.Unmarshal([]byte(document), &policy) != nil {
		return store.Unknown
	}
	found := store.No
	for _, s := range policy.Statement {
		switch {
		case s.Effect != "Allow" || !strings.Contains(string(s.Principal), `"*"`) && s.NotPrincipal == nil:
		case s.Condition == nil:
			return store.Yes
		default:
			found = store.Unknown
		}
	}
	return found
}
