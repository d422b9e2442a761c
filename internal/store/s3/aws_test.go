package s3

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/fakecloud/awssim"
	"etcd-manager/test/need"
	"etcd-manager/test/s3server"
	"etcd-manager/test/storetest"
)

// withQuery adds to each request before it is signed.
func withQuery(name, value string) func(*middleware.Stack) error {
	return func(stack *middleware.Stack) error {
		return stack.Build.Add(middleware.BuildMiddlewareFunc("Query", func(ctx context.Context, in middleware.BuildInput, next middleware.BuildHandler) (middleware.BuildOutput, middleware.Metadata, error) {
			u := in.Request.(*smithyhttp.Request).URL
			if query := u.Query(); query.Has("prefix") {
				query.Set(name, value)
				u.RawQuery = query.Encode()
			}
			return next.HandleBuild(ctx, in)
		}), middleware.After)
	}
}

// amazon stands in for S3 itself, and notes each request that starts an object.
type amazon struct {
	// byDefault is the bucket's encryption, or "denied" if the key may not ask.
	byDefault string
	demands   bool // A policy refuses a write without the header.

	mu       sync.Mutex
	asked    int
	accepted []http.Header
}

func (a *amazon) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	a.mu.Lock()
	defer a.mu.Unlock()
	refuse := func(status int, code string) { http.Error(w, "<Error><Code>"+code+"</Code></Error>", status) }
	switch query := r.URL.Query(); {
	case query.Has("encryption"):
		a.asked++
		switch a.byDefault {
		case "":
			refuse(http.StatusNotFound, "ServerSideEncryptionConfigurationNotFoundError")
		case "denied":
			refuse(http.StatusForbidden, "AccessDenied")
		default:
			fmt.Fprintf(w, "<C><Rule><ApplyServerSideEncryptionByDefault><SSEAlgorithm>%s</SSEAlgorithm></ApplyServerSideEncryptionByDefault></Rule></C>", a.byDefault)
		}
	case r.Method == http.MethodHead && strings.Count(r.URL.Path, "/") > 1:
		w.WriteHeader(http.StatusNotFound)
	case query.Has("uploadId") || r.Method != http.MethodPut && r.Method != http.MethodPost:
		fmt.Fprint(w, "<Result></Result>")
	case a.demands && r.Header.Get("X-Amz-Server-Side-Encryption") == "":
		refuse(http.StatusForbidden, "AccessDenied")
	default:
		a.accepted = append(a.accepted, r.Header)
		fmt.Fprint(w, "<Result><UploadId>1</UploadId></Result>")
	}
}

func (a *amazon) open(t *testing.T, env ...string) *bucket {
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	s3server.Setenv(t, unusedEndpoint)
	b := open(t, "s3://bucket", append(env, "AWS_ENDPOINT_URL_S3="+server.URL)...)
	b.partSize = 100 << 10
	return b
}

func keys(more ...string) []string {
	return append([]string{"AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=secret"}, more...)
}

func TestEveryWriteHasTheEncryptionHeaderAndTheACL(t *testing.T) {
	for a, want := range map[*amazon]string{
		{}:                                   "AES256",
		{byDefault: "AES256"}:                "",
		{byDefault: "aws:kms"}:               "",
		{byDefault: "denied"}:                "",
		{byDefault: "denied", demands: true}: "AES256",
		{byDefault: "AES256", demands: true}: "AES256",
	} {
		b := a.open(t, keys("KOPS_STATE_S3_ACL=bucket-owner-full-control")...)
		for _, size := range []int{b.partSize - 1, 1, b.partSize + 1} {
			need.NoError(t, b.Put(t.Context(), "a", storetest.Noise(size)))
		}
		need.NoError(t, b.Create(t.Context(), "b", nil))
		if len(a.accepted) != 5 || a.asked != 1 || slices.ContainsFunc(a.accepted, func(h http.Header) bool {
			return h.Get("X-Amz-Server-Side-Encryption") != want || h.Get("X-Amz-Acl") != "bucket-owner-full-control"
		}) {
			t.Errorf("a bucket with the default %q was asked %d times, and got %v; want %q", a.byDefault, a.asked, a.accepted, want)
		}
	}
	_, err := Open("s3", "bucket", keys("KOPS_STATE_S3_ACL=everyone"))
	need.Error(t, err, "KOPS_STATE_S3_ACL", "bucket-owner-full-control")
}

func TestAKMSKeyIsNeverSetAside(t *testing.T) {
	a := &amazon{byDefault: "aws:kms", demands: true}
	wantKind(t, a.open(t, keys()...).Put(t.Context(), "a", strings.NewReader("x")), true, false)
}

func TestTheInstanceGivesRegionAndKeys(t *testing.T) {
	forgetAWSKeys(t)
	t.Setenv("AWS_REGION", "")
	t.Setenv("AWS_DEFAULT_REGION", "")
	sim := awssim.New(1)
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/document") {
			fmt.Fprint(w, `{"region": "us-gov-west-1"}`)
			return
		}
		sim.ServeHTTP(w, r)
	}))
	defer metadata.Close()
	a := new(amazon)
	b := a.open(t, model.MetadataVariable+"="+fakecloud.MetadataURL(metadata.URL, sim.AddMachine(fakecloud.Machine{})))
	storetest.Put(t, b, "a", "x")
	if signed := a.accepted[0].Get("Authorization"); !strings.Contains(signed, sim.RoleKeys().ID) || !strings.Contains(signed, "/us-gov-west-1/") {
		t.Errorf("the write was signed with %q", signed)
	}
}

func TestHostsOnAWS(t *testing.T) {
	s3server.Setenv(t, unusedEndpoint)
	for variable, want := range map[string]string{
		"AWS_REGION=eu-west-3":             "https://bucket.s3.dualstack.eu-west-3.amazonaws.com/",
		"AWS_REGION=cn-north-1":            "https://bucket.s3.dualstack.cn-north-1.amazonaws.com.cn/",
		"AWS_USE_DUALSTACK_ENDPOINT=false": "https://bucket.s3.us-east-2.amazonaws.com/",
		"AWS_USE_FIPS_ENDPOINT=true":       "https://bucket.s3-fips.dualstack.us-east-2.amazonaws.com/",
		"AWS_ENDPOINT_URL=https://s3.test": "https://s3.test/bucket/",
	} {
		b := open(t, "s3://bucket", keys("AWS_REGION=us-east-2", variable)...)
		// Signing a URL sends nothing.
		signed, err := s3.NewPresignClient(b.base).PresignGetObject(t.Context(), &s3.GetObjectInput{Bucket: &b.name, Key: b.object("a")})
		if err != nil || !strings.HasPrefix(signed.URL, want) {
			t.Errorf("%s gives %v, %v", variable, signed, err)
		}
	}
}
