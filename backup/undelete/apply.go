package undelete

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup"
	"etcd-manager/backup/history"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
	"etcd-manager/internal/wait"
)

// A guard cannot tell a key that was never put back from one that was deleted again. So each
// transaction also moves the request's Progress on, in a key of etcd under this prefix, and
// is guarded by that. The key is removed once the outcome is in the store.
const progressPrefix = "/etcd-manager/restore-objects/"

const (
	callLimit = 30 * time.Second
	// pendingInterval is how soon a withdrawal is noticed.
	pendingInterval = time.Second
)

// Writer is the coordinator's side of a request.
type Writer struct {
	KV         clientv3.KV
	Repository *backup.Repository
	Files      *controlfile.Files
	// TempDir takes what a read of the backups cannot hold in memory.
	TempDir  string
	Progress func(percent int)
}

// Apply writes a request's script, or what is left of it, and says what came of it. It may be
// cut off at any point, and run by several managers at once. An error for which
// backup.IsRefusal is true ends the request.
func (w Writer) Apply(ctx context.Context, c model.Command) (summary string, err error) {
	script, err := LoadScript(ctx, w.Repository, w.Files, c.ID)
	if err != nil {
		return "", err
	}
	r := &run{Writer: w, command: c, script: script, key: progressPrefix + string(c.ID), room: maxOps}
	outcome, err := LoadOutcome(ctx, w.Files, c.ID)
	if err != nil {
		return "", err
	}
	var stopped error
	if outcome == nil {
		if stopped = r.write(ctx); stopped != nil && !backup.IsRefusal(stopped) {
			return "", stopped
		}
		if outcome, err = r.conclude(ctx); err != nil {
			return "", err
		}
	}
	if _, err := r.do(ctx, clientv3.OpDelete(r.key)); err != nil {
		return "", err
	}
	summary, written := summarize(script, *outcome, c.ID)
	switch {
	case stopped != nil:
		return "", backup.Refuse("%w; it %s", stopped, summary)
	case written == 0 || outcome.Next < len(script.Groups):
		return "", backup.Refuse("it %s", summary)
	}
	return summary, nil
}

// run is one manager's try at a request.
type run struct {
	Writer
	command model.Command
	script  *Script
	values  map[Key]string
	// key holds progress, and has the mod_revision fence.
	key      string
	progress Progress
	fence    int64
	// room is how many operations a transaction may have.
	room int
}

func (r *run) do(ctx context.Context, op clientv3.Op) (clientv3.OpResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	return r.KV.Do(ctx, op)
}

// write returns nil once every group has had its turn.
func (r *run) write(ctx context.Context) error {
	if err := r.begin(ctx); err != nil {
		return err
	}
	// Only now, since the progress may just have been made anew after another manager finished.
	if outcome, err := LoadOutcome(ctx, r.Files, r.command.ID); err != nil || outcome != nil {
		return err
	}
	if err := r.readValues(ctx); err != nil {
		return err
	}
	paused, stuck := -1, 0
	for checked := (time.Time{}); r.progress.Next < len(r.script.Groups); {
		next := r.progress.Next
		r.Progress(100 * next / len(r.script.Groups))
		if paused < next {
			if err := wait.For(ctx, r.script.Groups[next].Pause); err != nil {
				return err
			}
			paused = next
		}
		if time.Since(checked) > pendingInterval {
			if pending, err := r.Files.Pending(ctx, r.command); err != nil {
				return err
			} else if !pending {
				return backup.Refuse("it was withdrawn")
			}
			checked = time.Now()
		}
		if err := r.transact(ctx); err != nil {
			return err
		}
		if stuck++; r.progress.Next > next {
			stuck = 0
		} else if stuck > maxOps {
			return errors.New("the keys on which it rests keep changing")
		}
	}
	return nil
}

// begin reads the progress, which it makes if there is none. It removes that of requests that have ended.
func (r *run) begin(ctx context.Context) error {
	all := clientv3.OpGet(progressPrefix, clientv3.WithPrefix())
	reply, err := r.do(ctx, clientv3.OpTxn(
		[]clientv3.Cmp{clientv3.Compare(clientv3.ModRevision(r.key), "=", 0)}, []clientv3.Op{clientv3.OpPut(r.key, "{}"), all}, []clientv3.Op{all}))
	if err != nil {
		return fmt.Errorf("writing to etcd: %w", err)
	}
	responses := reply.Txn().Responses
	for _, kv := range responses[len(responses)-1].GetResponseRange().GetKvs() {
		id := model.CommandID(strings.TrimPrefix(string(kv.Key), progressPrefix))
		switch {
		case id == r.command.ID:
			err = r.adopt(kv.Value, kv.ModRevision)
		case model.Name(id).Validate() == nil:
			var pending bool
			if pending, err = r.Files.Pending(ctx, model.Command{ID: id}); err == nil && !pending {
				_, err = r.do(ctx, clientv3.OpDelete(string(kv.Key)))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) adopt(value []byte, revision int64) error {
	var p Progress
	if err := json.Unmarshal(value, &p); err != nil || p.Next < 0 {
		return backup.Refuse("the key %s, which says how far it had come, was overwritten", r.key)
	}
	r.progress, r.fence = p, revision
	return nil
}

func (r *run) readValues(ctx context.Context) error {
	var writes []Write
	for _, g := range r.script.Groups[min(r.progress.Next, len(r.script.Groups)):] {
		writes = append(writes, g.Writes...)
	}
	timeline, err := history.Open(ctx, r.Repository, history.Options{TempDir: r.TempDir})
	if err != nil {
		return err
	}
	r.values = map[Key]string{}
	return readVersions(ctx, timeline, r.script, writes, func(e history.Entry) { r.values[Key(e.Key)] = string(e.Value) })
}

// conclude stores the progress as the outcome, and returns the first that was stored.
func (r *run) conclude(ctx context.Context) (*Progress, error) {
	data, err := fsutil.EncodeJSON(r.progress)
	if err == nil {
		err = r.Files.SetOutcome(ctx, r.command.ID, data)
	}
	if err != nil {
		return nil, err
	}
	outcome, err := LoadOutcome(ctx, r.Files, r.command.ID)
	if err == nil && outcome == nil {
		err = errors.New("the store has lost the outcome")
	}
	return outcome, err
}

// summarize names no key, since results are never encrypted.
func summarize(s *Script, outcome Progress, id model.CommandID) (summary string, written int) {
	var put, removed int
	var causes []Cause
	missed := map[Cause]int{}
	for i, g := range s.Groups {
		for _, w := range g.Writes {
			switch cause := outcome.Why(i); {
			case cause != "":
				if missed[cause]++; missed[cause] == 1 {
					causes = append(causes, cause)
				}
			case w.Remove:
				removed++
			default:
				put++
			}
		}
	}
	var done []string
	if put > 0 || removed == 0 {
		done = append(done, "put back "+text.Count(put, "object"))
	}
	if removed > 0 {
		done = append(done, "removed "+text.Count(removed, "object"))
	}
	summary = strings.Join(done, " and ")
	for _, cause := range causes {
		summary += fmt.Sprintf("; left out %d (%s)", missed[cause], cause)
	}
	if put+removed > 0 {
		summary += fmt.Sprintf("; `etcd-manager restore-objects --undo %s` undoes it", id)
	}
	return summary, put + removed
}
