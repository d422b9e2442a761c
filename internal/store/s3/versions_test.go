package s3

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"etcd-manager/internal/store"
	"etcd-manager/test/need"
	"etcd-manager/test/s3server"
	"etcd-manager/test/storetest"
)

func wantKind(t *testing.T, err error, isDenied, isLocked bool) {
	t.Helper()
	if err == nil || errors.Is(err, store.ErrDenied) != isDenied || errors.Is(err, store.ErrLocked) != isLocked {
		t.Fatalf("got %v; want denied %t, locked %t", err, isDenied, isLocked)
	}
}

// shortPages makes the real server answer with pages of two.
func shortPages(b *bucket) *bucket {
	b.located.Store(s3.New(b.base.Options(), func(o *s3.Options) { o.APIOptions = append(o.APIOptions, withQuery("max-keys", "2")) }))
	return b
}

func testVersions(t *testing.T, r rig) {
	storetest.RunUnversioned(t, r.bucket)
	b := shortPages(r.open(t, "s3://"+r.server.VersionedBucket(t)+"/etcd/main"))
	storetest.Put(t, r.open(t, b.String()+"2"), "neighbour", "x")
	storetest.RunVersioned(t, b)

	need.NoError(t, b.Put(t.Context(), "big", storetest.Noise(partSize+1)))
	if notes, err := b.listVersions(t.Context(), store.PartialPrefix); err != nil || len(notes) > 0 {
		t.Errorf("an upload left %+v, %v", notes, err)
	}

	for _, status := range []int{http.StatusNotImplemented, http.StatusOK} {
		r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
			if !req.URL.Query().Has("versions") {
				server.ServeHTTP(w, req)
				return
			}
			w.WriteHeader(status)
			fmt.Fprint(w, "<ListBucketResult><Name>b</Name><Contents><Key>etcd/main/big</Key></Contents></ListBucketResult>")
		})
		if all, err := b.Versions(t.Context(), ""); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("a server without versions, which answers %d, gives %v, %v", status, all, err)
		}
	}
}

func testObjectLock(t *testing.T, r rig) {
	b := r.open(t, "s3://"+r.server.LockedBucket(t))
	need.NoError(t, b.Probe(t.Context()))
	need.NoError(t, b.Create(t.Context(), "small", []byte("x")))
	storetest.RoundTrip(t, b, partSize+1)
	need.NoError(t, b.Delete(t.Context(), "small"))
	storetest.WantKeys(t, b, "", "a/blob")
	all, err := b.Versions(t.Context(), "")
	if err != nil || len(all) != 3 || !all[2].Marker {
		t.Fatalf("Versions = %+v, %v", all, err)
	}
	for _, v := range all[:2] {
		wantKind(t, b.DeleteVersion(t.Context(), v.Key, v.ID), false, true)
	}
	if _, err := b.GetVersion(t.Context(), "small", all[2].ID); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("reading a marker: %v", err)
	}
	need.NoError(t, b.DeleteVersion(t.Context(), "small", all[2].ID))
	storetest.WantKeys(t, b, "", "a/blob", "small")

	r.intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		http.Error(w, "<Error><Code>AccessDenied</Code><Message>Access Denied because object protected by object lock.</Message></Error>", http.StatusForbidden)
	})
	wantKind(t, b.DeleteVersion(t.Context(), "small", all[1].ID), false, true)
}

func testKeyWithoutDeletes(t *testing.T, r rig) {
	b := open(t, "s3://"+r.server.VersionedBucket(t), r.server.EnvWithoutDeletes(t)...)
	storetest.RoundTrip(t, b, partSize+1)
	all, err := b.Versions(t.Context(), "")
	if err != nil || len(all) != 1 {
		t.Fatalf("Versions = %+v, %v", all, err)
	}
	wantKind(t, b.Delete(t.Context(), all[0].Key), true, false)
	wantKind(t, b.DeleteVersion(t.Context(), all[0].Key, all[0].ID), true, false)
	need.NoError(t, b.Sweep(t.Context(), time.Now().Add(time.Hour)))
	wantKind(t, r.open(t, r.String(), "S3_SECRET_ACCESS_KEY=wrong").Delete(t.Context(), "a"), false, false)
}

func testProtection(t *testing.T, r rig) {
	const yes, no = store.Yes, store.No
	public := r.server.VersionedBucket(t)
	_, err := r.server.Client.PutBucketPolicy(t.Context(), &s3.PutBucketPolicyInput{Bucket: &public, Policy: aws.String(
		`{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Principal":"*","Action":"s3:GetObject","Resource":"arn:aws:s3:::` + public + `/*"}]}`)})
	need.NoError(t, err)
	for b, want := range map[*bucket]store.Protection{
		r.bucket:                  {Versioned: no, Locked: no, Encrypted: no, Public: no},
		r.open(t, "s3://"+public): {Versioned: yes, Locked: no, Encrypted: no, Public: yes},
		r.open(t, "s3://"+r.server.LockedBucket(t)):                   {Versioned: yes, Locked: yes, LockedFor: 24 * time.Hour, Encrypted: no, Public: no},
		open(t, "s3://"+r.name, r.server.EnvDenying(t, "s3:Get*")...): {},
	} {
		if got, err := b.Protection(t.Context()); got != want || err != nil {
			t.Errorf("%s has %+v, %v; want %+v", b, got, err, want)
		}
	}
	_, err = r.open(t, "s3://no-such-bucket").Protection(t.Context())
	storetest.WantFailure(t, err, "does not exist")
}

func testIncompleteListings(t *testing.T, r rig) {
	keys := []string{"a", "b", "c", "d", "e"}
	for _, key := range keys {
		storetest.Put(t, r, key, "x")
	}
	const page = "<ListBucketResult><IsTruncated>true</IsTruncated><Contents><Key>etcd/main/a</Key></Contents>%s</ListBucketResult>"
	for text, status := range map[string]int{
		fmt.Sprintf(page, ""): http.StatusOK,
		fmt.Sprintf(page, "<NextContinuationToken>ignored</NextContinuationToken>"): http.StatusOK,
		"": http.StatusNotImplemented,
	} {
		r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
			if req.URL.Query().Has("list-type") {
				w.WriteHeader(status)
				fmt.Fprint(w, text)
				return
			}
			// Without a delimiter, S3 itself names no next marker.
			reply := httptest.NewRecorder()
			server.ServeHTTP(reply, req)
			fmt.Fprint(w, strings.ReplaceAll(reply.Body.String(), "NextMarker", "Other"))
		})
		storetest.WantKeys(t, shortPages(r.open(t, r.String())), "", keys...)
	}
}

func testAbortRefused(t *testing.T, r rig) {
	refusing := open(t, r.String(), r.server.EnvDenying(t, "s3:AbortMultipartUpload")...)
	failing := io.MultiReader(storetest.Noise(partSize+1), iotest.ErrReader(errors.New("disk gone")))
	storetest.WantFailure(t, refusing.Put(t.Context(), "ours", failing), "disk gone")
	need.NoError(t, refusing.Sweep(t.Context(), time.Now().Add(time.Hour)))
	r.wantUploads(t, "ours", 1)
	r.proxy.Set(s3server.Faults{})
	need.NoError(t, r.Sweep(t.Context(), time.Now().Add(time.Hour)))
	r.wantUploads(t, "ours", 0)
}
