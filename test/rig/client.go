package rig

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"etcd-manager/internal/pki"
	"etcd-manager/test/need"
)

// PKI makes the three CAs and a client certificate, and returns their directory.
func PKI(t testing.TB) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "pki")
	if err := pki.Init(dir); err != nil {
		t.Fatal(err)
	}
	return dir
}

// ClientTLS is an etcd client's, from a directory that PKI made. It checks the
// name 127.0.0.1, as kube-apiserver does, whichever address it dials.
func ClientTLS(t testing.TB, dir string) *tls.Config {
	t.Helper()
	cert, err := tls.LoadX509KeyPair(filepath.Join(dir, "client.crt"), filepath.Join(dir, "client.key"))
	if err != nil {
		t.Fatal(err)
	}
	ca, err := os.ReadFile(filepath.Join(dir, "etcd-clients-ca.crt"))
	if err != nil {
		t.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	return &tls.Config{Certificates: []tls.Certificate{cert}, RootCAs: roots, ServerName: "127.0.0.1"}
}

// Dial makes a client that reconnects quickly. It does not wait for a connection.
func Dial(t testing.TB, tlsConfig *tls.Config, endpoints []string, options ...grpc.DialOption) *clientv3.Client {
	t.Helper()
	quick := grpc.WithConnectParams(grpc.ConnectParams{
		Backoff: backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.2, MaxDelay: 100 * time.Millisecond}, MinConnectTimeout: 3 * time.Second,
	})
	client, err := clientv3.New(clientv3.Config{
		Endpoints: endpoints, TLS: tlsConfig, Logger: zap.NewNop(), DialOptions: append(options, quick), MaxCallRecvMsgSize: 1 << 30,
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Try waits until a call succeeds, giving each attempt a few seconds.
func Try(t testing.TB, what string, call func(context.Context) error) {
	t.Helper()
	need.Eventually(t, Patience, what, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		return call(ctx)
	})
}

// Put writes a key once the cluster takes writes, and returns the revision.
func Put(t testing.TB, client *clientv3.Client, key, value string, opts ...clientv3.OpOption) (revision int64) {
	t.Helper()
	Try(t, "a write of "+key, func(ctx context.Context) error {
		r, err := client.Put(ctx, key, value, opts...)
		if err == nil {
			revision = r.Header.Revision
		}
		return err
	})
	return revision
}

// Read returns the keys under a prefix once the cluster answers.
func Read(t testing.TB, client *clientv3.Client, prefix string) map[string]string {
	t.Helper()
	values := map[string]string{}
	Try(t, "a read of "+prefix, func(ctx context.Context) error {
		r, err := client.Get(ctx, prefix, clientv3.WithPrefix())
		if err == nil {
			for _, kv := range r.Kvs {
				values[string(kv.Key)] = string(kv.Value)
			}
		}
		return err
	})
	return values
}

// Ack is one acknowledged write.
type Ack struct {
	Key  string
	Time time.Time
}

// Writer writes new keys until it is stopped, and remembers which were acknowledged.
type Writer struct {
	t      testing.TB
	client *clientv3.Client
	prefix string
	stop   func()

	mu   sync.Mutex
	acks []Ack
}

const (
	writePause = 10 * time.Millisecond
	// etcd drops a proposal in silence while leadership moves, so a client that
	// cares about stalls gives up early. The limit doubles while writes fail.
	writeLimit = 150 * time.Millisecond
)

// Write starts a writer, and returns once it has had one write acknowledged.
func Write(t testing.TB, client *clientv3.Client) *Writer {
	t.Helper()
	return WriteEvery(t, client, writePause)
}

// WriteEvery is Write at another pace. A slower one spares the CPU in a long test.
func WriteEvery(t testing.TB, client *clientv3.Client, pause time.Duration) *Writer {
	t.Helper()
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	w := &Writer{t: t, client: client, prefix: fmt.Sprintf("/writer/%d/", time.Now().UnixNano()), stop: func() { cancel(); <-done }}
	t.Cleanup(w.stop)
	go func() {
		defer close(done)
		pace := time.NewTicker(pause)
		defer pace.Stop()
		for i, failures := 0, 0; ctx.Err() == nil; i++ {
			key := fmt.Sprintf("%s%08d", w.prefix, i)
			attempt, cancel := context.WithTimeout(ctx, writeLimit<<min(failures/4, 4))
			_, err := client.Put(attempt, key, key)
			cancel()
			failures++
			if err == nil {
				failures = 0
				w.mu.Lock()
				w.acks = append(w.acks, Ack{key, time.Now()})
				w.mu.Unlock()
			}
			<-pace.C
		}
	}()
	w.Advance()
	return w
}

// Acks lists the acknowledged writes so far.
func (w *Writer) Acks() []Ack {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.acks[:len(w.acks):len(w.acks)]
}

// Advance waits until a write that began after the call is acknowledged.
func (w *Writer) Advance() {
	w.t.Helper()
	before := len(w.Acks())
	need.Eventually(w.t, Patience, "writes to go on", func(context.Context) error {
		if len(w.Acks()) < before+2 {
			return fmt.Errorf("%d were acknowledged", before)
		}
		return nil
	})
}

// Stop ends the writing.
func (w *Writer) Stop() { w.stop() }

// Lost lists the acknowledged writes that the cluster lacks.
func (w *Writer) Lost() (lost []Ack) {
	w.t.Helper()
	acks := w.Acks()
	values := Read(w.t, w.client, w.prefix)
	for _, ack := range acks {
		if values[ack.Key] != ack.Key {
			lost = append(lost, ack)
		}
	}
	return lost
}

// Verify checks that writes still go on, stops them, and fails the test if an
// acknowledged one is lost.
func (w *Writer) Verify() {
	w.t.Helper()
	w.Advance()
	w.Stop()
	if lost := w.Lost(); len(lost) > 0 {
		w.t.Fatalf("%d of %d acknowledged writes are lost, the first being %s", len(lost), len(w.Acks()), lost[0].Key)
	}
}

// LongestStall is the longest time between two acknowledgements.
func (w *Writer) LongestStall() (longest time.Duration) {
	acks := w.Acks()
	for i := 1; i < len(acks); i++ {
		longest = max(longest, acks[i].Time.Sub(acks[i-1].Time))
	}
	return longest
}
