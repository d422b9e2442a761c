package s3

import (
	"bytes"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/aws/aws-sdk-go-v2/service/sts"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/test/need"
	"etcd-manager/test/s3server"
	"etcd-manager/test/storetest"
)

// rig is a store in a new bucket, behind a proxy.
type rig struct {
	*bucket
	server *s3server.Server
	proxy  *s3server.Proxy
}

func newRig(t *testing.T, server *s3server.Server) rig {
	proxy := server.Proxy(t)
	s3server.Setenv(t, unusedEndpoint) // The process's own endpoint must count for nothing.
	return rig{open(t, "scw://"+server.Bucket(t)+"/etcd/main", s3server.Env(proxy.URL)...), server, proxy}
}

const unusedEndpoint = "127.0.0.1:1"

func open(t *testing.T, location string, env ...string) *bucket {
	t.Helper()
	scheme, rest, _ := strings.Cut(location, "://")
	s, err := Open(scheme, rest, env)
	need.NoError(t, err)
	return s.(*bucket)
}

// open reaches the same server, with some variables changed.
func (r rig) open(t *testing.T, location string, changed ...string) *bucket {
	t.Helper()
	return open(t, location, append(s3server.Env(r.proxy.URL), changed...)...)
}

func TestEndpointAndRegion(t *testing.T) {
	s3server.Setenv(t, unusedEndpoint)
	for text, region := range map[string]string{"s3.nl-ams.scw.cloud": "nl-ams", "https://sos-ch-gva-2.exo.io/": "ch-gva-2"} {
		endpoint, err := parseEndpoint("s3", text)
		need.NoError(t, err)
		cfg, _, err := loadAWSConfig(endpoint, nil)
		if err != nil || cfg.Region != region || !strings.HasPrefix(endpoint, "https://s") {
			t.Errorf("%s gave %s in %s, %v", text, endpoint, cfg.Region, err)
		}
	}
}

// setTimeout needs a new client, since the old one's connections keep their limit.
func (b *bucket) setTimeout(limit time.Duration) {
	b.timeout = limit
	b.located.Store(s3.New(b.base.Options(), func(o *s3.Options) { o.HTTPClient = b.httpClient(nil) }))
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
	if testing.Short() {
		t.Skip("it waits for timeouts and retries")
	}
	server := s3server.Start(t)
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
		"two stores, two keys":    testTwoKeys,
		"versions":                testVersions,
		"object lock":             testObjectLock,
		"a key without deletes":   testKeyWithoutDeletes,
		"protection":              testProtection,
		"incomplete listings":     testIncompleteListings,
		"abort refused":           testAbortRefused,
		"a profile":               testProfile,
		"HTTPS with HTTP/2":       testHTTPS,
		"parts lose their reply":  testCompletionLosesReply,
	} {
		t.Run(name, func(t *testing.T) { check(t, newRig(t, server)) })
	}
}

func testUploadMemory(t *testing.T, r rig) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	need.NoError(t, r.Put(t.Context(), "big", storetest.Noise(100<<20)))
	runtime.ReadMemStats(&after)
	allocated := (after.TotalAlloc - before.TotalAlloc) >> 20
	t.Logf("uploading 100 MiB allocated %d MiB in all", allocated)
	if allocated > 32 {
		t.Fatal("that is above 32 MiB")
	}
}

func testLeftoverUploads(t *testing.T, r rig) {
	failing := func() io.Reader {
		return io.MultiReader(storetest.Noise(partSize+1), iotest.ErrReader(errors.New("disk gone")))
	}
	storetest.WantFailure(t, r.Put(t.Context(), "ours", failing()), "disk gone")
	r.wantUploads(t, "ours", 0)

	r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if req.URL.Query().Get("partNumber") == "2" {
			req.Header.Set("Content-Md5", "changed after signing")
		}
		server.ServeHTTP(w, req)
	})
	storetest.WantFailure(t, r.Put(t.Context(), "ours", storetest.Noise(1<<40)), "the server answered")
	r.wantUploads(t, "ours", 0)

	// With its abort refused, a failed upload is left as a killed daemon leaves it.
	r.proxy.Set(s3server.Faults{RefuseDeletes: true})
	storetest.WantFailure(t, r.Put(t.Context(), "ours", failing()), "disk gone")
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
	storetest.WantFailure(t, err, "InvalidArgument")
	storetest.RoundTrip(t, r, 100)
	storetest.RoundTrip(t, r, partSize+100)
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
		storetest.WantFailure(t, r.Put(t.Context(), "a", storetest.Noise(size)), "answered 400")
	}
	storetest.WantKeys(t, r, "")
}

