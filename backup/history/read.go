package history

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"reflect"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/dbstream"
	"etcd-manager/backup/internal/segment"
	"etcd-manager/backup/internal/spill"
)

// step is one source of versions: a snapshot, or else the log from it up to a revision.
type step struct {
	snapshot catalog.Snapshot
	segments []catalog.Segment
	upTo     int64
	// inUse are the snapshot's pages that count, once it is read.
	inUse dbstream.Pages
}

func (s *step) isLog() bool { return len(s.segments) > 0 }

// weight is roughly the stored bytes, of which the listing of the log keeps no record.
func (s *step) weight() int64 {
	if s.isLog() {
		return (s.upTo-s.snapshot.Revision)*256 + int64(len(s.segments))*4096
	}
	return s.snapshot.Size + 1
}

// reading gathers the versions of the keys that match, and sorts them by key and then by age.
// A snapshot is ordered by revision and so is the log, so nothing less than a scan finds a key.
type reading struct {
	*Timeline
	filter Filter
	steps  []step
	// from is where the changes start. What leads up to it only sets the first state.
	from   Point
	spool  *spill.Spool
	sorter *spill.Sorter
	seed   maphash.Seed
	// touched, if set, has a bit for each key that the log changes. Other keys are of no interest.
	touched     []byte
	done, total int64
	percent     int
	encoded     []byte
}

const touchedBits = 1 << 23

func (t *Timeline) newReading(from Point, filter Filter) *reading {
	spool := spill.NewSpool(t.options.TempDir, t.memory)
	return &reading{Timeline: t, filter: filter, from: from, spool: spool, sorter: spill.NewSorter(spool, t.memory), seed: maphash.MakeSeed(), percent: -1}
}

// plan adds the steps from a snapshot to a revision.
func (r *reading) plan(name string, revision int64) error {
	s, err := r.repo.Find(r.catalog, name)
	if err != nil {
		return err
	}
	r.steps = append(r.steps, step{snapshot: s})
	if revision == 0 || revision == s.Revision {
		return nil
	}
	segments, err := backup.Cover(r.catalog, s, revision)
	r.steps = append(r.steps, step{snapshot: s, segments: segments, upTo: revision})
	return err
}

// gather reads the steps. With onlyChanged it may leave out keys that no step changes.
func (r *reading) gather(ctx context.Context, onlyChanged bool) error {
	if onlyChanged && (len(r.steps) == 1 || len(r.steps) == 2 && r.steps[1].isLog()) {
		r.touched = make([]byte, touchedBits/8)
	}
	for i := range r.steps {
		r.total += r.steps[i].weight()
	}
	// Backwards, so that the log has marked its keys before the snapshot is read.
	for i := len(r.steps) - 1; i >= 0; i-- {
		read := r.readSnapshot
		if r.steps[i].isLog() {
			read = r.readLog
		}
		if err := read(ctx, int64(i), &r.steps[i]); err != nil {
			return err
		}
		r.report(&r.steps[i], 1, 1)
		r.done += r.steps[i].weight()
	}
	return nil
}

// report says that a step is some parts of a whole along.
func (r *reading) report(s *step, part, whole int64) {
	along := float64(r.done) + float64(s.weight())*float64(part)/float64(max(whole, part, 1))
	if percent := int(100 * along / float64(r.total)); percent != r.percent && r.options.Progress != nil {
		r.percent = percent
		r.options.Progress(percent)
	}
}

// initial reports whether a record leads up to the first state.
func (r *reading) initial(v *record) bool {
	return v.step == 0 || v.step == 1 && r.steps[1].isLog() && v.revision <= r.from.Revision
}

func (r *reading) add(key, value []byte, v *record) error {
	name := string(key)
	if r.filter.Match != nil && !r.filter.Match(name) {
		return nil
	}
	if r.touched != nil {
		n := maphash.Bytes(r.seed, key) % touchedBits
		if !r.initial(v) {
			r.touched[n/8] |= 1 << (n % 8)
		} else if v.step == 0 && r.touched[n/8]&(1<<(n%8)) == 0 {
			return nil
		}
	}
	if !v.deleted {
		v.size, v.sum = int64(len(value)), int64(maphash.Bytes(r.seed, value))
		if r.filter.Reduce != nil {
			value = r.filter.Reduce(name, value, r.initial(v))
		}
		v.offset, v.length = r.spool.Size(), int64(len(value))
		if _, err := r.spool.Write(value); err != nil {
			return err
		}
	}
	r.encoded = v.appendTo(r.encoded[:0])
	return r.sorter.Add(key, r.encoded)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (r *reading) readSnapshot(ctx context.Context, index int64, s *step) error {
	d, err := r.repo.Download(ctx, s.snapshot)
	if err != nil {
		return err
	}
	defer d.Close()
	scanner := dbstream.NewScanner(func(v *dbstream.Version) error {
		return r.add(v.Key, v.Value, &record{
			step: index, revision: v.Revision, sub: v.Sub, deleted: v.Deleted,
			created: v.CreateRevision, version: v.Version, lease: v.Lease, page: int64(v.Page),
		})
	})
	var read int64
	_, err = d.CopyTo(writerFunc(func(p []byte) (int, error) {
		read += int64(len(p))
		r.report(s, read, d.Size)
		n, err := scanner.Write(p)
		return n, cmp.Or(err, ctx.Err())
	}))
	if err == nil {
		err = scanner.Flush()
	}
	if err != nil {
		return err
	}
	if s.inUse, err = scanner.InUse(); err != nil {
		return backup.Refuse("backup %s cannot be used: %w", s.snapshot.Name, err)
	}
	return nil
}

func (r *reading) readLog(ctx context.Context, index int64, s *step) error {
	var earlier []segment.Txn
	reached, priorTime := s.snapshot.Revision, s.snapshot.Time
	err := r.repo.ReadSegments(ctx, s.segments, func(txns []segment.Txn) error {
		for _, txn := range txns {
			switch {
			case txn.Revision > s.upTo:
			case txn.Revision > reached:
				if err := r.addTxn(index, txn, priorTime); err != nil {
					return err
				}
				reached, priorTime = txn.Revision, txn.Time
			case len(earlier) > 0 && txn.Revision > s.snapshot.Revision && txn.Revision >= earlier[0].Revision:
				// Two managers may both have recorded it.
				if !reflect.DeepEqual(txn.Changes, earlier[txn.Revision-earlier[0].Revision].Changes) {
					return backup.Refuse("the change log has two different changes for revision %d", txn.Revision)
				}
			}
		}
		earlier = txns
		r.report(s, reached-s.snapshot.Revision, s.upTo-s.snapshot.Revision)
		return nil
	})
	if backup.IsRefusal(err) {
		return fmt.Errorf("%w; the log after backup %s was read up to revision %d", err, s.snapshot.Name, reached)
	}
	return err
}

func (r *reading) addTxn(index int64, txn segment.Txn, priorTime time.Time) error {
	for sub, c := range txn.Changes {
		err := r.add(c.Key, c.Value, &record{
			step: index, revision: txn.Revision, sub: int64(sub), deleted: c.Delete, late: txn.Late,
			created: c.CreateRevision, version: c.Version, lease: c.Lease,
			time: txn.Time.UnixNano(), sincePrior: int64(txn.Time.Sub(priorTime)),
		})
		if err != nil {
			return err
		}
	}
	return nil
}
