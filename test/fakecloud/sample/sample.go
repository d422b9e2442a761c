// Package sample holds a simulator's replies against those that a cloud has published or given.
package sample

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"etcd-manager/test/need"
)

// Read decodes a JSON file in ../shared/testdata.
func Read[T any](t testing.TB, name string) (value T) {
	t.Helper()
	data, err := os.ReadFile(need.Shared(t, name))
	need.NoError(t, err)
	need.NoError(t, json.Unmarshal(data, &value))
	return value
}

// Ask has a simulator answer a request with this status, and decodes the reply.
func Ask(t testing.TB, sim http.Handler, header http.Header, status int, method, path, body string) (reply any, replyHeader http.Header) {
	t.Helper()
	r, w := httptest.NewRequestWithContext(t.Context(), method, "http://127.0.0.1"+path, strings.NewReader(body)), httptest.NewRecorder()
	maps.Copy(r.Header, header)
	sim.ServeHTTP(w, r)
	if w.Code != status || json.Unmarshal(w.Body.Bytes(), &reply) != nil {
		t.Fatalf("%s %s: %d %s, want %d", method, path, w.Code, w.Body, status)
	}
	return reply, w.Header()
}

// Within wants each field of a reply to be in the sample, with the same type. Null stands for any
// type. The keys of the free fields are the user's own, and only their values are compared.
func Within(t testing.TB, path string, reply, sample any, free ...string) {
	t.Helper()
	if reply == nil || sample == nil {
		return
	}
	if reflect.TypeOf(reply) != reflect.TypeOf(sample) {
		t.Errorf("%s is a %T, and in the sample a %T", path, reply, sample)
		return
	}
	switch sample := sample.(type) {
	case map[string]any:
		isFree := slices.Contains(free, path[strings.LastIndex(path, ".")+1:])
		for key, value := range reply.(map[string]any) {
			if isFree {
				for _, model := range sample {
					Within(t, path+"."+key, value, model, free...)
				}
			} else if model, found := sample[key]; found {
				Within(t, path+"."+key, value, model, free...)
			} else {
				t.Errorf("%s.%s is not in the sample", path, key)
			}
		}
	case []any:
		for _, item := range reply.([]any) {
			if len(sample) > 0 {
				Within(t, path+"[]", item, sample[0], free...)
			}
		}
	}
}
