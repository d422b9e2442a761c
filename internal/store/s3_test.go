package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"etcd-manager/test/need"
	"etcd-manager/test/s3server"
)

// rig is a store in a new bucket, behind a proxy.
type rig struct {
	*bucket
	server *s3server.Server
	proxy  *s3server.Proxy
}

func newRig(t *testing.T, server *s3server.Server) rig {
	proxy := server.Proxy(t)
	s3server.Setenv(t, proxy.URL)
	return rig{open(t, "scw://"+server.Bucket(t)+"/etcd/main").(*bucket), server, proxy}
}

func (r rig) intercept(f func(http.ResponseWriter, *http.Request, http.Handler)) {
	r.proxy.Set(s3server.Faults{Intercept: f})
}

func (r rig) wantUploads(t *testing.T, key string, want int) {
	t.Helper()
	out, err := r.server.Client.ListMultipartUploads(t.Context(), &s3.ListMultipartUploadsInput{Bucket: &r.name, Prefix: r.object(key)})
	need.NoError(t, err)
	if len(out.Uploads) != want {
		t.Fatalf("%s has %d unfinished uploads, want %d", key, len(out.Uploads), want)
	}
}

func TestS3(t *testing.T) {
	server := s3server.Start(t)
	for name, check := range contract {
		t.Run("contract/"+name, func(t *testing.T) { check(t, newRig(t, server).bucket) })
	}
	for name, check := range map[string]func(*testing.T, rig){
		"memory":                  testUploadMemory,
		"leftovers":               testLeftoverUploads,
		"checksums rejected":      testChecksumsRejected,
		"damage on the way":       testDamageOnTheWay,
		"refusals":                testRefusals,
		"hanging":                 testHanging,
		"deletes refused":         testDeletesRefused,
		"slow but moving":         testSlowTransfer,
		"cut download":            testCutDownload,
		"missing bucket":          testMissingBucket,
		"pages and neighbours":    testPages,
		"not an S3 service":       testNotS3,
		"no conditional writes":   testNoConditionalWrites,
		"create loses its reply":  testCreateLosesReply,
		"AWS chain and region":    testAWSChain,
		"wrong or no credentials": testCredentials,
	} {
		t.Run(name, func(t *testing.T) { check(t, newRig(t, server)) })
	}
}

func testUploadMemory(t *testing.T, r rig) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	need.NoError(t, r.Put(t.Context(), "big", noise(100<<20)))
	runtime.ReadMemStats(&after)
	allocated := (after.TotalAlloc - before.TotalAlloc) >> 20
	t.Logf("uploading 100 MiB allocated %d MiB in all", allocated)
	if allocated > 32 {
		t.Fatal("that is above 32 MiB")
	}
}

func testLeftoverUploads(t *testing.T, r rig) {
	failing := func() io.Reader { return io.MultiReader(noise(partSize+1), iotest.ErrReader(errors.New("disk gone"))) }
	wantFailure(t, r.Put(t.Context(), "ours", failing()), "disk gone")
	r.wantUploads(t, "ours", 0)

	r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if req.URL.Query().Get("partNumber") == "2" {
			req.Header.Set("Content-Md5", "changed after signing")
		}
		server.ServeHTTP(w, req)
	})
	wantFailure(t, r.Put(t.Context(), "ours", noise(1<<40)), "the server answered")
	r.wantUploads(t, "ours", 0)

	// With its abort refused, a failed upload is left as a killed daemon leaves it.
	r.proxy.Set(s3server.Faults{RefuseDeletes: true})
	wantFailure(t, r.Put(t.Context(), "ours", failing()), "disk gone")
	r.proxy.Set(s3server.Faults{})
	_, err := r.server.Client.CreateMultipartUpload(t.Context(), &s3.CreateMultipartUploadInput{Bucket: &r.name, Key: r.object("theirs")})
	need.NoError(t, err)
	r.wantUploads(t, "ours", 1)
	need.NoError(t, r.Sweep(t.Context(), time.Now().Add(time.Hour)))
	r.wantUploads(t, "ours", 0)
	r.wantUploads(t, "theirs", 1)
	if left, err := r.list(t.Context(), ""); err != nil || len(left) != 0 {
		t.Fatalf("left %v, %v", left, err)
	}
}

