package azureblob_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/azureblob"
	azurite "etcd-manager/test/azureblobserver"
	"etcd-manager/test/need"
	"etcd-manager/test/storetest"
)

func openOn(t *testing.T, handler http.HandlerFunc) *azureblob.Container {
	return open(t, "box", azurite.Env(serve(t, handler))...)
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Ms-Error-Code", code)
	w.WriteHeader(status)
}

func TestURLs(t *testing.T) {
	const connection = "AZURE_STORAGE_CONNECTION_STRING="
	for _, c := range []struct{ location, variable, want string }{
		{"acct/box/a/b", "", "https://acct.blob.core.windows.net/box a/b/"},
		{"box/a/b", "AZURE_STORAGE_ACCOUNT=acct", "https://acct.blob.core.windows.net/box a/b/"},
		{"acct/main", "AZURE_STORAGE_ACCOUNT=acct", "https://acct.blob.core.windows.net/acct main/"},
		{"acct/box", connection + "AccountName=acct;AccountKey=a2V5;EndpointSuffix=core.chinacloudapi.cn", "https://acct.blob.core.chinacloudapi.cn/box "},
		{"box/a", connection + "BlobEndpoint=https://acct.blob.core.windows.net/;SharedAccessSignature=sv=1&sig=x", "https://acct.blob.core.windows.net/box a/"},
	} {
		if s := open(t, c.location, c.variable); s.Where() != c.want || s.String() != "azureblob://"+c.location {
			t.Errorf("%+v opens %s at %s", c, s, s.Where())
		}
	}
	for _, c := range []struct {
		location string
		env      model.Env
		want     string
	}{
		{"my-box/main", nil, "set AZURE_STORAGE_ACCOUNT"},
		{"acct", nil, "name of a container"},
		{"acct.blob.core.windows.net/box", nil, "name of a storage account"},
		{"acct:hunter2@box/main", nil, "name of a storage account"},
		{"acct/box/main?sig=hunter2", nil, "AZURE_STORAGE_SAS_TOKEN"},
		{"acct/box/../x", nil, "remove it"},
		{"acct/box", model.Env{"AZURE_STORAGE_KEY=hunter2!"}, "not base64"},
		{"acct/box", model.Env{"AZURE_STORAGE_SAS_TOKEN=sv=hunter2"}, "needs quotes"},
		{"acct/box", model.Env{connection + "DefaultEndpointsProtocol=https"}, "all of the string"},
		{"acct/box", model.Env{"AZURE_STORAGE_SERVICE_ENDPOINT=https://x/?sig=hunter2"}, "no query"},
		{"box", model.Env{"AZURE_STORAGE_ACCOUNT=acct", connection + "AccountName=other;AccountKey=hunter2"}, "another account"},
	} {
		_, err := azureblob.Open("azureblob", c.location, c.env)
		if need.Error(t, err, c.want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%v shows the secret", err)
		}
	}
}

func TestAnotherServerProvesNothing(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusNotFound, http.StatusFound} {
		s := openOn(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			fmt.Fprint(w, "<html></html>")
		})
		for _, err := range storetest.EveryCall(t.Context(), s, "a") {
			storetest.WantFailure(t, err, "AZURE_STORAGE_SERVICE_ENDPOINT")
		}
	}
}

func TestListingIsWholeOrAnError(t *testing.T) {
	const first = `<EnumerationResults><Blobs><Blob><Name>a</Name></Blob><Blob><Name>d</Name><Properties><ResourceType>directory</ResourceType></Properties></Blob></Blobs><NextMarker>2</NextMarker></EnumerationResults>`
	listing := func(last string) *azureblob.Container {
		return openOn(t, func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, map[string]string{"": first, "2": `<EnumerationResults><Blobs/><NextMarker>3</NextMarker></EnumerationResults>`, "3": last}[r.FormValue("marker")])
		})
	}
	storetest.WantKeys(t, listing(`<EnumerationResults><Blobs><Blob><Name>d/b</Name></Blob></Blobs><NextMarker/></EnumerationResults>`), "", "a", "d/b")
	for last, want := range map[string]string{first: "circle", first[:60]: "not from Azure", "": "not from Azure"} {
		_, err := listing(last).List(t.Context(), "")
		storetest.WantFailure(t, err, want)
	}
}

func TestAnImmutableContainer(t *testing.T) {
	s := openOn(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.FormValue("comp") == "list":
			refuse(w, http.StatusForbidden, "AuthorizationPermissionMismatch")
		case r.Method == http.MethodGet, r.Method == http.MethodHead:
			w.Header().Set("X-Ms-Has-Immutability-Policy", "true")
			w.Header().Set("X-Ms-Blob-Public-Access", "blob")
		default:
			refuse(w, http.StatusConflict, "BlobImmutableDueToPolicy")
		}
	})
	for _, err := range []error{s.Delete(t.Context(), "a"), s.DeleteVersion(t.Context(), "a", "1"), s.Put(t.Context(), "a", strings.NewReader(""))} {
		if !errors.Is(err, store.ErrLocked) {
			t.Errorf("got %v, want ErrLocked", err)
		}
	}
	if err := s.Create(t.Context(), "a", nil); !errors.Is(err, store.ErrExists) {
		t.Errorf("Create: %v", err)
	}
	if got, err := s.Protection(t.Context()); err != nil || got != (store.Protection{Locked: store.Yes, Encrypted: store.Yes, Public: store.Yes}) {
		t.Errorf("Protection = %+v, %v", got, err)
	}
}

