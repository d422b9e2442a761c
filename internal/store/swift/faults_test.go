package swift

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/test/need"
	"etcd-manager/test/storetest"
	"etcd-manager/test/swiftserver"
)

// scripted opens a store on a Keystone that gives token-1, token-2 and so on, and a Swift that is the handler.
func scripted(t *testing.T, swift http.HandlerFunc) *container {
	var logins atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v3/auth/tokens" {
			swift(w, r)
			return
		}
		w.Header().Set("X-Subject-Token", fmt.Sprint("token-", logins.Add(1)))
		fmt.Fprintf(w, `{"token": {"issued_at": "2001-01-01T00:00:00Z", "expires_at": "2001-01-01T01:00:00Z", "catalog": [{"type": "object-store",
			"endpoints": [{"interface": "public", "region": %q, "url": "http://%s/v1/a"}]}]}}`, swiftserver.Region, r.Host)
	}))
	t.Cleanup(server.Close)
	c := open(t, "c", swiftserver.Env(server.URL))
	c.smallSize = 100
	return c
}

func TestOpenRefuses(t *testing.T) {
	for _, c := range []struct{ location, variable, want string }{
		{location: "", want: "swift://container/path"},
		{location: "me:hunter2@host/c", want: "OS_AUTH_URL"},
		{location: "host:8080/c", want: "malformed"},
		{location: "c/a/../b", want: `".."`},
		{"c", "OS_AUTH_URL=https://me:hunter2@127.0.0.1", "no password"},
		{"c", "OS_CACERT=" + os.DevNull, "no PEM certificate"},
	} {
		_, err := Open("swift", c.location, append(swiftserver.Env("http://127.0.0.1:1"), c.variable))
		if storetest.WantFailure(t, err, c.want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("a secret is in %q", err)
		}
	}
}

func TestWithoutCredentialsItOpensAndEachCallSaysSo(t *testing.T) {
	for _, err := range storetest.EveryCall(t.Context(), open(t, "c", append(swiftserver.Env("http://127.0.0.1:1"), "OS_AUTH_URL=")), "a") {
		storetest.WantFailure(t, err, "found no OpenStack credentials")
	}
}

func TestARefusedLoginShowsNoSecretAndProvesNoAbsence(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request, _ := io.ReadAll(r.Body)
		http.Error(w, string(request), http.StatusNotFound)
	}))
	defer server.Close()
	for _, err := range storetest.EveryCall(t.Context(), open(t, "c", append(swiftserver.Env(server.URL), `OS_PASSWORD=hunter2<"`)), "a") {
		if storetest.WantFailure(t, err, "404 Not Found; check the auth URL"); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("a secret is in %q", err)
		}
	}
}

func TestARevokedTokenIsRenewedBeforeAStream(t *testing.T) {
	var received atomic.Int64
	c := scripted(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Auth-Token") != "token-2" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		body, _ := io.ReadAll(r.Body)
		received.Add(int64(len(body)))
		w.Header().Set("Etag", digest(body))
	})
	if err := c.Put(t.Context(), "a", storetest.Noise(1000)); err != nil || received.Load() != 1000 {
		t.Fatalf("the server got %d bytes, %v", received.Load(), err)
	}
}

func TestASpoiltStreamIsNeverPutInPlace(t *testing.T) {
	for status, want := range map[int]string{401: "refused", 503: "503", 201: "differs"} {
		var puts atomic.Int32
		c := scripted(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPut {
				puts.Add(1)
				_, _ = io.Copy(io.Discard, r.Body)
				w.Header().Set("Etag", digest(nil))
				w.WriteHeader(status)
			}
		})
		if storetest.WantFailure(t, c.Put(t.Context(), "a", storetest.Noise(1000)), want); puts.Load() != 1 {
			t.Errorf("after a %d there were %d writes", status, puts.Load())
		}
	}
}

func TestCreateKnowsItsOwnWriteAfterALostReply(t *testing.T) {
	var writer atomic.Pointer[string]
	c := scripted(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != "/v1/a/c/key":
			w.WriteHeader(http.StatusNoContent)
		case r.Method == http.MethodPut && writer.CompareAndSwap(nil, new(r.Header.Get(writerHeader))):
			panic(http.ErrAbortHandler)
		case r.Method == http.MethodPut:
			w.WriteHeader(http.StatusPreconditionFailed)
		case writer.Load() == nil:
			w.WriteHeader(http.StatusNotFound)
		default:
			w.Header().Set(writerHeader, *writer.Load())
		}
	})
	need.NoError(t, c.Create(t.Context(), "key", []byte("x")))
	if err := c.Create(t.Context(), "key", []byte("x")); !errors.Is(err, store.ErrExists) {
		t.Fatalf("creating it again: %v", err)
	}
}

