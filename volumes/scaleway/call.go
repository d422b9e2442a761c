package scaleway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"time"

	instance "github.com/scaleway/scaleway-sdk-go/api/instance/v1"
	"github.com/scaleway/scaleway-sdk-go/scw"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	metadataTimeout = 3 * time.Second
	requestLimit    = 10 * time.Second
	callLimit       = 30 * time.Second
	callTries       = 5
)

// call makes one request, and repeats it after a passing failure. The SDK itself
// never retries.
func call[T any](ctx context.Context, p *provider, operation string, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	pace := wait.Backoff{Min: 200 * time.Millisecond, Max: 2 * time.Second}
	for try := 1; ; try++ {
		one, cancel := context.WithTimeout(ctx, requestLimit)
		reply, err := request(one)
		cancel()
		// For one old kind of reply the SDK returns a nil pointer that panics when printed.
		if v := reflect.ValueOf(err); v.Kind() == reflect.Pointer && v.IsNil() {
			err = errors.New("the API gave an error that cannot be read")
		}
		if p.opts.Observe != nil {
			p.opts.Observe(operation, resultOf(err))
		}
		if err == nil {
			return reply, nil
		}
		if try == callTries || !passing(err) || wait.For(ctx, pace.Next()) != nil {
			return reply, p.explain(operation, err)
		}
	}
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

func resultOf(err error) model.CallResult {
	if err == nil {
		return model.CallOK
	}
	if reply, ok := errors.AsType[*scw.ResponseError](err); ok && reply.StatusCode == http.StatusTooManyRequests {
		return model.CallThrottled
	}
	if errors.Is(err, instance.ErrUnexpectedStatus) && strings.Contains(err.Error(), "429") {
		return model.CallThrottled
	}
	return model.CallError
}

// passing is false for a refusal, which the caller must think about first.
func passing(err error) bool {
	if reply, ok := errors.AsType[*scw.ResponseError](err); ok {
		return reply.StatusCode == http.StatusTooManyRequests || reply.StatusCode >= http.StatusInternalServerError
	}
	return !is[*scw.InvalidArgumentsError](err) && !is[*scw.DeniedAuthenticationError](err) && !is[*scw.PermissionsDeniedError](err) &&
		!is[*scw.ResourceNotFoundError](err) && !is[*scw.TransientStateError](err) && !is[*scw.PreconditionFailedError](err) &&
		!is[*scw.ResourceLockedError](err) && !is[*scw.QuotasExceededError](err)
}

// apiError keeps its cause, and prints one short line with no secret.
type apiError struct {
	text  string
	cause error
}

func (e *apiError) Error() string { return e.text }
func (e *apiError) Unwrap() error { return e.cause }

func (p *provider) explain(operation string, err error) error {
	said := strings.NewReplacer(p.secret, "[secret]", "scaleway-sdk-go: ", "").Replace(err.Error())
	text := fmt.Sprintf("Scaleway %s: %.400s", operation, strings.Join(strings.Fields(said), " "))
	switch {
	case is[*scw.DeniedAuthenticationError](err):
		text += "; check SCW_ACCESS_KEY and SCW_SECRET_KEY"
	case is[*scw.PermissionsDeniedError](err):
		text += "; the key needs InstancesFullAccess, BlockStorageFullAccess and IPAMReadOnly in this project"
	}
	return &apiError{text, err}
}

func notFound(err error, resource string) bool {
	missing, ok := errors.AsType[*scw.ResourceNotFoundError](err)
	return ok && missing.Resource == resource
}

const pageSize = 100

// allPages reads a listing to its end. The SDK's own paging trusts the first
// total, and fails whole if one page is throttled. Here a listing that changed
// between pages, and so may have skipped an item, is an error.
func allPages[T any](page func(number int32) (items []T, total uint64, err error)) ([]T, error) {
	const mostPages = 1000
	var all []T
	var first uint64
	for number := int32(1); number <= mostPages; number++ {
		items, total, err := page(number)
		if err != nil {
			return all, err
		}
		if number == 1 {
			first = total
		}
		all = append(all, items...)
		switch count := uint64(len(all)); {
		case total != first || count > total || count < total && len(items) == 0:
			return all, errors.New("a Scaleway listing changed while it was read")
		case count == total:
			return all, nil
		}
	}
	return all, fmt.Errorf("a Scaleway listing has more than %d pages", mostPages)
}
