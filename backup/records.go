package backup

import (
	"context"
	"slices"
	"strings"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

// Each drill and each daily check leaves a dated record, which is never rewritten.
const (
	recordsPrefix = "drill/"
	recordTime    = "20060102T150405.000000000Z"
	// releaseDrillKey is the one record of the first release.
	releaseDrillKey = recordsPrefix + "last.json"
	// keptRecords is how many of each kind stay: over a year of days.
	keptRecords = 400
)

// recordKind ends a record's key, so that a listing tells how it came out.
type recordKind string

const (
	passedDrill recordKind = "-passed.json"
	failedDrill recordKind = "-failed.json"
	dailyCheck  recordKind = "-check.json"
)

func (k recordKind) key(t time.Time) string {
	return recordsPrefix + t.UTC().Format(recordTime) + string(k)
}

// among returns the keys of this kind, oldest first, that are not dated after a time.
func (k recordKind) among(objects []store.Object, until time.Time) (keys []string) {
	for _, o := range objects {
		t, err := time.Parse(recordTime, strings.TrimSuffix(strings.TrimPrefix(o.Key, recordsPrefix), string(k)))
		if err == nil && k.key(t) == o.Key && !t.After(until) {
			keys = append(keys, o.Key)
		}
	}
	return keys
}

// Drill is the record of one restore drill.
type Drill struct {
	// Time is when it ended. Passed is the same, or zero if it failed with Error.
	Time   time.Time `json:"time"`
	Passed time.Time `json:"passed,omitzero"`
	Error  string    `json:"error,omitempty"`
	// Backup is what it restored.
	Backup   string         `json:"backup,omitempty"`
	Revision int64          `json:"revision,omitempty"`
	Keys     int64          `json:"keys,omitempty"`
	Seconds  float64        `json:"seconds,omitempty"`
	Objects  model.Decoding `json:"objects,omitzero"`
}

// DailyCheck is the record of the check of one share of the stored files.
type DailyCheck struct {
	Time time.Time `json:"time"`
	// Share runs from 1 to Shares.
	Share   int   `json:"share"`
	Files   int   `json:"files"`
	Bytes   int64 `json:"bytes"`
	Partly  int   `json:"partly"`
	Damaged int   `json:"damaged"`
	Unread  int   `json:"unread"`
}

// Records are those of a store, oldest first.
type Records struct {
	Drills []Drill      `json:"drills"`
	Checks []DailyCheck `json:"checks"`
}

// Records reads the last so many drills that passed, drills that failed, and checks. It passes
// over damaged ones, and those that a wrong clock has dated in the future.
func (r *Repository) Records(ctx context.Context, most int) (all Records, err error) {
	objects, err := r.list(ctx, recordsPrefix)
	if err != nil {
		return all, err
	}
	last := func(kind recordKind) []string {
		keys := kind.among(objects, time.Now().Add(ClockSlack))
		return keys[max(len(keys)-most, 0):]
	}
	keys := slices.Concat(last(passedDrill), last(failedDrill))
	if slices.ContainsFunc(objects, func(o store.Object) bool { return o.Key == releaseDrillKey }) {
		keys = append(keys, releaseDrillKey)
	}
	if all.Drills, err = readRecords[Drill](ctx, r, keys); err != nil {
		return all, err
	}
	for i, d := range all.Drills {
		if d.Time.IsZero() {
			all.Drills[i].Time = d.Passed
		}
	}
	slices.SortStableFunc(all.Drills, func(a, b Drill) int { return a.Time.Compare(b.Time) })
	all.Checks, err = readRecords[DailyCheck](ctx, r, last(dailyCheck))
	return all, err
}

func readRecords[T Drill | DailyCheck](ctx context.Context, r *Repository, keys []string) ([]T, error) {
	read := make([]*T, len(keys))
	err := wait.Each(ctx, parallelCalls, keys, func(ctx context.Context, key string) error {
		record, err := getJSON[T](ctx, r, key)
		if IsRefusal(err) {
			return nil
		}
		read[slices.Index(keys, key)] = &record
		return err
	})
	records := []T{}
	for _, record := range read {
		if record != nil {
			records = append(records, *record)
		}
	}
	return records, err
}

// LastRecords returns the last drill that passed and the last check. Either may be zero.
func (r *Repository) LastRecords(ctx context.Context) (drill Drill, check DailyCheck, err error) {
	all, err := r.Records(ctx, 1)
	for _, d := range all.Drills {
		if !d.Passed.IsZero() && (drill.Passed.IsZero() || time.Until(d.Passed) <= ClockSlack) {
			drill = d
		}
	}
	if len(all.Checks) > 0 {
		check = all.Checks[0]
	}
	return drill, check, err
}

// PutDrill records a drill. The names of objects stay out of the store, which may be encrypted.
func (r *Repository) PutDrill(ctx context.Context, d Drill) error {
	kind := passedDrill
	if d.Passed.IsZero() {
		kind = failedDrill
	}
	d.Objects.Examples = nil
	return putJSON(ctx, r, kind.key(d.Time), d)
}

// PutCheck records a daily check.
func (r *Repository) PutCheck(ctx context.Context, c DailyCheck) error {
	return putJSON(ctx, r, dailyCheck.key(c.Time), c)
}

// RemoveOldRecords leaves the last keptRecords of each kind.
func (r *Repository) RemoveOldRecords(ctx context.Context) error {
	objects, err := r.list(ctx, recordsPrefix)
	if err != nil {
		return err
	}
	var old []string
	for _, kind := range []recordKind{passedDrill, failedDrill, dailyCheck} {
		keys := kind.among(objects, time.Now())
		old = append(old, keys[:max(len(keys)-keptRecords, 0)]...)
	}
	return r.discard(ctx, recordsPrefix, old)
}

// discard frees keys under a prefix. A store that refuses is set up that way, and is not asked for the rest.
func (r *Repository) discard(ctx context.Context, prefix string, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	e := r.newEraser()
	listed, err := e.list(ctx, prefix)
	for _, key := range keys {
		if err == nil {
			err = e.erase(ctx, listed.of(key), key)
		}
	}
	if store.Refused(err) {
		return nil
	}
	return err
}