func testRefusals(t *testing.T, r rig) {
	for _, status := range []int{http.StatusForbidden, http.StatusServiceUnavailable} {
		r.proxy.Set(s3server.Faults{Status: status})
		for _, err := range storetest.EveryCall(t.Context(), r, "a") {
			storetest.WantFailure(t, err, fmt.Sprint("answered ", status))
		}
	}
	r.proxy.Set(s3server.Faults{})
	storetest.RoundTrip(t, r, 10)
}

func testHanging(t *testing.T, r rig) {
	r.setTimeout(200 * time.Millisecond)
	r.proxy.Set(s3server.Faults{Hang: true})
	for _, err := range storetest.EveryCall(t.Context(), r, "a") {
		storetest.WantFailure(t, err, "did not answer in time")
	}
	storetest.WantFailure(t, r.Put(t.Context(), "a", storetest.Noise(partSize-1)), "writing")
}

func testDeletesRefused(t *testing.T, r rig) {
	r.proxy.Set(s3server.Faults{RefuseDeletes: true})
	storetest.RoundTrip(t, r, partSize+1)
	storetest.WantFailure(t, r.Delete(t.Context(), "a/blob"), "AccessDenied")
	storetest.WantKeys(t, r, "", "a/blob")
}

func testSlowTransfer(t *testing.T, r rig) {
	need.NoError(t, r.Put(t.Context(), "a", storetest.Noise(1<<20)))
	slow := r.open(t, r.String())
	slow.setTimeout(3 * time.Second)
	r.proxy.Set(s3server.Faults{BytesPerSecond: 1 << 18})
	start := time.Now()
	if got := storetest.Get(t, slow, "a"); len(got) != 1<<20 || time.Since(start) < slow.timeout {
		t.Fatalf("read %d bytes in %s", len(got), time.Since(start))
	}
}

func testCutDownload(t *testing.T, r rig) {
	r.setTimeout(3 * time.Second)
	for key, want := range map[string]string{"cut": "connection was lost", "stalled": "did not answer in time"} {
		r.intercept(func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
			w.Header().Set("Content-Length", "100")
			fmt.Fprint(w, "half")
			_ = http.NewResponseController(w).Flush()
			if key == "stalled" {
				<-req.Context().Done()
			}
		})
		body, err := r.Get(t.Context(), key)
		need.NoError(t, err)
		_, err = io.ReadAll(body)
		need.NoError(t, body.Close())
		storetest.WantFailure(t, err, want)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatal("an outage looks like a truncated object")
		}
	}
}

func testMissingBucket(t *testing.T, r rig) {
	for _, err := range storetest.EveryCall(t.Context(), r.open(t, "s3://no-such-bucket/a"), "b") {
		storetest.WantFailure(t, err, "the bucket no-such-bucket does not exist")
	}
}

func testPages(t *testing.T, r rig) {
	storetest.Put(t, r.open(t, r.String()+"2"), "neighbour", "x")
	keys := []string{"a", "b", "c", "d", "e"}
	for _, key := range keys {
		storetest.Put(t, r, key, "x")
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
	storetest.WantKeys(t, r, "", keys...)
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
		storetest.WantFailure(t, err, want)
	}
	r.intercept(func(w http.ResponseWriter, req *http.Request, _ http.Handler) { http.NotFound(w, req) })
	_, err := r.Get(t.Context(), "a")
	storetest.WantFailure(t, err, "S3_ENDPOINT")
}

func testNoConditionalWrites(t *testing.T, r rig) {
	r.proxy.Set(s3server.Faults{RejectConditions: true})
	need.NoError(t, r.Create(t.Context(), "a", []byte("first")))
	if err := r.Create(t.Context(), "a", []byte("second")); !errors.Is(err, store.ErrExists) || storetest.Get(t, r, "a") != "first" {
		t.Fatalf("got %v, and the key holds %q", err, storetest.Get(t, r, "a"))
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

func testCompletionLosesReply(t *testing.T, r rig) {
	var lost atomic.Bool
	r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if req.Method == http.MethodPost && req.URL.Query().Has("uploadId") && !lost.Swap(true) {
			server.ServeHTTP(httptest.NewRecorder(), req)
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		server.ServeHTTP(w, req)
	})
	storetest.RoundTrip(t, r, r.partSize+1)
	if !lost.Load() {
		t.Fatal("the upload had no parts")
	}
}

// testHTTPS has the server offer HTTP/2, as Scaleway's does.
func testHTTPS(t *testing.T, r rig) {
	plain, err := url.Parse(r.proxy.URL)
	need.NoError(t, err)
	front := httptest.NewUnstartedServer(httputil.NewSingleHostReverseProxy(plain))
	front.EnableHTTP2, front.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	front.StartTLS()
	defer front.Close()
	bundle := filepath.Join(t.TempDir(), "ca.crt")
	need.NoError(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw}), 0o600))
	t.Setenv("AWS_CA_BUNDLE", bundle)
	storetest.RoundTrip(t, r.open(t, r.String(), "S3_ENDPOINT="+front.URL), 10)
	storetest.RoundTrip(t, r.open(t, r.String(), "S3_ENDPOINT="+front.URL, model.OwnVariables+"=true", "AWS_CA_BUNDLE="+bundle), 10)
}