func testChecksumsRejected(t *testing.T, r rig) {
	r.proxy.Set(s3server.Faults{RejectChecksums: true})
	_, err := r.base.PutObject(t.Context(), r.putInput("a", []byte("x")), func(o *s3.Options) {
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenSupported
	})
	wantFailure(t, err, "InvalidArgument")
	roundTrip(t, r, 100)
	roundTrip(t, r, partSize+100)
	need.NoError(t, r.Create(t.Context(), "b", []byte("x")))
}

func testDamageOnTheWay(t *testing.T, r rig) {
	r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		body, _ := io.ReadAll(req.Body)
		if req.Method == http.MethodPut && len(body) > 1000 {
			// Under TLS the body is not signed, and only this header guards it.
			if req.Header.Get("Content-Md5") != *digest(body) {
				t.Errorf("%s came without its digest", req.URL)
			}
			body[500]++
		}
		req.Body = io.NopCloser(bytes.NewReader(body))
		server.ServeHTTP(w, req)
	})
	for _, size := range []int{2000, partSize + 1} {
		wantFailure(t, r.Put(t.Context(), "a", noise(size)), "answered 400")
	}
	wantKeys(t, r, "")
}

func testRefusals(t *testing.T, r rig) {
	for _, status := range []int{http.StatusForbidden, http.StatusServiceUnavailable} {
		r.proxy.Set(s3server.Faults{Status: status})
		for _, err := range everyCall(t.Context(), r, "a") {
			wantFailure(t, err, fmt.Sprint("answered ", status))
		}
	}
	r.proxy.Set(s3server.Faults{})
	roundTrip(t, r, 10)
}

func testHanging(t *testing.T, r rig) {
	r.timeout = 200 * time.Millisecond
	r.proxy.Set(s3server.Faults{Hang: true})
	for _, err := range everyCall(t.Context(), r, "a") {
		wantFailure(t, err, "did not answer in time")
	}
	wantFailure(t, r.Put(t.Context(), "a", noise(partSize-1)), "writing")
}

func testDeletesRefused(t *testing.T, r rig) {
	r.proxy.Set(s3server.Faults{RefuseDeletes: true})
	roundTrip(t, r, partSize+1)
	wantFailure(t, r.Delete(t.Context(), "a/blob"), "AccessDenied")
	wantKeys(t, r, "", "a/blob")
}

func testSlowTransfer(t *testing.T, r rig) {
	need.NoError(t, r.Put(t.Context(), "a", noise(1<<20)))
	slow := open(t, r.String()).(*bucket)
	slow.timeout = 3 * time.Second
	r.proxy.Set(s3server.Faults{BytesPerSecond: 1 << 18})
	start := time.Now()
	if got := get(t, slow, "a"); len(got) != 1<<20 || time.Since(start) < slow.timeout {
		t.Fatalf("read %d bytes in %s", len(got), time.Since(start))
	}
}

func testCutDownload(t *testing.T, r rig) {
	r.timeout = 3 * time.Second
	for key, want := range map[string]string{"cut": "connection was lost", "stalled": "did not answer in time"} {
		r.intercept(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
			w.Header().Set("Content-Length", "100")
			fmt.Fprint(w, "half")
			if _ = http.NewResponseController(w).Flush(); key == "stalled" {
				<-req.Context().Done()
			}
		})
		body, err := r.Get(t.Context(), key)
		need.NoError(t, err)
		_, err = io.ReadAll(body)
		need.NoError(t, body.Close())
		if wantFailure(t, err, want); errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatal("an outage looks like a truncated object")
		}
	}
}

func testMissingBucket(t *testing.T, _ rig) {
	for _, err := range everyCall(t.Context(), open(t, "s3://no-such-bucket/a"), "b") {
		wantFailure(t, err, "the bucket no-such-bucket does not exist")
	}
}

