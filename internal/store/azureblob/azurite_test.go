package azureblob_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/internal/store/azureblob"
	azurite "etcd-manager/test/azureblobserver"
	"etcd-manager/test/need"
	"etcd-manager/test/storetest"
)

func open(t *testing.T, location string, env ...string) *azureblob.Container {
	t.Helper()
	s, err := azureblob.Open("azureblob", location, env)
	need.NoError(t, err)
	c := s.(*azureblob.Container)
	c.Hurry()
	return c
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// inFront serves a handler that may pass requests on to Azurite, signed anew, and returns its endpoint.
func inFront(t *testing.T, server *azurite.Server, handler func(w http.ResponseWriter, r *http.Request, pass http.Handler)) string {
	target, err := url.Parse(server.URL)
	need.NoError(t, err)
	pass := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = target.Scheme, target.Host
		r.Out.URL.RawQuery += "&" + azurite.Signature("rwdlc", time.Hour)
		r.Out.Header.Del("Authorization")
	}}
	return serve(t, func(w http.ResponseWriter, r *http.Request) { handler(w, r, pass) }) + target.Path
}

func TestOnAzurite(t *testing.T) {
	server := azurite.Start(t)
	fresh := func(t *testing.T, endpoint string) *azureblob.Container {
		return open(t, azurite.Account+"/"+server.Container(t)+"/backups/main", azurite.Env(endpoint)...)
	}
	short := func(endpoint string, more ...string) []string {
		return append(more, "AZURE_STORAGE_ACCOUNT="+azurite.Account, "AZURE_STORAGE_SERVICE_ENDPOINT="+endpoint)
	}

	t.Run("contract", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) store.Store { return fresh(t, server.URL) })
	})

	t.Run("no versions", func(t *testing.T) {
		s := fresh(t, server.URL)
		storetest.RunUnversioned(t, s)
		old, err := s.Versions(t.Context(), "a")
		need.NoError(t, err)
		storetest.Put(t, s, "a", "newer")
		need.NoError(t, s.DeleteVersion(t.Context(), "a", old[0].ID))
		storetest.WantKeys(t, s, "", "a")
		want := store.Protection{Versioned: store.No, Locked: store.No, Encrypted: store.Yes, Public: store.No}
		if got, err := s.Protection(t.Context()); err != nil || got != want {
			t.Errorf("Protection = %+v, %v", got, err)
		}
	})

	t.Run("both forms name one store, and not its neighbour", func(t *testing.T) {
		name := server.Container(t)
		storetest.Put(t, open(t, azurite.Account+"/"+name+"/main", azurite.Env(server.URL)...), "a", "ours")
		storetest.Put(t, open(t, name+"/main2", azurite.Env(server.URL)...), "b", "theirs")
		storetest.WantKeys(t, open(t, name+"/main/", short(server.URL, "AZURE_STORAGE_KEY="+azurite.Key)...), "", "a")
		storetest.WantKeys(t, open(t, name, short(server.URL, "AZURE_STORAGE_SAS_TOKEN=?"+azurite.Signature("l", time.Hour))...), "", "main/a", "main2/b")
	})

	t.Run("a missing container is not an empty one", func(t *testing.T) {
		for _, err := range storetest.EveryCall(t.Context(), open(t, "missing/main", azurite.Env(server.URL)...), "a") {
			storetest.WantFailure(t, err, "az storage container create --auth-mode login --account-name testaccount --name missing")
		}
		mixed := open(t, azurite.Account+"/"+server.Container(t), short(server.URL, "AZURE_STORAGE_KEY="+azurite.Key)...)
		storetest.WantFailure(t, mixed.Probe(t.Context()), "take the account out of the URL")
	})

	t.Run("a probe names what is refused", func(t *testing.T) {
		name := server.Container(t)
		for want, credential := range map[string]string{
			"listing":                  "AZURE_STORAGE_SAS_TOKEN=" + azurite.Signature("rwd", time.Hour),
			"reading":                  "AZURE_STORAGE_SAS_TOKEN=" + azurite.Signature("wdl", time.Hour),
			"writing":                  "AZURE_STORAGE_SAS_TOKEN=" + azurite.Signature("rdl", time.Hour),
			"deleting":                 "AZURE_STORAGE_SAS_TOKEN=" + azurite.Signature("rwl", time.Hour),
			"has not expired":          "AZURE_STORAGE_SAS_TOKEN=" + azurite.Signature("rwdl", -time.Hour),
			"key in AZURE_STORAGE_KEY": "AZURE_STORAGE_KEY=b3RoZXI=",
		} {
			err := open(t, name, short(server.URL, credential)...).Probe(t.Context())
			storetest.WantFailure(t, err, want)
			if !errors.Is(err, store.ErrDenied) || strings.Contains(err.Error(), "sig=") {
				t.Errorf("%s: %v", want, err)
			}
		}
	})

	t.Run("a pod's identity, short pages and a revoked token", func(t *testing.T) {
		var issued atomic.Int32
		metadata := serve(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprintf(w, `{"access_token":"%s-%d","expires_in":"86400"}`, r.FormValue("resource"), issued.Add(1))
		})
		endpoint := inFront(t, server, func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
			if r.Header.Get("Authorization") != "Bearer https://storage.azure.com-2" {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			r.URL.RawQuery += "&maxresults=2"
			pass.ServeHTTP(w, r)
		})
		s := open(t, server.Container(t)+"/main", short(endpoint, "ETCD_MANAGER_METADATA_URL="+metadata)...)
		keys := []string{"a", "b +", "c", "d", "e"}
		for _, key := range keys {
			storetest.Put(t, s, key, key)
		}
		storetest.WantKeys(t, s, "", keys...)
	})

	t.Run("a broken download is resumed under the account's key", func(t *testing.T) {
		target, err := url.Parse(server.URL)
		need.NoError(t, err)
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: target.Scheme, Host: target.Host})
		s := fresh(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodGet || r.Header.Get("Range") != "" {
				proxy.ServeHTTP(w, r)
				return
			}
			whole := httptest.NewRecorder()
			proxy.ServeHTTP(whole, r)
			maps.Copy(w.Header(), whole.Header())
			_, _ = w.Write(whole.Body.Next(3))
		})+target.Path)
		storetest.Put(t, s, "a", "all of it")
		if got := storetest.Get(t, s, "a"); got != "all of it" {
			t.Errorf("got %q", got)
		}
	})

	t.Run("every first reply is lost", func(t *testing.T) {
		var lose atomic.Bool
		s := fresh(t, inFront(t, server, func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
			if r.Method != http.MethodPut || r.URL.Query().Get("comp") == "block" || lose.Swap(!lose.Load()) {
				pass.ServeHTTP(w, r)
				return
			}
			pass.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}))
		need.NoError(t, s.Create(t.Context(), "once", []byte("mine")))
		if err := s.Create(t.Context(), "once", []byte("mine")); !errors.Is(err, store.ErrExists) {
			t.Errorf("a second Create: %v", err)
		}
		s.SetBlockSize(1000)
		storetest.RoundTrip(t, s, 12_000)
	})
}