func testAWSChain(t *testing.T, r rig) {
	t.Setenv("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "false")
	r.intercept(func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		if strings.Contains(req.Header.Get("Authorization"), "/eu-west-3/") {
			server.ServeHTTP(w, req)
			return
		}
		w.Header().Set("X-Amz-Bucket-Region", "eu-west-3")
		w.WriteHeader(http.StatusMovedPermanently)
	})
	s := open(t, "s3://"+r.name, "AWS_ENDPOINT_URL_S3="+r.proxy.URL, "AWS_REGION=us-west-2", "AWS_ACCESS_KEY_ID="+s3server.AccessKey, "AWS_SECRET_ACCESS_KEY="+s3server.SecretKey)
	if region := s.base.Options().Region; region != "us-west-2" {
		t.Fatalf("the region is %q", region)
	}
	if endpoint := aws.ToString(s.base.Options().BaseEndpoint); endpoint != r.proxy.URL {
		t.Fatalf("the endpoint is %q", endpoint)
	}
	storetest.RoundTrip(t, s, 10)
	if n := r.proxy.Requests(http.MethodHead); n != 1 {
		t.Fatalf("asked for the region %d times", n)
	}
}

func testCredentials(t *testing.T, r rig) {
	_, err := r.open(t, r.String(), "S3_SECRET_ACCESS_KEY=hunter2hunter2").List(t.Context(), "")
	storetest.WantFailure(t, err, "check S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY")
	if strings.Contains(err.Error(), "hunter2") {
		t.Fatalf("the secret is in %q", err)
	}
	forgetAWSKeys(t)
	_, err = open(t, r.String(), "S3_ENDPOINT="+r.proxy.URL).List(t.Context(), "")
	storetest.WantFailure(t, err, "found no credentials")
}

func forgetAWSKeys(t *testing.T) {
	for _, name := range []string{
		"AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY", "AWS_WEB_IDENTITY_TOKEN_FILE",
		"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI",
	} {
		t.Setenv(name, "")
	}
}

func testProfile(t *testing.T, r rig) {
	forgetAWSKeys(t)
	file := filepath.Join(t.TempDir(), "credentials")
	need.NoError(t, os.WriteFile(file, fmt.Appendf(nil, "[backups]\naws_access_key_id=%s\naws_secret_access_key=%s\n", s3server.AccessKey, s3server.SecretKey), 0o600))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	t.Setenv("AWS_PROFILE", "backups")
	storetest.RoundTrip(t, r.open(t, r.String(), "S3_ACCESS_KEY_ID=", "S3_SECRET_ACCESS_KEY="), 10)
}

// testTwoKeys has MinIO issue a second key, which is good for one other bucket alone.
func testTwoKeys(t *testing.T, r rig) {
	name, admin := r.server.Bucket(t), r.server.Client.Options()
	issued, err := sts.New(sts.Options{BaseEndpoint: &r.server.URL, Region: admin.Region, Credentials: admin.Credentials}).AssumeRole(t.Context(), &sts.AssumeRoleInput{
		RoleArn: aws.String("arn:aws:iam::0:role/unused"), RoleSessionName: aws.String("second"),
		Policy: aws.String(`{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":"s3:*","Resource":"arn:aws:s3:::` + name + `/*"}]}`),
	})
	need.NoError(t, err)
	key := issued.Credentials
	env := []string{
		"S3_ENDPOINT=" + r.server.URL, "S3_ACCESS_KEY_ID=", "S3_SECRET_ACCESS_KEY=",
		"AWS_ACCESS_KEY_ID=" + *key.AccessKeyId, "AWS_SECRET_ACCESS_KEY=" + *key.SecretAccessKey, "AWS_SESSION_TOKEN=" + *key.SessionToken,
	}
	second := r.open(t, "s3://"+name, env...)
	storetest.Put(t, r, "a", "copied")
	storetest.Put(t, second, "a", storetest.Get(t, r, "a"))
	if got := storetest.Get(t, second, "a"); got != "copied" || r.proxy.Requests(http.MethodPut) != 1 {
		t.Errorf("the second store holds %q, and the first endpoint saw %d puts", got, r.proxy.Requests(http.MethodPut))
	}
	_, err = r.open(t, r.String(), env...).Get(t.Context(), "a")
	storetest.WantFailure(t, err, "answered 403")
}