func TestAnAccountWithoutVersions(t *testing.T) {
	s := openOn(t, func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("include") != "" {
			refuse(w, http.StatusBadRequest, "FeatureNotYetSupportedForHierarchicalNamespaceAccounts")
		}
	})
	if _, err := s.Versions(t.Context(), ""); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("Versions: %v", err)
	}
	if got, err := s.Protection(t.Context()); err != nil || got.Versioned != store.Unknown || got.Public != store.No {
		t.Errorf("Protection = %+v, %v", got, err)
	}
}

func TestAFailedBlockEndsAnEndlessUpload(t *testing.T) {
	s := openOn(t, func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("comp") != "block" {
			t.Errorf("the upload went on to %s", r.URL)
		}
		refuse(w, http.StatusServiceUnavailable, "ServerBusy")
	})
	s.SetBlockSize(1000)
	source := &io.LimitedReader{R: storetest.Noise(1 << 30), N: 1 << 30}
	storetest.WantFailure(t, s.Put(t.Context(), "a", source), "ServerBusy")
	if read := 1<<30 - source.N; read > azureblob.Buffers*1000 {
		t.Errorf("%d bytes were read ahead", read)
	}
}

// versionedAccount keeps versions as Azure documents it, which Azurite does not.
type versionedAccount struct {
	mu       sync.Mutex
	made     int
	versions []*keptVersion
}

type keptVersion struct {
	name, id, data string
	current        bool
}

func (a *versionedAccount) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	name, id := strings.TrimPrefix(r.URL.Path, "/box/"), r.FormValue("versionid")
	i := slices.IndexFunc(a.versions, func(v *keptVersion) bool { return v.name == name && (v.id == id || id == "" && v.current) })
	switch {
	case r.FormValue("restype") == "container":
		a.list(w, r)
	case r.Method == http.MethodPut:
		if i >= 0 {
			a.versions[i].current = false
		}
		data, _ := io.ReadAll(r.Body)
		a.made++
		a.versions = append(a.versions, &keptVersion{name, fmt.Sprintf("2026-01-01T00:00:00.%07dZ", a.made), string(data), true})
		w.WriteHeader(http.StatusCreated)
	case i < 0:
		refuse(w, http.StatusNotFound, "BlobNotFound")
	case r.Header.Get("If-Match") != "" && r.Header.Get("If-Match") != `"`+a.versions[i].id+`"`:
		refuse(w, http.StatusPreconditionFailed, "ConditionNotMet")
	case r.Method != http.MethodDelete:
		w.Header().Set("X-Ms-Blob-Type", "BlockBlob")
		w.Header().Set("Etag", `"`+a.versions[i].id+`"`)
		fmt.Fprint(w, a.versions[i].data)
	case id == "":
		a.versions[i].current = false
		w.WriteHeader(http.StatusAccepted)
	case a.versions[i].current:
		refuse(w, http.StatusForbidden, "OperationNotAllowedOnRootBlob")
	default:
		a.versions = slices.Delete(a.versions, i, i+1)
		w.WriteHeader(http.StatusAccepted)
	}
}

func (a *versionedAccount) list(w io.Writer, r *http.Request) {
	fmt.Fprint(w, "<EnumerationResults><Blobs>")
	for _, v := range slices.Backward(a.versions) {
		if strings.HasPrefix(v.name, r.FormValue("prefix")) && (v.current || r.FormValue("include") == "versions") {
			fmt.Fprintf(w, "<Blob><Name>%s</Name><VersionId>%s</VersionId><IsCurrentVersion>%t</IsCurrentVersion><Properties><Last-Modified>%s</Last-Modified>"+
				"<Content-Length>%d</Content-Length></Properties></Blob>", v.name, v.id, v.current, time.Now().UTC().Format(http.TimeFormat), len(v.data))
		}
	}
	fmt.Fprint(w, "</Blobs><NextMarker/></EnumerationResults>")
}

func TestVersions(t *testing.T) {
	s := openOn(t, new(versionedAccount).ServeHTTP)
	storetest.RunVersioned(t, s)
	if got, err := s.Protection(t.Context()); err != nil || got.Versioned != store.Yes {
		t.Errorf("Protection = %+v, %v", got, err)
	}
	current, err := s.Versions(t.Context(), "b")
	need.NoError(t, err)
	need.NoError(t, s.DeleteVersion(t.Context(), "b", current[0].ID))
	if left, err := s.Versions(t.Context(), "b"); err != nil || len(left) > 0 {
		t.Errorf("left are %+v, %v", left, err)
	}
}

func FuzzParsePage(f *testing.F) {
	f.Add([]byte(`<EnumerationResults><Blobs><Blob><Name>p/a</Name></Blob><Blob><Name>p/../a</Name></Blob></Blobs></EnumerationResults>`))
	f.Fuzz(func(t *testing.T, data []byte) {
		p, _ := azureblob.ParsePage(data, "p/")
		for _, b := range p.Blobs {
			need.NoError(t, store.CheckKey(b.Name))
		}
	})
}

func TestAListingPastTheLimitIsRefused(t *testing.T) {
	s := openOn(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, "<EnumerationResults><Blobs><Blob><Name>a</Name></Blob></Blobs><NextMarker>%.9sa</NextMarker></EnumerationResults>", r.FormValue("marker"))
	})
	s.SetMaxListed(3)
	storetest.WantTooMany(t, s)
}
