package history

import (
	"bytes"
	"context"
	"math"
)

// follower turns the sorted records into moves, one key at a time. It holds two records,
// however many versions a key has.
type follower struct {
	*reading
	moved func(*move) error
	// nextSnapshot gives, for each step, the next that is a snapshot, or the number of steps.
	nextSnapshot []int64

	key []byte
	// state is the key as far as it is settled. Held is its newest version so far in the step
	// that is open, where only the last one counts: a snapshot, or all that is initial.
	state, held record
	open        bool
	step        int64
}

// follow calls moved for each key in order: with its first state, if it has one, and then
// with each change.
func (r *reading) follow(ctx context.Context, moved func(*move) error) error {
	f := &follower{reading: r, moved: moved, nextSnapshot: make([]int64, len(r.steps))}
	for i, next := len(r.steps)-1, len(r.steps); i >= 0; i-- {
		if f.nextSnapshot[i] = int64(next); !r.steps[i].isLog() {
			next = i
		}
	}
	var v record
	err := r.sorter.Drain(ctx, func(key, encoded []byte) error {
		v.cut(encoded)
		if s := &r.steps[v.step]; !s.isLog() && !s.inUse.Has(uint64(v.page)) {
			return nil
		}
		if !bytes.Equal(key, f.key) {
			if err := f.finishKey(); err != nil {
				return err
			}
			f.key, f.state, f.step = append(f.key[:0], key...), record{deleted: true}, 0
		}
		return f.take(&v)
	})
	if err != nil {
		return err
	}
	return f.finishKey()
}

func (f *follower) finishKey() error {
	if len(f.key) == 0 {
		return nil
	}
	return f.reach(int64(len(f.steps)))
}

func (f *follower) take(v *record) error {
	isLog := f.steps[v.step].isLog()
	if !f.initial(v) && (isLog || v.step != f.step) {
		if err := f.reach(v.step); err != nil {
			return err
		}
		if isLog {
			return f.become(v, false)
		}
	}
	f.held, f.open, f.step = *v, true, v.step
	return nil
}

// reach settles all that comes before a step. A snapshot on the way lacks the key, so it was deleted.
func (f *follower) reach(step int64) error {
	if f.open {
		f.open = false
		if err := f.become(&f.held, f.initial(&f.held)); err != nil {
			return err
		}
	}
	lacking := f.nextSnapshot[f.step]
	if f.step = step; lacking >= step {
		return nil
	}
	return f.become(&record{step: lacking, revision: math.MaxInt64, deleted: true}, false)
}

func (f *follower) become(v *record, existing bool) error {
	m := move{key: f.key, before: f.state, after: *v, existing: existing}
	if f.state = *v; m.before.same(v) && (v.deleted || !f.steps[v.step].isLog()) {
		return nil
	}
	return f.moved(&m)
}
