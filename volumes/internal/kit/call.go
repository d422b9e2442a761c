// Package kit is what every cloud's provider needs around its wire protocol:
// retries, HTTP clients, a cache, and errors that show no secret.
package kit

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/volumes"
)

// ErrBadReply means that the cloud answered, but that the answer proves nothing.
var ErrBadReply = errors.New("unexpected reply")

// Caller is how one API is called. Whether to try again depends on what a client of
// this package saw on the wire, so no SDK's errors have to be told apart.
type Caller struct {
	// Tries and CallLimit bound a call, and RequestLimit each of its requests.
	Tries                   int
	CallLimit, RequestLimit time.Duration
	Backoff                 wait.Backoff
	// Secret and Secrets are taken out of every error.
	Secret  string
	Secrets *Secrets
	// Throttled, if set, knows the cloud's other ways than 429 to say "slow down", and Busy
	// its ways to say "not now". Both mean that nothing was done, so even a Change is repeated.
	Throttled, Busy func(status int, body []byte) bool
	// Observe, if set, hears of each request.
	Observe model.CallObserver
	// Explain, if set, words the failure of a call and names its fix.
	Explain func(operation string, err error) error
}

// NewCaller has the limits that suit most APIs.
func NewCaller(s volumes.Settings) Caller {
	return Caller{
		Tries: 5, CallLimit: 30 * time.Second, RequestLimit: 10 * time.Second, Backoff: wait.Backoff{Min: 200 * time.Millisecond, Max: 2 * time.Second},
		Secrets: new(Secrets), Observe: s.Observe,
	}
}

func (c Caller) redact(text string) string { return c.Secrets.Redact(Redact(text, c.Secret)) }

// Call makes a request that is safe to repeat, and repeats it after a passing failure.
func Call[T any](ctx context.Context, c Caller, operation string, request func(context.Context) (T, error)) (T, error) {
	return retry(ctx, c, operation, outcome.passing, request)
}

// Change makes a request that must not take effect twice. It is repeated only when
// the service says that it turned the request away.
func Change[T any](ctx context.Context, c Caller, operation string, request func(context.Context) (T, error)) (T, error) {
	return retry(ctx, c, operation, outcome.turnedAway, request)
}

func retry[T any](ctx context.Context, c Caller, operation string, again func(outcome) bool, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, c.CallLimit)
	defer cancel()
	for try := 1; ; try++ {
		seen := outcome{caller: &c}
		reply, err := attempt(context.WithValue(ctx, outcomeKey{}, &seen), c, request)
		if c.Observe != nil {
			c.Observe(operation, seen.result(err))
		}
		if err == nil {
			return reply, nil
		}
		if c.Explain != nil {
			err = c.Explain(operation, err)
		}
		if !again(seen) || try == c.Tries {
			return reply, err
		}
		if ended := wait.For(ctx, max(c.Backoff.Next(), seen.retryAfter)); ended != nil {
			return reply, fmt.Errorf("%w (%w)", err, ended)
		}
	}
}

// attempt turns a panic into an error. SDKs dereference fields that their API does
// not promise, and return errors that cannot be printed.
func attempt[T any](ctx context.Context, c Caller, request func(context.Context) (T, error)) (reply T, err error) {
	ctx, cancel := context.WithTimeout(ctx, c.RequestLimit)
	defer cancel()
	panicked := wait.Contain(func() error {
		reply, err = request(ctx)
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err // The URL that the SDK made may not be the one that was called.
		}
		if err != nil {
			err = Reword(err, c.redact(err.Error()))
		}
		return nil
	})
	if panicked != nil {
		cause, _, _ := strings.Cut(panicked.Error(), "\n")
		err = fmt.Errorf("%w: the SDK could not read it (%s)", ErrBadReply, cause)
	}
	return reply, err
}

// Redact takes a secret out of a text.
func Redact(text, secret string) string {
	if secret == "" {
		return text
	}
	return strings.ReplaceAll(text, secret, "[secret]")
}

// Reword keeps an error as the cause, and prints another text for it.
func Reword(cause error, text string) error { return &rewordedError{text, cause} }

type rewordedError struct {
	text  string
	cause error
}

func (e *rewordedError) Error() string { return e.text }
func (e *rewordedError) Unwrap() error { return e.cause }
