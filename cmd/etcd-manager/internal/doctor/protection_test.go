package doctor

import (
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/store"
)

func TestOnlyAPublicBucketIsAFault(t *testing.T) {
	for _, c := range []struct {
		bucket store.Protection
		sealed store.Answer
		result Result
		detail string
	}{
		{store.Protection{Versioned: store.Yes, Locked: store.Yes, LockedFor: 72 * time.Hour}, store.No, OK, "versioned: yes; locked: yes, for 3d; encrypted by etcd-manager: no; encrypted by the bucket: unknown"},
		{store.Protection{Public: store.Yes}, store.Yes, Warn, "open to the public: yes"},
		{store.Protection{Public: store.Yes, Encrypted: store.Yes}, store.No, Fail, "open to the public: yes"},
	} {
		var e exam
		e.judgeProtection(c.bucket, c.sealed)
		if f := e.findings[0]; f.Result != c.result || !strings.Contains(f.Detail, c.detail) {
			t.Errorf("%+v gave %+v", c, f)
		}
	}
}
