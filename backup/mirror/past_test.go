package mirror

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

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
