package mirror

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"etcd-manager/backup"
	"etcd-manager/internal/store"
)

const (
	onceParallel = 16
	onceMemory   = 2*streamMemory + 2*wholeLimit
)

// Outcome is what Copy has done so far.
type Outcome struct {
	// Files and Bytes were copied, of FilesToCopy and BytesToCopy. FilesHeld were there already.
	Files       int   `json:"files"`
	Bytes       int64 `json:"bytes"`
	FilesToCopy int   `json:"filesToCopy"`
	BytesToCopy int64 `json:"bytesToCopy"`
	FilesHeld   int   `json:"filesHeld"`
	// Pruned counts the backups and segments that left the source before their turn.
	Pruned int `json:"pruned"`
	// Problems name what the copy does not have as the source has it.
	Problems []string `json:"problems,omitempty"`
}

// Copy copies what a store holds, or held at a time, and the destination lacks. So a second
// call goes on where the first was cut off. Progress is called often, and by one goroutine at a time.
func Copy(ctx context.Context, from store.Store, to Destination, asOf time.Time, progress func(Outcome)) (Outcome, error) {
	if !asOf.IsZero() {
		then, err := newPast(ctx, from, asOf)
		if err == nil {
			err = then.checkApart(ctx, to)
		}
		if err != nil {
			return Outcome{}, err
		}
		from = then
	}
	t := newTransfer(newPair(from, to), onceMemory)
	plan, out, err := t.prepare(ctx)
	if err != nil {
		return out, err
	}
	var mu sync.Mutex
	update := func(change func()) {
		mu.Lock()
		defer mu.Unlock()
		change()
		progress(out)
	}
	t.trustsListing, t.onBytes = true, func(n int) { update(func() { out.Bytes += int64(n) }) }
	always, done := func() bool { return true }, func(it item, err error) {
		update(func() {
			if err == nil {
				out.Files += len(it.files)
			} else if errors.Is(err, errGone) {
				out.Pruned++
			}
		})
	}
	if err = t.copyEach(ctx, 1, plan.sets, always, done); err == nil {
		err = t.copyEach(ctx, onceParallel, slices.Concat(plan.heads, plan.tail, plan.backlog), always, done)
	}
	return out, err
}

// prepare makes every check, copies the records, and returns what else is to be copied.
func (p pair) prepare(ctx context.Context) (todo plan, out Outcome, err error) {
	if err := p.checkPlace(ctx); err != nil {
		return todo, out, err
	}
	records, heldRecords, err := p.checkOwner(ctx)
	if err != nil {
		return todo, out, err
	}
	from, to, err := p.list(ctx)
	if err != nil {
		return todo, out, err
	}
	todo = makePlan(from, to, records.Latest, nil, time.Time{})
	items := slices.Concat(todo.sets, todo.heads, todo.tail, todo.backlog)
	switch {
	case len(items)+todo.held+len(todo.differing)+len(records.Files) == 0:
		return todo, out, backup.Refuse("there is no backup and no spec in %s: check the URL, and the time if you gave one", p.from)
	case len(from.snapshots) > 0 && identical(from.snapshots, to.snapshots) && identical(from.log, to.log):
		return todo, out, backup.Refuse("%s is the source itself, or was made with its very files: give the copy a place of its own", p.to)
	}
	for _, damage := range records.Damaged {
		out.Problems = append(out.Problems, "not copied: "+damage.Error())
	}
	for _, name := range todo.damaged {
		out.Problems = append(out.Problems, "not copied: "+name+" is marked as damaged")
	}
	for _, key := range todo.differing {
		out.Problems = append(out.Problems, key+" has another size in the copy, and was left as it is")
	}
	written, err := p.copyRecords(ctx, records, heldRecords)
	for _, file := range written {
		out.Files, out.Bytes = out.Files+1, out.Bytes+int64(len(file.Data))
	}
	out.FilesToCopy, out.BytesToCopy, out.FilesHeld = out.Files, out.Bytes, todo.held+len(records.Files)-len(written)
	for _, it := range items {
		for _, o := range it.files {
			out.FilesToCopy, out.BytesToCopy = out.FilesToCopy+1, out.BytesToCopy+o.Size
		}
	}
	return todo, out, err
}
