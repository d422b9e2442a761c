package s3

import (
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"

	"etcd-manager/internal/store"
)

// downloadKey marks the context of a request whose success is streamed, and may have any size.
type downloadKey struct{}

// boundedClient limits every other reply, since the SDK holds those in memory.
type boundedClient struct{ next aws.HTTPClient }

func (c boundedClient) Do(req *http.Request) (*http.Response, error) {
	resp, err := c.next.Do(req)
	if err == nil && (resp.StatusCode/100 != 2 || req.Context().Value(downloadKey{}) == nil) {
		resp.Body = http.MaxBytesReader(nil, resp.Body, store.MaxReply)
	}
	return resp, err
}
