package s3

import (
	"context"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

// encryption is what a write to AWS says of server-side encryption.
type encryption struct {
	// header is empty where the bucket's default is to hold.
	header types.ServerSideEncryption
	// keyed is true if that default is known to be a KMS key, which a header would set aside.
	keyed bool
}

// defaultEncryption is empty if the bucket has none.
func (b *bucket) defaultEncryption(ctx context.Context) (types.ServerSideEncryption, error) {
	out, err := call(ctx, b, (*s3.Client).GetBucketEncryption, &s3.GetBucketEncryptionInput{Bucket: &b.name})
	if code(err) == "ServerSideEncryptionConfigurationNotFoundError" {
		return "", nil
	}
	if err != nil || out.ServerSideEncryptionConfiguration == nil {
		return "", err
	}
	for _, rule := range out.ServerSideEncryptionConfiguration.Rules {
		if rule.ApplyServerSideEncryptionByDefault != nil {
			return rule.ApplyServerSideEncryptionByDefault.SSEAlgorithm, nil
		}
	}
	return "", nil
}

// chooseEncryption asks for AES256 in a bucket that has no default. One that may not
// be asked may have a KMS key, so there the header waits until a write is refused.
func (b *bucket) chooseEncryption(ctx context.Context) (e encryption, err error) {
	if known := b.encryption.Load(); known != nil {
		return *known, nil
	}
	algorithm, err := b.defaultEncryption(ctx)
	switch {
	case !answered(err):
		return e, err
	case err == nil && algorithm == "":
		e.header = types.ServerSideEncryptionAes256
	case err == nil:
		e.keyed = algorithm != types.ServerSideEncryptionAes256
	}
	if code(err) != "NoSuchBucket" {
		b.encryption.Store(&e)
	}
	return e, nil
}

// encrypted makes a request that starts an object, with the header that the bucket wants. A policy
// may demand one although the bucket has a default, and a stand-in for AWS may know of none.
func (b *bucket) encrypted(ctx context.Context, send func(types.ServerSideEncryption) error) error {
	if !b.onAWS {
		return send("")
	}
	e, err := b.chooseEncryption(ctx)
	if err != nil {
		return err
	}
	switch err = send(e.header); {
	case e.header == "" && !e.keyed && code(err) == "AccessDenied":
		e.header = types.ServerSideEncryptionAes256
	case e.header != "" && notImplemented(err):
		e.header = ""
	default:
		return err
	}
	again := send(e.header)
	if status(again) == http.StatusForbidden || notImplemented(again) {
		return err
	}
	if answered(again) {
		b.encryption.Store(&e)
	}
	return again
}
