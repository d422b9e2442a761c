package undelete_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"filippo.io/age"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup"
	"etcd-manager/backup/undelete"
	"etcd-manager/internal/model"
	. "etcd-manager/test/backuptest"
	"etcd-manager/test/need"
)

// hooked calls a function before and after each call to etcd. Its error stands for the manager's death.
type hooked struct {
	clientv3.KV
	hook func() error
}

func (h hooked) Do(ctx context.Context, op clientv3.Op) (clientv3.OpResponse, error) {
	if err := h.hook(); err != nil {
		return clientv3.OpResponse{}, err
	}
	reply, err := h.KV.Do(ctx, op)
	return reply, errors.Join(err, h.hook())
}

// atCall runs f at the nth point.
func (w *world) atCall(n int, f func() error) hooked {
	return hooked{w.Client, func() error {
		if n--; n == -1 {
			return f()
		}
		return nil
	}}
}

// deleted queues the return of so many keys.
func (w *world) deleted(prefix string, count int) model.Command {
	w.Fill(prefix, count, 8)
	w.delKey(prefix, clientv3.WithPrefix())
	return w.queue(w.plan(prefix + "*"))
}

// takeAway deletes the keys under a prefix, and counts them.
func (w *world) takeAway(prefix string) int {
	return int(Must(w.Delete(w.t.Context(), prefix, clientv3.WithPrefix())).Deleted)
}

const bookkeeping = "/etcd-manager/"

func TestCutOffAtAnyPointEachKeyIsPutOnce(t *testing.T) {
	t.Parallel()
	const count = 250
	w, killed := newWorld(t, backup.Encryption{}), errors.New("killed")
	for point := 0; ; point++ {
		prefix := fmt.Sprintf("/%d/", point)
		c := w.deleted(prefix, count)
		_, first := w.apply(w.atCall(point, func() error { return killed }), c)
		put := w.takeAway(prefix)
		summary, err := w.apply(w.Client, c)
		need.NoError(t, err)
		if put += w.takeAway(prefix); put != count || !strings.HasPrefix(summary, "put back 250 objects; `") || w.takeAway(bookkeeping) != 0 {
			t.Fatalf("cut off at point %d, it put %d keys, and says %q", point, put, summary)
		}
		if first == nil {
			if point < 10 {
				t.Fatalf("there were only %d points", point)
			}
			return
		}
	}
}

func TestAManagerThatWasSuspendedWritesNothingTwice(t *testing.T) {
	t.Parallel()
	const count = 130
	w := newWorld(t, backup.Encryption{})
	for point := range 8 {
		prefix, put := fmt.Sprintf("/%d/", point), 0
		c := w.deleted(prefix, count)
		_, _ = w.apply(w.atCall(point, func() error {
			Must(w.apply(w.Client, c))
			put = w.takeAway(prefix)
			return nil
		}), c)
		if again := w.takeAway(prefix); put != count || again != 0 || w.takeAway(bookkeeping) != 0 {
			t.Fatalf("suspended at point %d, the other put %d keys, and it %d more", point, put, again)
		}
	}
}

func TestTwoManagersAtOnce(t *testing.T) {
	t.Parallel()
	w := newWorld(t, backup.Encryption{})
	c := w.deleted("/k/", 600)
	var both sync.WaitGroup
	for range 2 {
		both.Go(func() { _, _ = w.apply(w.Client, c) }) // One may find that the other has finished.
	}
	both.Wait()
	if summary := Must(w.apply(w.Client, c)); !strings.HasPrefix(summary, "put back 600 objects; `") || w.takeAway("/k/") != 600 {
		t.Fatal(summary)
	}
}

