package gcs_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store/gcs"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/need"
	"etcd-manager/test/storetest"
)

func TestALargeUploadOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var back time.Time
		s := open(t, "box", model.Env{"GCE_METADATA_HOST=127.0.0.1:1", "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE=http://127.0.0.1:1/storage/v1/"})
		gcs.SetTransport(s, fakecloud.Transport{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch sum, last := strings.CutPrefix(r.Header.Get("X-Goog-Hash"), "crc32c="); {
			case r.URL.Query().Get("uploadType") == "resumable":
				w.Header().Set("Location", "/?upload_id=1")
			case time.Now().Before(back):
				refuse(w, http.StatusServiceUnavailable, "backendError", "Busy.")
			case last:
				fmt.Fprintf(w, `{"name":"a","crc32c":%q}`, sum)
			case r.Method == http.MethodPost:
				t.Error("a small write waited for the outage to end")
			default:
				w.Header().Set("Range", fmt.Sprint("bytes=0-", r.ContentLength-1))
				w.WriteHeader(http.StatusPermanentRedirect)
			}
		})})
		back = time.Now().Add(25 * time.Second)
		need.NoError(t, s.Put(t.Context(), "a", storetest.Noise(8<<20+1)))

		back = time.Now().Add(45 * time.Second)
		if err := s.Put(t.Context(), "a", storetest.Noise(8<<20+1)); err == nil {
			t.Error("the tries have no end")
		}
		back = time.Now().Add(5 * time.Second)
		if err := s.Put(t.Context(), "a", storetest.Noise(1)); err == nil {
			t.Error("a small write waited too")
		}
	})
}