func testPages(t *testing.T, r rig) {
	put(t, open(t, r.String()+"2"), "neighbour", "x")
	keys := []string{"a", "b", "c", "d", "e"}
	for _, key := range keys {
		put(t, r, key, "x")
	}
	var failLater atomic.Bool
	r.intercept(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
		// The query is signed, so the proxy asks for the short page itself.
		in := &s3.ListObjectsV2Input{Bucket: &r.name, Prefix: aws.String(req.URL.Query().Get("prefix")), MaxKeys: aws.Int32(2)}
		if token := req.URL.Query().Get("continuation-token"); token != "" {
			in.ContinuationToken = &token
		}
		out, err := r.server.Client.ListObjectsV2(req.Context(), in)
		if err != nil || in.ContinuationToken != nil && failLater.Load() {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, "<ListBucketResult><IsTruncated>%t</IsTruncated><NextContinuationToken>%s</NextContinuationToken>",
			*out.IsTruncated, aws.ToString(out.NextContinuationToken))
		for _, o := range out.Contents {
			fmt.Fprintf(w, "<Contents><Key>%s</Key></Contents>", *o.Key)
		}
		fmt.Fprint(w, "</ListBucketResult>")
	})
	wantKeys(t, r, "", keys...)
	failLater.Store(true)
	if objects, err := r.List(t.Context(), ""); err == nil || objects != nil {
		t.Fatalf("a partial listing gave %v, %v", objects, err)
	}
}

func testNotS3(t *testing.T, r rig) {
	for page, want := range map[string]string{
		"":                                  "listing",
		"<html><body>Welcome</body></html>": "listing",
		"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>": "cut the listing short",
	} {
		r.intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { fmt.Fprint(w, page) })
		_, err := r.List(t.Context(), "")
		wantFailure(t, err, want)
	}
	r.intercept(func(w http.ResponseWriter, req *http.Request, _ http.Handler) { http.NotFound(w, req) })
	_, err := r.Get(t.Context(), "a")
	wantFailure(t, err, "S3_ENDPOINT")
}

func testNoConditionalWrites(t *testing.T, r rig) {
	r.proxy.Set(s3server.Faults{RejectConditions: true})
	need.NoError(t, r.Create(t.Context(), "a", []byte("first")))
	if err := r.Create(t.Context(), "a", []byte("second")); !errors.Is(err, ErrExists) || get(t, r, "a") != "first" {
		t.Fatalf("got %v, and the key holds %q", err, get(t, r, "a"))
	}
}

func testCreateLosesReply(t *testing.T, r rig) {
	var lost atomic.Bool
	r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if req.Method == http.MethodPut && !lost.Swap(true) {
			server.ServeHTTP(httptest.NewRecorder(), req)
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		server.ServeHTTP(w, req)
	})
	need.NoError(t, r.Create(t.Context(), "a", []byte("x")))
	if n := r.proxy.Requests(http.MethodPut); n != 2 {
		t.Fatalf("%d puts, want one and its retry", n)
	}
}

func testAWSChain(t *testing.T, r rig) {
	for name, value := range map[string]string{
		"S3_ENDPOINT": "", "S3_REGION": "", "S3_ACCESS_KEY_ID": "", "S3_SECRET_ACCESS_KEY": "",
		"AWS_ENDPOINT_URL_S3": r.proxy.URL, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false", "AWS_REGION": "us-west-2",
		"AWS_ACCESS_KEY_ID": s3server.AccessKey, "AWS_SECRET_ACCESS_KEY": s3server.SecretKey, "AWS_SESSION_TOKEN": "",
	} {
		t.Setenv(name, value)
	}
	r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if strings.Contains(req.Header.Get("Authorization"), "/eu-west-3/") {
			server.ServeHTTP(w, req)
			return
		}
		w.Header().Set("X-Amz-Bucket-Region", "eu-west-3")
		w.WriteHeader(http.StatusMovedPermanently)
	})
	s := open(t, "s3://"+r.name).(*bucket)
	if endpoint := aws.ToString(s.base.Options().BaseEndpoint); endpoint != r.proxy.URL {
		t.Fatalf("the endpoint is %q", endpoint)
	}
	roundTrip(t, s, 10)
	if n := r.proxy.Requests(http.MethodHead); n != 1 {
		t.Fatalf("asked for the region %d times", n)
	}
}

func testCredentials(t *testing.T, r rig) {
	list := func(ctx context.Context) error {
		_, err := open(t, r.String()).List(ctx, "")
		return err
	}
	t.Setenv("S3_SECRET_ACCESS_KEY", "hunter2hunter2")
	err := list(t.Context())
	if wantFailure(t, err, "check S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY"); strings.Contains(err.Error(), "hunter2") {
		t.Fatalf("the secret is in %q", err)
	}
	for _, name := range []string{
		"S3_ACCESS_KEY_ID", "S3_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY", "AWS_WEB_IDENTITY_TOKEN_FILE",
		"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI",
	} {
		t.Setenv(name, "")
	}
	wantFailure(t, list(t.Context()), "found no credentials")
}
