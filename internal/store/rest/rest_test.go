package rest

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
)

func serve(t *testing.T, limit time.Duration, handler http.HandlerFunc) (*Client, Request) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	c := NewClient(limit, nil)
	c.Backoff = wait.Backoff{Min: time.Millisecond, Max: time.Millisecond}
	return c, Request{Method: http.MethodPut, URL: server.URL + "/?sig=hunter", Body: []byte("body")}
}

func TestWhatIsRepeated(t *testing.T) {
	// Status 0 is a lost connection.
	for status, want := range map[int]int32{0: tries, 307: 1, 401: 2, 403: 1, 429: tries, 501: 1, 503: tries} {
		var requests atomic.Int32
		c, r := serve(t, Timeout, func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); string(body) == "body" {
				requests.Add(1)
			}
			if status == 0 {
				panic(http.ErrAbortHandler)
			}
			w.Header().Set("Location", "/elsewhere")
			http.Error(w, "bad token hunter", status)
		})
		c.Authorize, c.Rejected = func(*http.Request) (string, error) { return "hunter", nil }, func() {}
		_, err := c.Do(t.Context(), r)
		if err == nil || requests.Load() != want || Status(err) != status || strings.Contains(err.Error(), "hunter") {
			t.Errorf("status %d: %d requests, want %d: %v", status, requests.Load(), want, err)
		}
	}
}

func TestAFailedLoginIsNotRepeated(t *testing.T) {
	c, r := serve(t, Timeout, func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") })
	logins, failure := 0, error(&Unreachable{errLost})
	c.Authorize = func(*http.Request) (string, error) { logins++; return "", failure }
	if _, err := c.Do(t.Context(), r); !errors.Is(err, failure) || logins != 1 {
		t.Errorf("%d logins: %v", logins, err)
	}
}

func TestSilenceEndsARequest(t *testing.T) {
	for _, size := range []int{1, smallBody + 1} {
		c, r := serve(t, 20*time.Millisecond, func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
		})
		r.Body = make([]byte, size)
		_, err := c.Do(t.Context(), r)
		need.Error(t, err, "did not answer in time")
	}
}

func TestABrokenDownloadIsNoShortObject(t *testing.T) {
	for want, end := range map[error]func(*http.Request){errLost: func(*http.Request) {}, errSilent: func(r *http.Request) { <-r.Context().Done() }} {
		c, r := serve(t, 500*time.Millisecond, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			w.Header().Set("Content-Length", "100")
			fmt.Fprint(w, "start")
			w.(http.Flusher).Flush()
			end(r)
		})
		body, err := c.Open(t.Context(), r, "reading a")
		need.NoError(t, err)
		if _, err = io.ReadAll(body); !errors.Is(err, want) || errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("got %v, want %v", err, want)
		}
		need.NoError(t, body.Close())
	}
}

func TestAReplyPastTheLimitIsRefusedAndNotAskedForAgain(t *testing.T) {
	var requests atomic.Int32
	c, r := serve(t, Timeout, func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		fmt.Fprint(w, strings.Repeat(" ", store.MaxReply+1))
	})
	_, err := c.Do(t.Context(), r)
	need.Error(t, err, "the answer is larger than the limit of 33554432 bytes", "check the store's endpoint")
	if n := requests.Load(); n != 1 {
		t.Errorf("%d requests", n)
	}
}
