package faults

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/test/rig"
)

// content sums up every key with its value, revisions and version.
type content struct {
	keys int
	sum  uint64
}

// state is what a cluster or a backup holds at one revision.
type state struct {
	revision int64
	content
}

func (s state) String() string {
	return fmt.Sprintf("revision %d with %d keys (sum %016x)", s.revision, s.keys, s.sum)
}

// keyspace keeps the content up to date as keys change.
type keyspace struct {
	hashes map[string]uint64
	state
}

func (k *keyspace) apply(kv *mvccpb.KeyValue, deleted bool) {
	key := string(kv.Key)
	k.sum -= k.hashes[key]
	if deleted {
		delete(k.hashes, key)
	} else {
		h := fnv.New64a()
		fmt.Fprintf(h, "%q %d %d %d %s", key, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Value)
		k.hashes[key] = h.Sum64()
		k.sum += h.Sum64()
	}
	k.keys = len(k.hashes)
}

func keyspaceOf(all rig.Keyspace) *keyspace {
	k := &keyspace{hashes: map[string]uint64{}, state: state{revision: all.Revision}}
	for _, kv := range all.Keys {
		k.apply(kv, false)
	}
	return k
}

func stateOfSnapshot(path string) (state, error) {
	all, err := rig.ReadSnapshot(path)
	return keyspaceOf(all).state, err
}

// states is every state that a cluster has passed through, as its own watches tell.
// A branch begins wherever the test has taken the cluster back or had it founded anew.
type states struct {
	t      testing.TB
	client *clientv3.Client
	now    *keyspace
	branch int
	// passed has the last branch in which each state occurred.
	passed map[state]int
	// unseen has the revisions that the managers compacted first, as a full database has them do.
	unseen map[int64]bool
}

func recordStates(t testing.TB, client *clientv3.Client) *states {
	t.Helper()
	h := &states{t: t, client: client, passed: map[state]int{}, unseen: map[int64]bool{}}
	h.branchAt(1)
	return h
}

// branchAt starts a branch at a revision, or at the oldest that etcd still has, and
// returns the state there.
func (h *states) branchAt(revision int64) state {
	h.t.Helper()
	h.branch++
	return h.resumeAt(revision)
}

func (h *states) resumeAt(revision int64) state {
	h.t.Helper()
	rig.Try(h.t, fmt.Sprint("the keys at revision ", revision), func(ctx context.Context) error {
		r, err := h.client.Get(ctx, "\x00", clientv3.WithFromKey(), clientv3.WithRev(revision))
		if errors.Is(err, rpctypes.ErrCompacted) {
			revision = max(revision, (<-h.client.Watch(ctx, "\x00", clientv3.WithRev(revision))).CompactRevision)
		}
		if err != nil {
			return err
		}
		h.now = keyspaceOf(rig.Keyspace{Revision: revision, Keys: r.Kvs})
		return nil
	})
	h.passed[h.now.state] = h.branch
	return h.now.state
}

// record catches up with the cluster, and returns its state.
func (h *states) record() state {
	h.t.Helper()
	rig.Try(h.t, "the cluster's changes", func(ctx context.Context) error {
		r, err := h.client.Get(ctx, "\x00")
		if err != nil || r.Header.Revision == h.now.revision {
			return err
		}
		if r.Header.Revision < h.now.revision {
			h.t.Fatalf("the cluster went back from revision %d to %d", h.now.revision, r.Header.Revision)
		}
		for changes := range h.client.Watch(ctx, "\x00", clientv3.WithFromKey(), clientv3.WithRev(h.now.revision+1)) {
			if changes.CompactRevision > 0 {
				seen := h.now.revision
				for revision := h.resumeAt(changes.CompactRevision).revision - 1; revision > seen; revision-- {
					h.unseen[revision] = true
				}
			}
			if err := changes.Err(); err != nil {
				return err
			}
			for i, e := range changes.Events {
				h.now.apply(e.Kv, e.Type == clientv3.EventTypeDelete)
				if i+1 == len(changes.Events) || changes.Events[i+1].Kv.ModRevision != e.Kv.ModRevision {
					h.now.revision = e.Kv.ModRevision
					h.passed[h.now.state] = h.branch
				}
			}
			if h.now.revision >= r.Header.Revision {
				return nil
			}
		}
		return fmt.Errorf("the watch ended at revision %d of %d", h.now.revision, r.Header.Revision)
	})
	return h.now.state
}

var (
	errNeverWas = errors.New("the cluster never had that state")
	errUnseen   = errors.New("that revision was compacted before it was recorded")
)

// judge reports whether a state is of the present branch. It is an error if it is of none.
func (h *states) judge(s state) (live bool, err error) {
	h.t.Helper()
	if h.passed[s] != h.branch {
		h.record()
	}
	if branch, ok := h.passed[s]; ok {
		return branch == h.branch, nil
	}
	if h.unseen[s.revision] {
		return false, errUnseen
	}
	var had []state
	for other := range h.passed {
		if other.revision == s.revision {
			had = append(had, other)
		}
	}
	return false, fmt.Errorf("%s: %w; at that revision it had %v", s, errNeverWas, had)
}