func TestCreateLosesToARivalWhoStartedLaterAndEndsLate(t *testing.T) {
	var writer atomic.Pointer[string]
	var looks atomic.Int32
	c := scripted(t, func(w http.ResponseWriter, r *http.Request) {
		isKey, isFirstPage := r.URL.Path == "/v1/a/c/key", r.FormValue("prefix") != "" && r.FormValue("marker") == ""
		switch {
		case isFirstPage && looks.Add(1) < 3:
			fmt.Fprintf(w, `[{"name": "%sRIVAL", "last_modified": "2001-01-01T00:00:00"}]`, r.FormValue("prefix"))
		case isFirstPage:
			writer.Store(new("RIVAL"))
			fallthrough
		case !isKey:
			w.WriteHeader(http.StatusNoContent)
		case r.Method == http.MethodPut:
			writer.Store(new(r.Header.Get(writerHeader)))
		case writer.Load() == nil:
			w.WriteHeader(http.StatusNotFound)
		default:
			w.Header().Set(writerHeader, *writer.Load())
		}
	})
	if err := c.Create(t.Context(), "key", nil); !errors.Is(err, store.ErrExists) {
		t.Fatalf("Create: %v, want ErrExists", err)
	}
}

func TestListings(t *testing.T) {
	const page = `[{"name": "a", "last_modified": "2026-01-02T03:04:05.678Z"}, {"name": "folder/", "last_modified": "2026-01-02T03:04:05"}]`
	var throttled atomic.Bool
	withSecondPage := func(status int, body string) *container {
		return scripted(t, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case !throttled.Swap(true):
				w.WriteHeader(498)
			case r.FormValue("marker") == "":
				fmt.Fprint(w, page)
			default:
				w.WriteHeader(status)
				fmt.Fprint(w, strings.ReplaceAll(body, "TOKEN", r.Header.Get("X-Auth-Token")))
			}
		})
	}
	c := withSecondPage(http.StatusNoContent, "")
	storetest.WantKeys(t, c, "", "a")
	if _, err := c.Versions(t.Context(), ""); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("Versions on a server without them: %v", err)
	}
	for _, bad := range []struct {
		status     int
		body, want string
	}{{200, "", "not a listing"}, {200, "null", "not a listing"}, {200, "<html>", "not a listing"}, {200, "[{}]", "not a listing"}, {200, page, "do not end"}, {500, "no TOKEN", "no [secret]"}} {
		objects, err := withSecondPage(bad.status, bad.body).List(t.Context(), "")
		if storetest.WantFailure(t, err, bad.want); objects != nil {
			t.Errorf("a partial listing was returned: %v", objects)
		}
	}
}

func TestSweepKeepsSegmentsUnlessTheirObjectIsKnownToBeGone(t *testing.T) {
	for name, object := range map[string]http.HandlerFunc{
		"it cannot be read": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"it is not listed yet": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Static-Large-Object", "True")
			fmt.Fprint(w, `[{"name": "segment-UPLOAD"}]`)
		},
	} {
		c := scripted(t, func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Method == http.MethodDelete:
				t.Errorf("%s, and a segment was deleted", name)
			case r.URL.Path == "/v1/a/c/a-b":
				object(w, r)
			case r.FormValue("marker") == "":
				fmt.Fprintf(w, `[{"name": %q, "last_modified": "2001-01-01T00:00:00"}]`, hidden("a-b", "segment-UPLOAD-0000-"))
			default:
				fmt.Fprint(w, "[]")
			}
		})
		if err := c.Sweep(t.Context(), time.Now()); (err != nil) != (name == "it cannot be read") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzParsePage(f *testing.F) {
	f.Add([]byte(`[{"name": "p/a", "bytes": 1, "last_modified": "2026-12-26T06:30:37.739350"}]`))
	f.Fuzz(func(t *testing.T, body []byte) {
		page, _, _ := parsePage(body, "p/", "a")
		for _, v := range page {
			if store.CheckKey(v.Key) != nil || !strings.HasPrefix(v.Key, "a") {
				t.Fatalf("%q was listed", v.Key)
			}
		}
	})
}

func TestAListingPastTheLimitIsRefused(t *testing.T) {
	c := scripted(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `[{"name": "%.9sa", "last_modified": "2001-01-01T00:00:00"}]`, r.FormValue("marker"))
	})
	c.maxListed = 3
	storetest.WantTooMany(t, c)
}
