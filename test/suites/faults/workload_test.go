package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

const (
	clients     = 5
	clientPause = 150 * time.Millisecond // At most, between two calls of one client.
	callLimit   = 300 * time.Millisecond // It doubles while a client's calls fail.
	callsPerKey = 200
	checkLimit  = time.Minute

	registers = "/register/"
	uniques   = "/unique/"
)

var errLost = errors.New("acknowledged writes are lost")

// workload is the clients of one cluster. They contend for one key at a time, and
// also write keys of their own that nothing overwrites.
type workload struct {
	t      testing.TB
	client *clientv3.Client
	begun  time.Time
	stop   func()
	serial atomic.Int64
	// lastWrite is the highest serial number of an acknowledged write.
	lastWrite atomic.Int64

	// calling is held for reading across each call, so that check finds none open.
	calling sync.RWMutex

	mu         sync.Mutex
	key        int
	history    map[int][]call
	acked      []string
	verified   int // How many of acked a check has found.
	clusterIDs map[uint64]bool

	checked, unanswered int
}

func startWorkload(t testing.TB, client *clientv3.Client) *workload {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	w := &workload{t: t, client: client, begun: time.Now(), history: map[int][]call{}, clusterIDs: map[uint64]bool{}}
	w.stop = func() { cancel(); running.Wait() }
	t.Cleanup(w.stop)
	for id := range clients {
		running.Go(func() { w.run(ctx, id) })
	}
	return w
}

func (w *workload) run(ctx context.Context, id int) {
	failures, last := 0, ""
	for wait.For(ctx, rand.N(clientPause)) == nil {
		w.calling.RLock()
		attempt, cancel := context.WithTimeout(ctx, callLimit<<min(failures, 4))
		var err error
		if pick := rand.N(4); pick == 3 {
			err = w.writeUnique(attempt)
		} else {
			last, err = w.contend(attempt, call{client: id, verb: []verb{get, put, swap}[pick], expected: last})
		}
		cancel()
		w.calling.RUnlock()
		failures++
		if err == nil {
			failures = 0
		}
	}
}

func (w *workload) writeUnique(ctx context.Context) error {
	serial := w.serial.Add(1)
	key := fmt.Sprintf("%s%010d", uniques, serial)
	r, err := w.client.Put(ctx, key, key)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.acked, w.clusterIDs[r.Header.ClusterId] = append(w.acked, key), true
	w.lastWrite.Store(max(serial, w.lastWrite.Load()))
	return nil
}

func registerKey(number int) string { return fmt.Sprintf("%s%010d", registers, number) }

// contend makes and records one call, and returns the key's value as it knows it.
func (w *workload) contend(ctx context.Context, c call) (string, error) {
	w.mu.Lock()
	if len(w.history[w.key]) >= callsPerKey {
		w.key++
	}
	number := w.key
	w.mu.Unlock()
	if c.verb != get {
		c.value = fmt.Sprint(w.serial.Add(1))
	}
	if c.verb != swap {
		c.expected = ""
	}
	c.begun = time.Since(w.begun)
	saw, err := w.send(ctx, registerKey(number), c)
	c.saw, c.end = saw, time.Since(w.begun)
	if err != nil {
		c.end = unknown
	}
	if err == nil || c.verb != get {
		w.mu.Lock()
		w.history[number] = append(w.history[number], c)
		w.mu.Unlock()
	}
	if c.verb == put || c.verb == swap && c.saw == c.expected {
		return c.value, err
	}
	return c.saw, err
}

