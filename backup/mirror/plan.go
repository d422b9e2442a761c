// Package mirror copies a store into another, which can then serve in its place: once, or for
// as long as a manager takes the backups. It copies stored bytes, and needs no key to decrypt them.
package mirror

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// shortTail is how many segments are copied one by one rather than wait for a newer snapshot.
const shortTail = 64

// listing is the backups in a store, each part in key order.
type listing struct{ snapshots, log, sets []store.Object }

// offered leaves out what is unfinished or marked as damaged, and the marks that speak of this
// store alone: verdicts on its bytes, and releases, which are deletions by another name.
func (l listing) offered() (sound listing, damaged []string) {
	c, keys := catalog.New(l.snapshots, l.log), map[string]bool{}
	for _, s := range c.Snapshots {
		for _, key := range s.Keys() {
			keys[key] = true
		}
	}
	sets := catalog.StoredSets(l.sets)
	for _, s := range sets {
		keys[s.Set.Key()] = !s.Verdict.Damaged
	}
	only := func(objects []store.Object) []store.Object {
		return slices.DeleteFunc(slices.Clone(objects), func(o store.Object) bool {
			_, segment := catalog.ParseSegment(o.Key)
			return !keys[o.Key] && (!segment || c.Verdicts[o.Key].Damaged)
		})
	}
	return listing{only(l.snapshots), only(l.log), only(l.sets)}, c.Losses(sets)
}

// byArrival orders snapshots by when this store got them. Its clock may count whole seconds.
func (l listing) byArrival(snapshots []catalog.Snapshot) []catalog.Snapshot {
	arrived := func(s catalog.Snapshot) time.Time { meta, _ := find(l.snapshots, s.MetaKey()); return meta.Modified }
	return slices.SortedFunc(slices.Values(snapshots), func(a, b catalog.Snapshot) int {
		return cmp.Or(arrived(a).Compare(arrived(b)), a.Time.Compare(b.Time))
	})
}

func find(objects []store.Object, key string) (store.Object, bool) {
	i, found := slices.BinarySearchFunc(objects, key, func(o store.Object, key string) int { return strings.Compare(o.Key, key) })
	if !found {
		return store.Object{}, false
	}
	return objects[i], true
}

func merge(held, more []store.Object) []store.Object {
	all := slices.Clone(held)
	for _, o := range more {
		if _, found := find(held, o.Key); !found {
			all = append(all, o)
		}
	}
	return store.Listing(all)
}

// item is a backup or a segment, which the copy shows whole or not at all.
type item struct {
	// files are those that the copy lacks, in the order in which to write them.
	files []store.Object
	// It takes a history from the revision after to the revision last. A snapshot needs none before it.
	token       model.Token
	after, last int64
	time        time.Time
}

func segmentItem(s catalog.Segment, files ...store.Object) item {
	return item{files: files, token: s.Token, after: s.First - 1, last: s.Last, time: s.FirstTime}
}

// plan is what a copy lacks, the most urgent first.
type plan struct {
	// sets are of included files, oldest first. They come before any snapshot that names them.
	sets []item
	// heads are the newest snapshots, and tail the log that goes on from them, in order. It
	// includes the segments that the copy has.
	heads, tail []item
	// backlog is all that is older, the newest first.
	backlog []item
	// reach is the last revision of each history that the copy can restore as it is.
	reach map[model.Token]int64
	// expired is what the copy's retention gives up once it has everything else.
	expired   catalog.Plan
	leftovers []catalog.Leftover
	// held counts the files that the copy has, and differing names those of them with another size.
	held      int
	differing []string
	// damaged names what the source has marked so or lacks, and freesSets is true if pruning leaves a set unused.
	damaged   []string
	freesSets bool
}

// Retention is how long a copy keeps backups.
type Retention struct{ Hourly, Daily, Log time.Duration }

