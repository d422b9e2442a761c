package gcs_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/gcs"
	"etcd-manager/test/gcsserver"
	"etcd-manager/test/need"
	"etcd-manager/test/storetest"
)

func open(t *testing.T, location string, env model.Env) store.Store {
	t.Helper()
	s, err := gcs.Open("gs", location, env)
	need.NoError(t, err)
	return s
}

// serve opens a store on a handler, with tokens from a metadata service that gives a new one each time.
func serve(t *testing.T, bucket string, handler http.HandlerFunc) store.Store {
	var tokens atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/computeMetadata/") {
			fmt.Fprintf(w, `{"access_token":"hunter-%d","expires_in":3599}`, tokens.Add(1))
		} else {
			handler(w, r)
		}
	}))
	t.Cleanup(server.Close)
	s := open(t, bucket+"/path", model.Env{
		"GCE_METADATA_HOST=" + server.Listener.Addr().String(), "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE=" + server.URL + "/storage/v1/",
	})
	gcs.Shrink(s, 256<<10)
	return s
}

func refuse(w http.ResponseWriter, status int, reason, message string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"error":{"code":%d,"message":%q,"errors":[{"reason":%q}]}}`, status, message, reason)
}

func TestOnTheEmulator(t *testing.T) {
	server := gcsserver.Start(t)
	storetest.Run(t, func(t *testing.T) store.Store { return open(t, server.Bucket(t)+"/some/path/", server.Env()) })
	t.Run("versioned", func(t *testing.T) {
		s := open(t, server.VersionedBucket(t)+"/path", server.Env())
		storetest.RunVersioned(t, s)
		if p, err := s.(store.Describer).Protection(t.Context()); err != nil || p.Versioned != store.Yes || p.Locked != store.No {
			t.Fatalf("%+v, %v", p, err)
		}
	})
	t.Run("unversioned", func(t *testing.T) { storetest.RunUnversioned(t, open(t, server.Bucket(t), server.Env())) })

	target, err := url.Parse(server.URL)
	need.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	t.Run("pages", func(t *testing.T) {
		s := serve(t, server.Bucket(t), func(w http.ResponseWriter, r *http.Request) {
			r.URL.RawQuery += "&maxResults=2"
			proxy.ServeHTTP(w, r)
		})
		keys := strings.Fields("a b c d e")
		for _, key := range keys {
			storetest.Put(t, s, key, key)
		}
		storetest.WantKeys(t, s, "", keys...)
	})
	t.Run("a create whose reply is lost", func(t *testing.T) {
		var posts atomic.Int32
		s := serve(t, server.Bucket(t), func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPost && posts.Add(1)%2 == 1 {
				proxy.ServeHTTP(httptest.NewRecorder(), r)
				panic(http.ErrAbortHandler)
			}
			proxy.ServeHTTP(w, r)
		})
		need.NoError(t, s.Create(t.Context(), "a", []byte("ours")))
		if err := s.Create(t.Context(), "a", []byte("ours")); !errors.Is(err, store.ErrExists) {
			t.Fatalf("the second create: %v", err)
		}
	})
	t.Run("a broken download is resumed", func(t *testing.T) {
		s := serve(t, server.Bucket(t), func(w http.ResponseWriter, r *http.Request) {
			if !r.URL.Query().Has("alt") || r.Header.Get("Range") != "" {
				proxy.ServeHTTP(w, r)
				return
			}
			whole := httptest.NewRecorder()
			proxy.ServeHTTP(whole, r)
			maps.Copy(w.Header(), whole.Header())
			_, _ = w.Write(whole.Body.Next(3))
		})
		storetest.Put(t, s, "a", "all of it")
		if got := storetest.Get(t, s, "a"); got != "all of it" {
			t.Errorf("got %q", got)
		}
	})
	t.Run("damage on the way", func(t *testing.T) {
		s := serve(t, server.Bucket(t), func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(bytes.Replace(body, []byte("sound"), []byte("wrong"), 1)))
			proxy.ServeHTTP(w, r)
		})
		storetest.WantFailure(t, s.Put(t.Context(), "a", strings.NewReader("sound")), "400")
		storetest.WantKeys(t, s, "")
		// Google refuses this one too, but the emulator does not check a late checksum.
		storetest.WantFailure(t, s.Put(t.Context(), "a", strings.NewReader(strings.Repeat("sound", 1<<16))), "other bytes")
	})
	t.Run("chunks that are kept in part, or whose reply is lost", func(t *testing.T) {
		var mu sync.Mutex
		var kept, puts int
		s := serve(t, server.Bucket(t), func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			var from, to int
			if n, _ := fmt.Sscanf(r.Header.Get("Content-Range"), "bytes %d-%d", &from, &to); n < 2 {
				proxy.ServeHTTP(w, r)
				return
			}
			body, _ := io.ReadAll(r.Body)
			_, total, _ := strings.Cut(r.Header.Get("Content-Range"), "/")
			body = body[kept-from : min(len(body), kept-from+100<<10)]
			r.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", kept, kept+len(body)-1, total))
			r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
			kept += len(body)
			if puts++; puts == 2 {
				proxy.ServeHTTP(httptest.NewRecorder(), r)
				panic(http.ErrAbortHandler)
			}
			proxy.ServeHTTP(w, r)
		})
		storetest.RoundTrip(t, s, 700<<10)
	})
	t.Run("a probe names each missing permission", func(t *testing.T) {
		for permission, needs := range map[string]func(*http.Request) bool{
			"list":   func(r *http.Request) bool { return r.URL.Query().Has("prefix") },
			"get":    func(r *http.Request) bool { return r.URL.Query().Has("alt") },
			"create": func(r *http.Request) bool { return r.Method == http.MethodPost },
			"delete": func(r *http.Request) bool { return r.Method == http.MethodDelete },
		} {
			s := serve(t, server.VersionedBucket(t), func(w http.ResponseWriter, r *http.Request) {
				if needs(r) {
					refuse(w, http.StatusForbidden, "forbidden", "No.")
				} else {
					proxy.ServeHTTP(w, r)
				}
			})
			need.Error(t, s.Probe(t.Context()), "storage.objects."+permission)
		}
	})
}

func TestRefusalsNameTheCauseAndAreNoAnswer(t *testing.T) {
	for _, c := range []struct {
		status                int
		reason, message, want string
		is                    error
	}{
		{404, "notFound", "The specified bucket does not exist.", "the bucket bucket does not exist", nil},
		{404, "", "Not Found", "STORAGE_EMULATOR_HOST", nil},
		{401, "authError", "Invalid Credentials", "expired or were revoked", nil},
		{403, "forbidden", "No access.", "roles/storage.objectAdmin", store.ErrDenied},
		{403, "insufficientPermissions", "Insufficient Permission", "access scope", store.ErrDenied},
		{503, "backendError", "Later\x1b[2J", "503", nil},
		{307, "", "Elsewhere", "307", nil},
	} {
		s := serve(t, "bucket", func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Location", "/computeMetadata/")
			refuse(w, c.status, c.reason, c.message+" "+r.Header.Get("Authorization"))
		})
		for _, err := range storetest.EveryCall(t.Context(), s, "a") {
			storetest.WantFailure(t, err, c.want)
			if errors.Is(err, store.ErrDenied) != (c.is != nil) || strings.Contains(err.Error(), "hunter") || strings.Contains(err.Error(), "\x1b") {
				t.Errorf("%d %s: %q", c.status, c.reason, err)
			}
		}
	}
}

func TestALockIsNoMissingPermission(t *testing.T) {
	for reason, message := range map[string]string{
		"retentionPolicyNotMet": "Object 'b/a' is subject to bucket's retention policy",
		"forbidden":             "Object 'b/a' is under active Temporary hold and cannot be deleted, overwritten or archived until hold is removed.",
	} {
		s := serve(t, "bucket", func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusForbidden, reason, message) })
		for _, err := range []error{s.Delete(t.Context(), "a"), s.(store.Versioner).DeleteVersion(t.Context(), "a", "7"), s.Put(t.Context(), "a", storetest.Noise(1))} {
			if !errors.Is(err, store.ErrLocked) || errors.Is(err, store.ErrDenied) {
				t.Errorf("%s: %v", reason, err)
			}
		}
		if err := s.Create(t.Context(), "a", nil); !errors.Is(err, store.ErrExists) {
			t.Errorf("%s: %v", reason, err)
		}
	}
}

func TestARevokedTokenIsRenewed(t *testing.T) {
	storetest.WantKeys(t, serve(t, "bucket", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer hunter-2" {
			refuse(w, http.StatusUnauthorized, "authError", "Invalid Credentials")
			return
		}
		fmt.Fprint(w, `{"kind":"storage#objects"}`)
	}), "")
}

func TestWhatIsNotCloudStorageIsNoEmptyStore(t *testing.T) {
	for body, want := range map[string]string{
		"<html>": "not from Cloud Storage", "{}": "not from Cloud Storage", `{"kind":"storage#objects","nextPageToken":"same"}`: "cut the listing short",
	} {
		s := serve(t, "bucket", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) })
		_, err := s.List(t.Context(), "")
		storetest.WantFailure(t, err, want)
		for _, size := range []int{1, 1 << 20} {
			storetest.WantFailure(t, s.Put(t.Context(), "a", storetest.Noise(size)), "not from Cloud Storage")
		}
	}
}

func TestProtection(t *testing.T) {
	const uniform = `"iamConfiguration":{"uniformBucketLevelAccess":{"enabled":true}}`
	const yes, no = store.Yes, store.No
	for _, c := range []struct {
		settings, policy string // Empty if it may not be read.
		want             store.Protection
	}{
		{"", "", store.Protection{Encrypted: yes}},
		{uniform, "", store.Protection{Versioned: no, Locked: no, Encrypted: yes}},
		{uniform, `"user:a@example.com"`, store.Protection{Versioned: no, Locked: no, Encrypted: yes, Public: no}},
		{`"defaultEventBasedHold":true`, `"user:a@example.com"`, store.Protection{Versioned: no, Locked: yes, Encrypted: yes}},
		{uniform, `"allUsers"`, store.Protection{Versioned: no, Locked: no, Encrypted: yes, Public: yes}},
		{`"retentionPolicy":{"retentionPeriod":"3600"},"iamConfiguration":{"publicAccessPrevention":"enforced"}`, "",
			store.Protection{Versioned: no, Locked: yes, Encrypted: yes, Public: no, LockedFor: time.Hour}},
	} {
		s := serve(t, "bucket", func(w http.ResponseWriter, r *http.Request) {
			switch iam := strings.HasSuffix(r.URL.Path, "/iam"); {
			case iam && c.policy != "":
				fmt.Fprintf(w, `{"bindings":[{"members":[%s]}]}`, c.policy)
			case !iam && c.settings != "":
				fmt.Fprintf(w, `{"kind":"storage#bucket",%s}`, c.settings)
			default:
				refuse(w, http.StatusForbidden, "forbidden", "No.")
			}
		})
		if got, err := s.(store.Describer).Protection(t.Context()); err != nil || got != c.want {
			t.Errorf("%s, %s: %+v, %v", c.settings, c.policy, got, err)
		}
	}
}

func TestBadSettingsAreRefusedWithoutQuotingAPassword(t *testing.T) {
	for _, c := range [][3]string{
		{"", "", "gs://bucket/path"}, {"Bucket/a", "", "lower case"}, {"me:hunter@bucket/a", "", "malformed"}, {"bucket/a?key=hunter", "", "malformed"},
		{"bucket/a/../b", "", "remove it"},
		{"bucket", "STORAGE_EMULATOR_HOST=ftp://a", "STORAGE_EMULATOR_HOST"},
		{"bucket", "GCE_METADATA_HOST=me:hunter@127.0.0.1", "GCE_METADATA_HOST"},
		{"bucket", "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE=a?hunter", "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE"},
	} {
		_, err := gcs.Open("gs", c[0], model.Env{c[1]})
		if need.Error(t, err, c[2]); strings.Contains(err.Error(), "hunter") {
			t.Error(err)
		}
	}
}
