//go:build linux

package kube

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

const (
	clientPause = 50 * time.Millisecond
	// etcd drops a proposal in silence while leadership moves, so a client that
	// cares about stalls gives up early. The limit doubles while requests fail.
	requestLimit = 250 * time.Millisecond
)

// repeat calls step at the clients' pace, until stop is called or the test ends.
func (a *API) repeat(step func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		pace := time.NewTicker(clientPause)
		defer pace.Stop()
		for ; ctx.Err() == nil; <-pace.C {
			step(ctx)
		}
	})
	stop = func() { cancel(); running.Wait() }
	a.t.Cleanup(stop)
	return stop
}

// Traffic creates ConfigMaps through one API server, and remembers which were
// acknowledged.
type Traffic struct {
	api  *API
	path string
	stop func()

	mu   sync.Mutex
	acks []rig.Ack
}

// Traffic starts writing to a collection, and returns once a write was acknowledged.
func (a *API) Traffic(path string) *Traffic {
	a.t.Helper()
	w, failures := &Traffic{api: a, path: path}, 0
	w.stop = a.repeat(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, requestLimit<<min(failures/4, 4))
		defer cancel()
		o := Value(strings.ToLower(rand.Text()), "written")
		if _, err := a.call(ctx, http.MethodPost, path, &o); err != nil {
			failures++
			return
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.acks, failures = append(w.acks, rig.Ack{Key: o.Metadata.Name, Time: time.Now()}), 0
	})
	w.advance()
	return w
}

func (w *Traffic) advance() {
	w.api.t.Helper()
	began := time.Now()
	need.Eventually(w.api.t, rig.Patience, "API traffic to go on", func(context.Context) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if len(w.acks) < 2 || w.acks[len(w.acks)-2].Time.Before(began) {
			return fmt.Errorf("%d writes were acknowledged", len(w.acks))
		}
		return nil
	})
}

// Finish checks that writes still go on, and stops them. It returns the longest time
// between two acknowledgements.
func (w *Traffic) Finish() (longest time.Duration) {
	w.api.t.Helper()
	w.advance()
	w.stop()
	for i := 1; i < len(w.acks); i++ {
		longest = max(longest, w.acks[i].Time.Sub(w.acks[i-1].Time))
	}
	return longest
}

// Verify fails the test if an API server lacks a write of the finished traffic.
func (w *Traffic) Verify(through *API) {
	w.api.t.Helper()
	values := through.Get(w.path).Values()
	for _, ack := range w.acks {
		if values[ack.Key] != "written" {
			w.api.t.Fatalf("%s, one of %d acknowledged writes, is lost", ack.Key, len(w.acks))
		}
	}
}

// Mirror follows ConfigMaps as a controller's cache does. It resumes a broken watch
// where it left off, and lists again only if the server says that it must.
type Mirror struct {
	api     *API
	path    string
	version string // Empty when a list is due.

	mu     sync.Mutex
	values map[string]string
	lists  int
}

// Mirror starts following a collection.
func (a *API) Mirror(path string) *Mirror {
	m := &Mirror{api: a, path: path}
	a.repeat(func(ctx context.Context) {
		if m.version == "" {
			m.list(ctx)
		} else if refusedWith(m.watch(ctx), http.StatusGone) {
			m.version = ""
		}
	})
	return m
}

func (m *Mirror) list(ctx context.Context) {
	if list, err := m.api.call(ctx, http.MethodGet, m.path, nil); err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.values, m.version = list.Values(), list.Metadata.ResourceVersion
		m.lists++
	}
}

func (m *Mirror) watch(ctx context.Context) error {
	stream, err := m.api.open(ctx, http.MethodGet, m.path+"?watch=true&resourceVersion="+m.version, nil)
	if err != nil {
		return err
	}
	defer stream.Close()
	for events := json.NewDecoder(stream); ; {
		var event struct {
			Type   string
			Object Object
		}
		if err := events.Decode(&event); err != nil {
			return err
		}
		if event.Type == "ERROR" {
			return &refusal{code: event.Object.Code}
		}
		meta := event.Object.Metadata
		m.mu.Lock()
		m.values[meta.Name], m.version = event.Object.Data["value"], meta.ResourceVersion
		if event.Type == "DELETED" {
			delete(m.values, meta.Name)
		}
		m.mu.Unlock()
	}
}

// Await waits until the mirror holds just these values, and says how often it has listed.
func (m *Mirror) Await(want map[string]string) (lists int) {
	m.api.t.Helper()
	need.Eventually(m.api.t, rig.Patience, "a client's view of "+m.path, func(context.Context) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		lists = m.lists
		if !maps.Equal(m.values, want) {
			return fmt.Errorf("after %d lists it is %v, not %v", lists, m.values, want)
		}
		return nil
	})
	return lists
}
