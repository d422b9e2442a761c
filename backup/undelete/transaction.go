package undelete

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/kube"
)

// A transaction stays below etcd's default limits of 128 operations and 1.5 MiB. Under
// lower ones it shrinks until etcd takes it.
const (
	maxOps      = 120
	bytesPerOp  = (1 << 20) / maxOps
	keyOverhead = 64
)

// condition is what one key must be like. With neither revision, it must only exist.
type condition struct {
	Need
	// own is the guard of a key that is written, whose Modified is zero if it must be absent.
	own bool
}

func (c condition) compare() clientv3.Cmp {
	switch key := string(c.Key); {
	case c.own || c.Modified != 0:
		return clientv3.Compare(clientv3.ModRevision(key), "=", c.Modified)
	case c.Created != 0:
		return clientv3.Compare(clientv3.CreateRevision(key), "=", c.Created)
	default:
		return clientv3.Compare(clientv3.CreateRevision(key), ">", 0)
	}
}

func (c condition) holds(kv *mvccpb.KeyValue) bool {
	switch {
	case c.own || c.Modified != 0:
		return kv.GetModRevision() == c.Modified
	case c.Created != 0:
		return kv.GetCreateRevision() == c.Created
	}
	return kv != nil
}

// conditions are a group's, in a transaction that starts with the group first.
func (r *run) conditions(index, first int) (all []condition) {
	g := r.script.Groups[index]
	for _, w := range g.Writes {
		all = append(all, condition{Need{Key: w.Key, Modified: w.Guard}, true})
	}
	for _, need := range g.Needs {
		all = append(all, condition{Need: need})
	}
	// What was put back earlier may have been deleted again since.
	for _, prior := range g.After {
		if w := r.script.Groups[prior].Writes[0]; prior < first && !w.Remove {
			all = append(all, condition{Need: Need{Key: w.Key}})
		}
	}
	return all
}

// batchEnd is the group before which the next transaction ends.
func (r *run) batchEnd() int {
	groups, first := r.script.Groups, r.progress.Next
	distinct, size, boundary := map[condition]bool{}, 0, 0
	for i := first; i < len(groups); i++ {
		if i > first && groups[i].Pause > 0 {
			return i
		}
		if i > first && !groups[i].Follows {
			boundary = i
		}
		for _, c := range r.conditions(i, first) {
			distinct[c] = true
		}
		for _, w := range groups[i].Writes {
			size += 3*len(w.Key) + keyOverhead + len(r.values[w.Key])
		}
		if i > first && (len(distinct) > r.room || size > r.room*bytesPerOp) {
			if boundary == 0 {
				return i
			}
			return boundary
		}
	}
	return len(groups)
}

// transact gives the next groups their turn. If another manager has been faster, or etcd wants
// a smaller transaction, it only learns that.
func (r *run) transact(ctx context.Context) error {
	first, end := r.progress.Next, r.batchEnd()
	causes := map[int]Cause{}
	for range maxOps {
		serviceGuard, err := r.checkAddresses(ctx, end, causes)
		if err != nil {
			return err
		}
		t, err := r.compose(end, causes)
		if err != nil {
			return err
		}
		fsutil.CrashPoint("before", "restore-objects/transaction")
		reply, err := r.do(ctx, clientv3.OpTxn(append(t.compares, serviceGuard...), t.writes, t.reads))
		fsutil.CrashPoint("after", "restore-objects/transaction")
		switch {
		case tooLarge(err) && end-first > 1:
			r.room /= 2
			return nil
		case tooLarge(err) && causes[first] == "":
			causes[first] = TooLarge
			continue
		case err != nil:
			return fmt.Errorf("writing to etcd: %w", err)
		case reply.Txn().Succeeded:
			r.progress, r.fence = t.progress, reply.Txn().Header.Revision
			return nil
		}
		found := map[Key]*mvccpb.KeyValue{}
		for _, response := range reply.Txn().Responses {
			for _, kv := range response.GetResponseRange().GetKvs() {
				found[Key(kv.Key)] = kv
			}
		}
		if kv := found[Key(r.key)]; kv == nil {
			return errors.New("another manager has finished it")
		} else if kv.ModRevision != r.fence {
			return r.adopt(kv.Value, kv.ModRevision)
		}
		r.blame(t, end, found, causes)
	}
	return nil
}

