package s3

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// code is S3's name for an error, or "".
func code(err error) string {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return api.ErrorCode()
	}
	return ""
}

// status is the HTTP status behind an error, or 0 if the server gave none.
func status(err error) int {
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.Response != nil && reply.Response.Response != nil {
		return reply.HTTPStatusCode()
	}
	return 0
}

// requestError replaces the SDK's text, whose request IDs make each failure look new.
type requestError struct {
	text  string
	cause error
}

func (e *requestError) Error() string { return e.text }

func (e *requestError) Unwrap() error { return e.cause }

// failure is nil if err is.
func (b *bucket) failure(doing, key string, err error) error {
	if err == nil {
		return nil
	}
	return &requestError{fmt.Sprintf("%s %s/%s: %s", doing, b, key, b.explain(err)), err}
}

func (b *bucket) explain(err error) string {
	const checkKeys = "S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY"
	api, refused := errors.AsType[smithy.APIError](err)
	send, unsent := errors.AsType[*smithyhttp.RequestSendError](err)
	switch {
	case strings.Contains(err.Error(), "get credentials"): // The SDK has no type for this.
		return fmt.Sprintf("found no credentials: set %s (%v)", checkKeys, err)
	case code(err) == "NoSuchBucket":
		return fmt.Sprintf("the bucket %s does not exist: create it, or correct the URL or S3_ENDPOINT", b.name)
	case refused:
		text := fmt.Sprintf("the server answered %d %.300q", status(err), api.ErrorCode()+": "+api.ErrorMessage())
		switch {
		case status(err) == http.StatusForbidden:
			text += ": check " + checkKeys + ", and what they may do in this bucket"
		case status(err) == http.StatusMovedPermanently, code(err) == "AuthorizationHeaderMalformed", code(err) == "NotFound":
			text += ": check S3_ENDPOINT and S3_REGION"
		}
		return text
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return "the server did not answer in time"
	case unsent:
		if inner := errors.Unwrap(send.Err); inner != nil {
			return inner.Error() + ": check S3_ENDPOINT and the network"
		}
	}
	return err.Error()
}
