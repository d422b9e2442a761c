package azureblob_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/internal/store/azureblob"
	azurite "etcd-manager/test/azureblobserver"
	"etcd-manager/test/fakecloud"
	"etcd-manager/test/need"
	"etcd-manager/test/storetest"
)

func TestALargeUploadOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var back time.Time
		opened, err := azureblob.Open("azureblob", "box", azurite.Env("http://127.0.0.1:1"))
		need.NoError(t, err)
		s := opened.(*azureblob.Container)
		s.SetBlockSize(1000)
		s.SetTransport(fakecloud.Transport{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if time.Now().Before(back) {
				refuse(w, http.StatusServiceUnavailable, "ServerBusy")
				return
			}
			w.WriteHeader(http.StatusCreated)
		})})
		back = time.Now().Add(25 * time.Second)
		need.NoError(t, s.Put(t.Context(), "a", storetest.Noise(2500)))

		back = time.Now().Add(45 * time.Second)
		if err := s.Put(t.Context(), "a", storetest.Noise(2500)); err == nil {
			t.Error("the tries have no end")
		}
		back = time.Now().Add(5 * time.Second)
		if err := s.Put(t.Context(), "a", storetest.Noise(1)); err == nil {
			t.Error("a small write waited too")
		}
	})
}
