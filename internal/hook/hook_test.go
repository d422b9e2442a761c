package hook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const secret = "s3cr3t-path"

func TestAMalformedURLIsRefusedUnquoted(t *testing.T) {
	for bad, want := range map[string]string{
		"hooks.test/": "neither", "ftp://h/": "neither", "https:///": "no host", "https://h:99999/": "port", "https://h:x/": "malformed",
		"https://h/%zz": "malformed", "<https://h/": "bracket", "https://h/\u200b": "invisible", "https://h/ ": "space", "https://h/" + strings.Repeat("a", 5000): "longer",
	} {
		if _, err := ParseURL(bad + secret); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%.40q: %v", bad, err)
		}
	}
	u, err := ParseURL("https://user:pw@[::1]:8443/" + secret + "?a=b")
	encoded, _ := json.Marshal(u) //nolint:staticcheck // That it has nothing to encode is the point.
	if shown := fmt.Sprintf("%v %+v %s", u, struct{ U URL }{u}, encoded); err != nil || strings.Contains(shown, secret) {
		t.Errorf("%s, %v", shown, err)
	}
}

func TestNoFailureQuotesTheURLOrFollowsARedirect(t *testing.T) {
	var followed atomic.Bool
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.RawQuery {
		case "redirect":
			http.Redirect(w, r, "/"+secret+"?elsewhere", http.StatusTemporaryRedirect)
		case "elsewhere":
			followed.Store(true)
		case "echo":
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			fmt.Fprintf(conn, "GET %s\r\n\r\n", r.URL)
		default:
			http.Error(w, r.URL.String(), http.StatusNotFound)
		}
	})
	plain, untrusted, closed := httptest.NewServer(handler), httptest.NewTLSServer(handler), httptest.NewServer(handler)
	defer plain.Close()
	defer untrusted.Close()
	closed.Close()
	for _, c := range [][3]string{
		{plain.URL, "redirect", "no redirect"}, {plain.URL, "echo", "no answer in HTTP"}, {plain.URL, "", "404 Not Found"},
		{untrusted.URL, "", "not trusted"}, {closed.URL, "", "refused"}, {strings.Replace(plain.URL, "http", "https", 1), "", "speaks http"},
	} {
		err := call(t.Context(), &http.Transport{}, URL{c[0] + "/" + secret + "?" + c[1]}, []byte("{}"))
		if err == nil || !strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), secret) || strings.Contains(err.Error(), "127.") || followed.Load() {
			t.Errorf("%q: %v", c, err)
		}
	}
}

type server func(*http.Request) (int, error)

func (s server) RoundTrip(r *http.Request) (*http.Response, error) {
	code, err := s(r)
	if err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: code, Body: http.NoBody}, nil
}

func TestAHookThatHangsDelaysNothingAndIsTriedWithinBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var status, tries, failures, ended atomic.Int32
		arrived := make(chan string, 1000)
		s := NewSender(Notify, URL{"http://hook.test/"}, server(func(r *http.Request) (int, error) {
			tries.Add(1)
			code := int(status.Load())
			if code == 0 {
				<-r.Context().Done()
				return 0, r.Context().Err()
			}
			body, err := io.ReadAll(r.Body)
			if code == http.StatusOK {
				arrived <- string(body)
			}
			return code, errors.Join(err, r.Body.Close())
		}), func(ok bool) {
			if !ok {
				failures.Add(1)
			}
		})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go s.Run(ctx)
		send := func(body string) { s.Send(ctx, Call{Body: []byte(body), Ended: func() { ended.Add(1) }}) }

		began := time.Now()
		for range 1000 {
			send("lost")
		}
		if time.Since(began) > 0 {
			t.Error("Send waited")
		}
		time.Sleep(2 * time.Hour)
		if n := tries.Load(); n < 10 || n > 60 || failures.Load() != n || len(s.queue) > 0 || s.Warning() != "--notify-url fails: its server did not answer within 10s" {
			t.Errorf("%d tries, %d failures, %d waiting: %s", n, failures.Load(), len(s.queue), s.Warning())
		}

		tries.Store(0)
		ended.Store(0)
		status.Store(http.StatusGone)
		send("refused")
		s.Send(ctx, Call{Wanted: func() bool { return false }})
		time.Sleep(time.Hour)
		if tries.Load() != 1 || ended.Load() != 1 {
			t.Errorf("a refusal was tried %d times", tries.Load())
		}

		status.Store(http.StatusTooManyRequests)
		send("first")
		send("second")
		time.Sleep(10 * time.Minute)
		status.Store(http.StatusOK)
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		if len(arrived) != 2 || <-arrived != "first" || s.Warning() != "" {
			t.Errorf("%d arrived: %s", len(arrived), s.Warning())
		}
	})
}

func TestOutsideTextIsNoMentionAndNoLink(t *testing.T) {
	got := ChatText("<!channel> <@U1> @here &lt; <https://evil.test|x> [x](y) www.evil.test\n\x1b etcd 3.6.1. Run")
	want := "&lt;!channel&gt; &lt;(at)U1&gt; (at)here &amp;lt; &lt;https[:]//evil[.]test|x&gt; [x] (y) www[.]evil[.]test  etcd 3.6.1. Run"
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
