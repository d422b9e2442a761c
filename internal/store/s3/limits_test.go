package s3

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"etcd-manager/internal/store"
	"etcd-manager/test/need"
	"etcd-manager/test/s3server"
	"etcd-manager/test/storetest"
)

func TestOnlyADownloadMayPassTheLimitOfAReply(t *testing.T) {
	body := "<ListBucketResult><Name>" + strings.Repeat("a", store.MaxReply)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/refused") {
			w.WriteHeader(http.StatusBadRequest)
		}
		fmt.Fprint(w, body)
	}))
	defer server.Close()
	s3server.Setenv(t, unusedEndpoint)
	b := open(t, "s3://bucket", s3server.Env(server.URL)...)

	_, err := b.List(t.Context(), "")
	need.Error(t, err, "larger than the limit of 33554432 bytes", "S3_ENDPOINT")
	_, err = b.Get(t.Context(), "refused")
	need.Error(t, err, "larger than the limit")

	download, err := b.Get(t.Context(), "large")
	need.NoError(t, err)
	defer download.Close()
	if n, err := io.Copy(io.Discard, download); err != nil || n != int64(len(body)) {
		t.Errorf("read %d of %d bytes: %v", n, len(body), err)
	}
}

func TestAListingPastTheLimitIsRefused(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `<Result><IsTruncated>true</IsTruncated><Contents><Key>a</Key></Contents><Version><Key>a</Key></Version>
			<NextContinuationToken>%.9sa</NextContinuationToken><NextMarker>%.9sa</NextMarker><NextKeyMarker>%.9sa</NextKeyMarker></Result>`,
			r.FormValue("continuation-token"), r.FormValue("marker"), r.FormValue("key-marker"))
	}))
	defer server.Close()
	s3server.Setenv(t, unusedEndpoint)
	for _, byMarker := range []bool{false, true} {
		b := open(t, "s3://bucket", s3server.Env(server.URL)...)
		b.maxListed = 3
		b.pagesByMarker.Store(byMarker)
		storetest.WantTooMany(t, b)
	}
}
