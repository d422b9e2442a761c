package kit

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"etcd-manager/internal/wait"
	"etcd-manager/volumes"
)

// answer gives one reply to every request, and counts them. Status 0 is a success
// that is cut off.
type answer struct {
	status   int
	body     string
	requests int
}

func (a *answer) RoundTrip(*http.Request) (*http.Response, error) {
	a.requests++
	if a.status == 0 {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))}, nil
	}
	return &http.Response{StatusCode: a.status, Body: io.NopCloser(strings.NewReader(a.body))}, nil
}

// request fails with the start of the reply, as an SDK would.
func (a *answer) request(ctx context.Context) (int, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:1", nil)
	if err != nil {
		return 0, err
	}
	resp, err := APIClient(volumes.Settings{Transport: a}, "hunter2", nil).Do(req)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 6))
	return 0, errors.Join(errors.New(string(body)), err)
}

func caller() Caller {
	return Caller{Tries: 3, CallLimit: time.Minute, RequestLimit: time.Second, Backoff: wait.Backoff{Min: time.Second, Max: time.Second}, Secret: "hunter2"}
}

func TestWhatIsRepeated(t *testing.T) {
	for status, want := range map[int][2]int{0: {3, 1}, 200: {1, 1}, 403: {1, 1}, 429: {3, 3}, 501: {1, 1}, 503: {3, 1}} {
		synctest.Test(t, func(t *testing.T) {
			called, changed := &answer{status: status}, &answer{status: status}
			_, callErr := Call(t.Context(), caller(), "get", called.request)
			_, changeErr := Change(t.Context(), caller(), "make", changed.request)
			if got := [2]int{called.requests, changed.requests}; got != want || callErr == nil || changeErr == nil {
				t.Errorf("status %d: %v requests, want %v; %v, %v", status, got, want, callErr, changeErr)
			}
		})
	}
}

func TestAPauseThatTheBodyAsksForIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		_, err := Call(t.Context(), caller(), "get", (&answer{status: 429, body: `{"retry_after":7}`}).request)
		if took := time.Since(began); took != 14*time.Second {
			t.Errorf("three tries took %s: %v", took, err)
		}
	})
}

func TestNoPartOfTheSecretIsShown(t *testing.T) {
	for _, request := range []func(context.Context) (int, error){
		(&answer{status: 403, body: "hunter2"}).request,
		func(context.Context) (int, error) { return 0, errors.New("bad key hunter2") },
	} {
		if _, err := Call(t.Context(), caller(), "get", request); err == nil || strings.Contains(err.Error(), "hunt") {
			t.Errorf("got %v", err)
		}
	}
}

func TestCacheSharesSuccessesUntilTheyExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, fetches := Cache[int]{Life: time.Minute}, 0
		get := func() {
			_, _ = cache.Get(t.Context(), "key", func() (int, error) {
				<-time.After(time.Second)
				fetches++
				if fetches == 1 {
					return 0, errors.New("the first fails")
				}
				return fetches, nil
			})
		}
		for i, before := range []func(){func() {}, func() { <-time.After(time.Hour) }, func() { cache.Forget("key") }, func() { cache.Forget() }} {
			before()
			var callers sync.WaitGroup
			for range 5 {
				callers.Go(get)
			}
			callers.Wait()
			if fetches != i+2 {
				t.Fatalf("round %d ends with %d fetches", i, fetches)
			}
		}
	})
}

func TestAReplyPastTheLimitIsRefusedAndNotAskedForAgain(t *testing.T) {
	huge := &answer{status: http.StatusOK, body: strings.Repeat(" ", maxReply+1)}
	_, err := Call(t.Context(), caller(), "get", huge.request)
	if !errors.Is(err, ErrBadReply) || !strings.Contains(err.Error(), "larger than 32 MiB") || huge.requests != 1 {
		t.Errorf("%d requests: %v", huge.requests, err)
	}
}