func (w *workload) send(ctx context.Context, key string, c call) (saw string, err error) {
	switch c.verb {
	case put:
		_, err := w.client.Put(ctx, key, c.value)
		return "", err
	case get:
		r, err := w.client.Get(ctx, key)
		if err != nil {
			return "", err
		}
		return valueOf(r.Kvs), nil
	}
	holds := clientv3.Compare(clientv3.Value(key), "=", c.expected)
	if c.expected == "" {
		holds = clientv3.Compare(clientv3.Version(key), "=", 0)
	}
	r, err := w.client.Txn(ctx).If(holds).Then(clientv3.OpPut(key, c.value)).Else(clientv3.OpGet(key)).Commit()
	switch {
	case err != nil:
		return "", err
	case r.Succeeded:
		return c.expected, nil
	}
	saw = valueOf(r.Responses[0].GetResponseRange().Kvs)
	if saw == c.expected {
		w.t.Errorf("a swap of %s failed, although it held the expected %q", key, saw)
	}
	return saw, nil
}

func valueOf(kvs []*mvccpb.KeyValue) string {
	if len(kvs) == 0 {
		return ""
	}
	return string(kvs[0].Value)
}

// advance waits until a write that began after the call is acknowledged.
func (w *workload) advance() {
	w.t.Helper()
	before := w.serial.Load()
	need.Eventually(w.t, rig.Patience, "writes to go on", func(context.Context) error {
		if w.lastWrite.Load() <= before {
			return errors.New("none is acknowledged")
		}
		return nil
	})
}

// pause returns once no call is open, and keeps the clients from making another.
// A check must wait until they have resumed.
func (w *workload) pause() (resume func()) {
	w.calling.Lock()
	resume = sync.OnceFunc(w.calling.Unlock)
	w.t.Cleanup(resume)
	return resume
}

// forget lets a cluster be succeeded by another, as the test has asked for.
func (w *workload) forget(id model.MemberID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.clusterIDs, uint64(id))
}

// check judges what happened since the last check. It ends the history of each key
// with a read, so that a key which the clients left before a fault is tested too.
func (w *workload) check() error {
	w.t.Helper()
	w.calling.Lock()
	w.mu.Lock()
	history, acked, ids := w.history, w.acked[w.verified:], slices.Collect(maps.Keys(w.clusterIDs))
	w.history, w.verified = map[int][]call{}, len(w.acked)
	w.key++
	w.mu.Unlock()
	w.calling.Unlock()

	err := w.holds(acked)
	if len(ids) > 1 {
		err = errors.Join(err, fmt.Errorf("writes were acknowledged by the clusters %x", ids))
	}
	for number, calls := range history {
		last := call{client: clients, verb: get, begun: time.Since(w.begun)}
		last.saw = rig.Read(w.t, w.client, registerKey(number))[registerKey(number)]
		last.end = time.Since(w.begun)
		if problem := linearizable(append(calls, last), checkLimit); problem != nil {
			return errors.Join(err, fmt.Errorf("%s: %w", registerKey(number), problem))
		}
		w.checked += len(calls) + 1
		w.unanswered += len(slices.DeleteFunc(calls, func(c call) bool { return c.end != unknown }))
	}
	return err
}

// holdsAll checks that the cluster has every write that was ever acknowledged.
func (w *workload) holdsAll() error {
	w.t.Helper()
	w.mu.Lock()
	acked := w.acked
	w.mu.Unlock()
	return w.holds(acked)
}

// holds checks that the cluster has the acknowledged writes.
func (w *workload) holds(acked []string) error {
	w.t.Helper()
	if len(acked) == 0 {
		return nil
	}
	found := map[string]string{}
	for from, more := slices.Min(acked), true; more; {
		rig.Try(w.t, "a read of the acknowledged writes", func(ctx context.Context) error {
			r, err := w.client.Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(uniques)), clientv3.WithLimit(10_000))
			if err != nil {
				return err
			}
			for _, kv := range r.Kvs {
				found[string(kv.Key)], from = string(kv.Value), string(kv.Key)
			}
			more = r.More
			return nil
		})
	}
	lost := slices.DeleteFunc(slices.Clone(acked), func(key string) bool { return found[key] == key })
	if len(lost) > 0 {
		return fmt.Errorf("%w: %d of %d, the first being %s", errLost, len(lost), len(acked), lost[0])
	}
	return nil
}
