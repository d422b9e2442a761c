package mirror

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/storetest"
)

func TestThePastIsReadAmongAnyNumberOfVersions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, then := storetest.NewBucket(storetest.Rules{Versioned: true}), time.Now()
		need.NoError(t, b.Put(t.Context(), specKey, strings.NewReader("spec")))
		need.NoError(t, wait.For(t.Context(), time.Hour))
		need.NoError(t, b.Delete(t.Context(), specKey))
		b.SetMaxListed(1)
		p, err := newPast(t.Context(), b, then)
		need.NoError(t, err)
		if listed, err := p.List(t.Context(), ""); err != nil || len(listed) != 1 {
			t.Errorf("listed %v, %v", listed, err)
		}
	})
}

func TestTheVersionsThatWereCurrent(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	version := func(key string, written int64) store.Version {
		return store.Version{Object: store.Object{Key: key, Modified: at(written)}, ID: fmt.Sprint(key, written)}
	}
	marker, ended := version("a", 20), version("b", 10)
	marker.Marker, ended.Ended = true, at(20)
	all := []store.Version{version("a", 10), marker, version("a", 30), ended, version("c", 10), version("c", 20)}
	for second, want := range map[int64]string{9: "", 10: "a10 b10 c10", 19: "a10 b10 c10", 20: "c20", 30: "a30 c20"} {
		var ids []string
		for _, v := range currentAt(all, at(second)) {
			ids = append(ids, v.ID)
		}
		if got := strings.Join(ids, " "); got != want {
			t.Errorf("at %d: %q, want %q", second, got, want)
		}
	}
}
