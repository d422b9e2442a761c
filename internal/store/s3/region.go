package s3

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

const (
	defaultRegion = "us-east-1"
	// metadataPatience is short, since off EC2 nothing answers.
	metadataPatience = time.Second
)

// client returns one for the bucket's region. On AWS that need not be ours, so
// the first call asks; even a refusal names it.
func (b *bucket) client(ctx context.Context) (*s3.Client, error) {
	if c := b.located.Load(); c != nil {
		return c, nil
	}
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	start := b.inRegion(b.ownRegion(ctx))
	var region string
	out, err := start.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &b.name})
	if err == nil {
		region = aws.ToString(out.BucketRegion)
	} else if status(err) != 0 {
		reply, _ := errors.AsType[*smithyhttp.ResponseError](err)
		region = reply.Response.Header.Get("X-Amz-Bucket-Region")
	} else {
		return nil, err
	}
	if region == "" && err != nil {
		return start, nil // The request itself will fail with a better message.
	}
	c := b.inRegion(cmp.Or(region, start.Options().Region))
	b.located.Store(c)
	return c, nil
}

func (b *bucket) inRegion(region string) *s3.Client {
	return s3.New(b.base.Options(), func(o *s3.Options) { o.Region = cmp.Or(region, o.Region) })
}

// ownRegion is the instance's, if no setting names one. The default region knows no
// bucket of another partition, such as China's or GovCloud's.
func (b *bucket) ownRegion(ctx context.Context) string {
	if b.metadata == nil {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, metadataPatience)
	defer cancel()
	out, err := b.metadata.GetRegion(ctx, nil, func(o *imds.Options) { o.Retryer = aws.NopRetryer{} })
	if err != nil {
		return "" // This is no instance, or the bucket is asked for in vain and this is tried again.
	}
	return out.Region
}
