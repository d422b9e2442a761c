package rest

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"etcd-manager/test/need"
)

func TestABrokenDownloadIsResumedOnlyFromTheSameObject(t *testing.T) {
	const object = "abcdefghijklmnopqrstuvwxyz"
	for name, c := range map[string]struct {
		first, later string // The object's tags.
		ignored      string
		sent         int // By each later answer, before it breaks.
		want         string
	}{
		"the same object":  {`"1"`, `"1"`, "", 3, object},
		"overwritten":      {`"1"`, `"2"`, "", 3, "abc"},
		"If-Match ignored": {`"1"`, `"2"`, "If-Match", 3, "abc"},
		"Range ignored":    {`"1"`, `"1"`, "Range", 3, "abc"},
		"a weak tag":       {`W/"1"`, `W/"1"`, "If-Match", 3, "abc"},
		"no tag":           {"", "", "If-Match", 3, "abc"},
		"no progress":      {`"1"`, `"1"`, "", 0, "abc"},
	} {
		var requests atomic.Int32
		client, r := serve(t, Timeout, func(w http.ResponseWriter, r *http.Request) {
			whole, tag, sent := httptest.NewRecorder(), c.later, c.sent
			if requests.Add(1) == 1 {
				tag, sent = c.first, 3
			}
			r.Header.Del(c.ignored)
			whole.Header().Set("Etag", tag)
			http.ServeContent(whole, r, "", time.Time{}, strings.NewReader(object))
			maps.Copy(w.Header(), whole.Header())
			w.WriteHeader(whole.Code)
			_, _ = w.Write(whole.Body.Next(sent))
		})
		body, err := client.Open(t.Context(), Request{Method: http.MethodGet, URL: r.URL}, "reading a")
		need.NoError(t, err)
		got, err := io.ReadAll(body)
		if string(got) != c.want || c.want == object && err != nil || c.want != object && !errors.Is(err, errLost) {
			t.Errorf("%s: %q, %v", name, got, err)
		}
		need.NoError(t, body.Close())
	}
}
