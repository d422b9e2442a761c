package rest

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
)

var (
	errSilent = errors.New("the server did not answer in time")
	// errLost stands for an early EOF, which would tell a decoder that the object itself is cut short.
	errLost = errors.New("the connection was lost")
)

// swiftRateLimited is Swift's own form of 429.
const swiftRateLimited = 498

// Refusal is an answer whose status is not 2xx.
type Refusal struct {
	Reply
	// Repeated is true if an earlier try was made, and may have taken effect.
	Repeated bool
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("the server answered %d %.300q", r.Status, bytes.TrimSpace(r.Body))
}

func (r *Refusal) passing() bool {
	switch r.Status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, swiftRateLimited, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

// Status is that of the Refusal behind an error, or 0 if there is none.
func Status(err error) int {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal.Status
	}
	return 0
}

// Unreachable means that no whole answer came. The request may have taken effect.
type Unreachable struct{ cause error }

func (u *Unreachable) Error() string { return u.cause.Error() }

func (u *Unreachable) Unwrap() error { return u.cause }
