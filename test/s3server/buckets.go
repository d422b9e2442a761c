package s3server

import (
	"fmt"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"etcd-manager/test/need"
)

// Bucket makes an empty bucket, and returns its name.
func (s *Server) Bucket(t testing.TB) string {
	t.Helper()
	return s.create(t, s3.CreateBucketInput{})
}

func (s *Server) create(t testing.TB, in s3.CreateBucketInput) string {
	t.Helper()
	in.Bucket = aws.String(fmt.Sprintf("bucket-%d", s.buckets.Add(1)))
	_, err := s.Client.CreateBucket(t.Context(), &in)
	need.NoError(t, err)
	return *in.Bucket
}

// VersionedBucket is Bucket for one that keeps versions.
func (s *Server) VersionedBucket(t testing.TB) string {
	t.Helper()
	name := s.Bucket(t)
	_, err := s.Client.PutBucketVersioning(t.Context(), &s3.PutBucketVersioningInput{
		Bucket: &name, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	})
	need.NoError(t, err)
	return name
}

// LockedBucket is Bucket for one whose Object Lock keeps each version for a day, from everyone.
func (s *Server) LockedBucket(t testing.TB) string {
	t.Helper()
	name := s.create(t, s3.CreateBucketInput{ObjectLockEnabledForBucket: aws.Bool(true)})
	_, err := s.Client.PutObjectLockConfiguration(t.Context(), &s3.PutObjectLockConfigurationInput{
		Bucket: &name, ObjectLockConfiguration: &types.ObjectLockConfiguration{
			ObjectLockEnabled: types.ObjectLockEnabledEnabled,
			Rule:              &types.ObjectLockRule{DefaultRetention: &types.DefaultRetention{Mode: types.ObjectLockRetentionModeCompliance, Days: aws.Int32(1)}},
		},
	})
	need.NoError(t, err)
	return name
}