func TestARacingWriteStays(t *testing.T) {
	t.Parallel()
	whole := newWorld(t, backup.Encryption{})
	widget, claim, db, settings := obj("Widget", "w"), claimOn("data", "disk"), obj("Secret", "db"), obj("ConfigMap", "settings")
	owned, volume, web := obj("ConfigMap", "owned").ownedBy(widget), volumeOf(claim, "Delete", "Bound"), service("web", "10.0.0.1", 0)
	// The last point is between the look at the Services and the transaction.
	for point := range 5 {
		w := whole.part(t, point)
		w.put(widget, owned, claim, volume, db, web, settings)
		w.pin()
		w.del(widget, owned, claim, volume, db, web)
		w.put(settings.with(`"data":{"a":"b"}`))
		w.overwrite = true
		c := w.queue(w.plan("-n shop"))
		racers := []object{widget.anew(), claim.anew(), service("taker", "10.0.0.1", 0), settings.with(`"data":{"a":"c"}`)}
		summary := Must(w.apply(w.atCall(point, func() error { w.put(racers...); return nil }), c))
		for _, o := range append(racers, db) {
			if got := w.value(w.key(o)); got != o.String() {
				t.Errorf("point %d: %s is %s", point, o.name, got)
			}
		}
		for _, o := range []object{owned, volume, web} {
			if w.value(w.key(o)) != "" {
				t.Errorf("point %d: %s was put back: %s", point, o.name, summary)
			}
		}
		// The undo has nothing to do with what the request did not write.
		wantLines(t, w.undo(c), "remove secret/db")
	}
}

func TestWhatWasPutBackAndIsGoneAgainGetsNoContent(t *testing.T) {
	t.Parallel()
	w := newWorld(t, backup.Encryption{})
	w.put(definition("v1"), obj("Widget", "w"), definition("v1").marked())
	w.del(obj("Widget", "w"), definition("v1"))
	summary := Must(w.apply(w.atCall(4, func() error { w.del(definition("v1")); return nil }), w.queue(w.plan("crd/widgets.example.com"))))
	if len(w.Dump()) != 0 || !strings.Contains(summary, undelete.NeedsChanged.String()) {
		t.Fatalf("%s, and etcd has %v", summary, w.Dump())
	}
}

func TestTransactionsFitEtcdsLimits(t *testing.T) {
	t.Parallel()
	w := newWorld(t, backup.Encryption{}, "ETCD_MAX_TXN_OPS=10", "ETCD_MAX_REQUEST_BYTES=100000")
	w.Fill("/k/small", 50, 10)
	w.Fill("/k/large", 5, 60_000)
	w.Set("/k/full", strings.Repeat("x", 99_950))
	w.delKey("/k/", clientv3.WithPrefix())
	summary := Must(w.apply(w.Client, w.queue(w.plan("/k/*"))))
	if len(w.Dump()) != 55 || !strings.Contains(summary, "left out 1 ("+undelete.TooLarge.String()) {
		t.Fatalf("%s, and etcd has %d keys", summary, len(w.Dump()))
	}
}

func TestAWithdrawnRequestStopsAndLeavesNothingInEtcd(t *testing.T) {
	t.Parallel()
	w := newWorld(t, backup.Encryption{})
	abandoned := w.deleted("/abandoned/", 1)
	_, _ = w.apply(w.atCall(1, func() error { return errors.New("killed") }), abandoned)
	c := w.deleted("/k/", 3)
	Check(errors.Join(w.files.Withdraw(t.Context(), abandoned), w.files.Withdraw(t.Context(), c)))
	_, err := w.apply(w.Client, c)
	if WantRefusal(t, err, "withdrawn"); len(w.Dump()) != 0 {
		t.Fatalf("etcd has %v", w.Dump())
	}
}

func TestThePlanIsEncryptedAsTheBackupsAre(t *testing.T) {
	t.Parallel()
	w := newWorld(t, backup.Encryption{IdentityFile: IdentityFile(t, Must(age.GenerateX25519Identity()))})
	c := w.deleted("/confidential/", 2)
	keyless := *w
	keyless.repo = w.store.Repo()
	_, err := keyless.apply(w.Client, c)
	WantRefusal(t, err, "--backup-identity-file")
	Must(w.apply(w.Client, c))
	for _, key := range w.store.Keys("control/") {
		if data := Must(os.ReadFile(w.store.Path(key))); strings.Contains(string(data), "confidential") {
			t.Errorf("%s names a key: %s", key, data)
		}
	}
	if w.takeAway("/confidential/") != 2 {
		t.Error("the keys are not back")
	}
}