// blame notes the groups whose conditions did not hold.
func (r *run) blame(t transaction, end int, found map[Key]*mvccpb.KeyValue, causes map[int]Cause) {
	for i := r.progress.Next; i < end; i++ {
		for _, c := range r.conditions(i, r.progress.Next) {
			switch {
			case t.progress.Why(i) != "" || causes[i] != "" || c.holds(found[c.Key]):
			case c.own:
				causes[i] = Raced
			default:
				causes[i] = NeedsChanged
			}
		}
	}
}

type transaction struct {
	compares []clientv3.Cmp
	// reads show which of the compares failed.
	writes, reads []clientv3.Op
	progress      Progress
}

// compose makes the transaction for the groups before end that no cause keeps out.
func (r *run) compose(end int, causes map[int]Cause) (transaction, error) {
	t := transaction{
		compares: []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(r.key), "=", r.fence)},
		reads:    []clientv3.Op{clientv3.OpGet(r.key)},
		progress: Progress{r.progress.Next, slices.Clone(r.progress.Missed)},
	}
	seen := map[condition]bool{}
	for i := r.progress.Next; i < end; i++ {
		g, cause := r.script.Groups[i], causes[i]
		if cause == "" && slices.ContainsFunc(g.After, func(prior int) bool { return t.progress.Why(prior) != "" }) {
			cause = NeedsMissed
		}
		if t.progress.pass(cause); cause != "" {
			continue
		}
		for _, c := range r.conditions(i, r.progress.Next) {
			if !seen[c] {
				seen[c], t.compares = true, append(t.compares, c.compare())
				t.reads = append(t.reads, clientv3.OpGet(string(c.Key), clientv3.WithKeysOnly()))
			}
		}
		for _, w := range g.Writes {
			op := clientv3.OpPut(string(w.Key), r.values[w.Key])
			if w.Remove {
				op = clientv3.OpDelete(string(w.Key))
			}
			t.writes = append(t.writes, op)
		}
	}
	progress, err := json.Marshal(t.progress)
	t.writes = append(t.writes, clientv3.OpPut(r.key, string(progress)))
	return t, err
}

// checkAddresses looks at the Services that were written since the plan was made, and returns a
// guard against any that are written from now on.
func (r *run) checkAddresses(ctx context.Context, end int, causes map[int]Cause) ([]clientv3.Cmp, error) {
	groups := r.script.Groups
	if !slices.ContainsFunc(groups[r.progress.Next:end], func(g Group) bool { return len(g.Addresses) > 0 }) {
		return nil, nil
	}
	prefix := kube.NewCatalog(r.script.EtcdPrefix).ResourcePrefix(kube.Resource{Plural: services})
	reply, err := r.do(ctx, clientv3.OpGet(prefix, clientv3.WithPrefix(), clientv3.WithMinModRev(r.script.Revision+1)))
	if err != nil {
		return nil, fmt.Errorf("reading the Services: %w", err)
	}
	changed := map[Key][]byte{}
	for _, kv := range reply.Get().Kvs {
		changed[Key(kv.Key)] = kv.Value
	}
	for i, g := range groups[:end] {
		for _, w := range g.Writes {
			if r.progress.Why(i) == "" { // The plan has weighed it.
				delete(changed, w.Key)
			}
		}
	}
	for key, value := range changed {
		// This side has no keys, so a Service that is encrypted may have any address.
		details, unreadable := kube.ReadDetails(value)
		taken := func(address string) bool { return unreadable != nil || slices.Contains(addresses(details), address) }
		for i := r.progress.Next; i < end; i++ {
			if causes[i] == "" && groups[i].Writes[0].Key != key && slices.ContainsFunc(groups[i].Addresses, taken) {
				causes[i] = AddressTaken
			}
		}
	}
	return []clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(prefix), "<", reply.Get().Header.Revision+1).WithPrefix()}, nil
}

func tooLarge(err error) bool {
	return errors.Is(err, rpctypes.ErrTooManyOps) || errors.Is(err, rpctypes.ErrRequestTooLarge) ||
		err != nil && strings.Contains(err.Error(), "larger than max")
}
