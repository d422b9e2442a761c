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

	"etcd-manager/internal/store"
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

func notImplemented(err error) bool {
	return status(err) == http.StatusNotImplemented || code(err) == "NotImplemented"
}

func absent(err error) bool { return code(err) == "NoSuchKey" || code(err) == "NoSuchVersion" }

// locked goes by words too, since AWS, Ceph and MinIO give a lock no code of its own.
func locked(err error) bool {
	api, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		return false
	}
	said := strings.ToLower(api.ErrorMessage())
	return strings.HasPrefix(api.ErrorCode(), "ObjectLocked") || strings.Contains(said, "by object lock") || strings.Contains(said, "worm protected")
}

// denied is false of a key that the server does not accept at all, which no caller should put up with.
func denied(err error) bool {
	switch code(err) {
	case "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "InvalidTokenId", "RequestTimeTooSkewed":
		return false
	}
	return status(err) == http.StatusForbidden && !lacksCredentials(err)
}

// lacksCredentials goes by words, since the SDK has no type for this.
func lacksCredentials(err error) bool { return strings.Contains(err.Error(), "get credentials") }

// requestError replaces the SDK's text, whose request IDs make each failure look new.
type requestError struct {
	text  string
	cause error
}

func (e *requestError) Error() string { return e.text }

func (e *requestError) Unwrap() error { return e.cause }

// Is tells which kind of refusal it was.
func (e *requestError) Is(target error) bool {
	if locked(e.cause) {
		return errors.Is(target, store.ErrLocked)
	}
	return denied(e.cause) && errors.Is(target, store.ErrDenied)
}

// failure is nil if err is.
func (b *bucket) failure(doing, key string, err error) error {
	if err == nil {
		return nil
	}
	return &requestError{fmt.Sprintf("%s %s/%s: %s", doing, b, key, b.explain(err)), err}
}

func (b *bucket) explain(err error) string {
	checkKeys := "S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY"
	if b.onAWS {
		checkKeys = "the instance's IAM role, the AWS profile, or " + checkKeys
	}
	api, refused := errors.AsType[smithy.APIError](err)
	send, unsent := errors.AsType[*smithyhttp.RequestSendError](err)
	switch {
	case lacksCredentials(err):
		return fmt.Sprintf("found no credentials: set %s (%v)", checkKeys, err)
	case errors.As(err, new(*http.MaxBytesError)):
		return fmt.Sprintf("the answer is larger than the limit of %d bytes: check that S3_ENDPOINT names an S3 service", store.MaxReply)
	case code(err) == "NoSuchBucket":
		return fmt.Sprintf("the bucket %s does not exist: create it, or correct the URL or S3_ENDPOINT", b.name)
	case refused:
		text := fmt.Sprintf("the server answered %d %.300q", status(err), api.ErrorCode()+": "+api.ErrorMessage())
		switch {
		case locked(err):
		case code(err) == "AccessControlListNotSupported":
			text += ": unset KOPS_STATE_S3_ACL"
		case status(err) == http.StatusForbidden, code(err) == "ExpiredToken", code(err) == "InvalidToken":
			text += ": check " + checkKeys + ", and what they may do in this bucket"
			if b.acl != "" {
				text += "; with KOPS_STATE_S3_ACL a write also needs s3:PutObjectAcl"
			}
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