// makePlan compares two listings. Retention, if there is any, judges both stores' backups
// together, so that nothing is copied only to be pruned.
func makePlan(from, to listing, latest *model.Generation, keep *Retention, now time.Time) plan {
	from, damaged := from.offered()
	held, both := catalog.New(to.snapshots, to.log), catalog.New(merge(to.snapshots, from.snapshots), merge(to.log, from.log))
	both.Arrange(latest)
	p := plan{reach: map[model.Token]int64{}, leftovers: held.Leftovers, damaged: damaged}
	for _, s := range held.Snapshots {
		revision, _ := held.Reach(s)
		p.reach[s.Token] = max(p.reach[s.Token], revision)
	}
	heads := map[string]bool{}
	starts := map[model.Token]int64{}
	note := func(s catalog.Snapshot, found bool) {
		if found {
			heads[s.Name], starts[s.Token] = true, s.Revision
		}
	}
	note(both.Latest())
	if latest != nil {
		live := both.History(latest.Token)
		newest, found := both.NewestOf(live)
		note(newest, found)
		if found && keep != nil { // Until then, older backups may be all there is to go back to.
			policy := catalog.Policy{Hourly: keep.Hourly, Daily: keep.Daily, Log: keep.Log, Current: live, Arrivals: to.byArrival(held.Snapshots)}
			both, p.expired = retain(both, to, policy, now)
		}
	}
	sets := catalog.StoredSets(from.sets)
	if keep != nil {
		unused := both.UnusedSets(sets)
		sets = slices.DeleteFunc(sets, func(s catalog.StoredSet) bool {
			return slices.ContainsFunc(unused, func(u catalog.StoredSet) bool { return u.Set == s.Set })
		})
		p.freesSets = held.FreesFiles(p.expired)
	}
	for _, s := range sets {
		p.sets = append(p.sets, item{files: p.lacking(from.sets, to.sets, s.Set.Key())})
	}
	for _, s := range slices.Backward(both.Snapshots) {
		it := item{files: p.lacking(from.snapshots, to.snapshots, s.Keys()...), token: s.Token, last: s.Revision, time: s.Time}
		switch {
		case len(it.files) == 0:
		case heads[s.Name]:
			p.heads = append(p.heads, it)
		default:
			p.backlog = append(p.backlog, it)
		}
	}
	p.addLog(both, starts, from.log, to.log)
	slices.SortStableFunc(p.backlog, func(a, b item) int { return b.time.Compare(a.time) })
	return p
}

// addLog puts in the tail the segments after each history's start, and the others in the backlog.
func (p *plan) addLog(both *catalog.Catalog, starts map[model.Token]int64, from, to []store.Object) {
	for _, token := range slices.Sorted(maps.Keys(both.Logs)) {
		start, live := starts[token]
		if reach := p.reach[token]; live && reach > 0 && reach < start {
			if between, whole := both.Cover(token, reach, start); whole && len(between) <= shortTail {
				start = reach
			}
		}
		for _, run := range both.Logs[token] {
			for _, s := range run.Segments {
				it := segmentItem(s, p.lacking(from, to, s.Key())...)
				if live && run.First <= start+1 && s.Last > start {
					p.tail = append(p.tail, it)
				} else if len(it.files) > 0 {
					p.backlog = append(p.backlog, it)
				}
			}
		}
	}
}

// lacking returns the files that only the source has.
func (p *plan) lacking(from, to []store.Object, keys ...string) (files []store.Object) {
	for _, key := range keys {
		original, inSource := find(from, key)
		copied, inCopy := find(to, key)
		switch {
		case !inSource:
		case !inCopy:
			files = append(files, original)
		case copied.Size != original.Size:
			p.differing = append(p.differing, key)
		default:
			p.held++
		}
	}
	return files
}

// retain returns what the copy should have of both stores' backups, and what it has beyond that.
func retain(both *catalog.Catalog, to listing, policy catalog.Policy, now time.Time) (wanted *catalog.Catalog, expired catalog.Plan) {
	if both.Touched.Before(now) { // The store's clock is a second opinion.
		now = both.Touched
	}
	has := func(objects []store.Object, key string) bool { _, found := find(objects, key); return found }
	held := func(s catalog.Snapshot) bool { return has(to.snapshots, s.MetaKey()) }
	// As the first of an hour or a day expires, the next takes its place, and must not be fetched again for that.
	longer := policy
	longer.Hourly, longer.Daily = policy.Hourly+time.Hour, policy.Daily+24*time.Hour
	both = both.Without(catalog.Plan{Snapshots: slices.DeleteFunc(both.Retain(longer, now).Snapshots, held)})

	expired = both.Retain(policy, now)
	wanted = both.Without(expired)
	expired.Snapshots = slices.DeleteFunc(expired.Snapshots, func(s catalog.Snapshot) bool { return !held(s) })
	expired.Segments = slices.DeleteFunc(expired.Segments, func(s catalog.Segment) bool { return !has(to.log, s.Key()) })
	return wanted, expired
}
