package logtail

import (
	"errors"
	"strings"
	"testing"

	"github.com/go-logr/logr/funcr"

	"etcd-manager/internal/model"
	"etcd-manager/internal/redact"
)

func TestTheTailIsBoundedAndHoldsNoSecret(t *testing.T) {
	var logged []string
	tail := New(redact.New(model.Env{"SCW_SECRET_KEY=PLANTED-key"}))
	log := tail.Tee(funcr.New(func(_, line string) { logged = append(logged, line) }, funcr.Options{LogCaller: funcr.All}))
	log.Error(errors.New("denied for PLANTED-key"), "Ours", "long", strings.Repeat("x", maxField-7)+"PLANTED-key")
	log.V(1).Info("Too fine")
	etcd := log.WithValues("source", "etcd")
	for range 2000 {
		etcd.Info("apply request took too long", "took", "1.5s", "request", "txn:<PLANTED>", "request content", "PLANTED", "novel", "PLANTED", "key", "12345")
	}
	etcd.Info(`{"level":"warn","request":"PLANTED`)
	etcd.Error(nil, `panic: put:<key:"a" value:"PLANTED">`)

	all := strings.Join(tail.Lines(), "\n")
	for want, present := range map[string]bool{"PLANTED": false, "12345\"": false, "Too fine": false, `ERROR Ours err="denied for [redacted]"`: true, `etcd: apply request took too long took="1.5s"`: true} {
		if strings.Contains(all, want) != present {
			t.Errorf("%q in the tail: want %v", want, present)
		}
	}
	if len(all) > 2*maxBytes || len(logged) != 2003 || !strings.Contains(logged[0], "logtail_test.go") || !strings.Contains(logged[1], "logtail_test.go") {
		t.Errorf("%d bytes kept, and %d lines logged, starting with %.200s", len(all), len(logged), logged[0])
	}
}
