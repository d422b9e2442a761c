// Package events keeps a cluster's account of what happened: in the store, which has it all,
// and on each node, which has its own part. docs/reference/formats.md has the formats.
package events

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/wait"
)

const (
	// prefix is outside control/, which the managers list all the time.
	prefix  = "events/"
	keyTime = "20060102T150405.000Z"
	maxFile = 8 << 20

	// Retention is how long events are kept. The newest minFiles files stay whatever the
	// clock says, and no more than maxFiles do.
	Retention = 90 * 24 * time.Hour
	minFiles  = 100
	maxFiles  = 5000

	callLimit     = 10 * time.Second
	parallelCalls = 16
)

// batch is one file of the store.
type batch struct {
	Events []model.Event `json:"events"`
}

// Append stores some events as a new file. Doing it twice stores them once.
func Append(ctx context.Context, s store.Store, events ...model.Event) error {
	data, err := fsutil.EncodeJSON(batch{events})
	if err != nil {
		return err
	}
	newest, sum := slices.MaxFunc(events, compare).Time, sha256.Sum256(data)
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	err = s.Create(ctx, fmt.Sprintf("%s%s-%x.json", prefix, newest.UTC().Format(keyTime), sum[:8]), data)
	if errors.Is(err, store.ErrExists) {
		return nil
	}
	return err
}

// file is a key of ours, with the time of its newest event.
type file struct {
	key    string
	newest time.Time
}

// list returns the files, oldest first.
func list(ctx context.Context, s store.Store) (files []file, err error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	objects, err := s.List(ctx, prefix)
	for _, o := range objects {
		name, isJSON := strings.CutSuffix(strings.TrimPrefix(o.Key, prefix), ".json")
		stamp, digits, _ := strings.Cut(name, "-")
		newest, badTime := time.Parse(keyTime, stamp)
		if sum, badSum := hex.DecodeString(digits); isJSON && badTime == nil && badSum == nil && len(sum) == 8 {
			files = append(files, file{o.Key, newest})
		}
	}
	return files, err
}

// Query chooses the newest Limit events from Since on. Zero is no bound.
type Query struct {
	Since time.Time
	Limit int
}

// Read returns the stored events that a query chooses, and a warning for each file that
// cannot be used. If the store fails half-way, it also returns what it has.
func Read(ctx context.Context, s store.Store, q Query) (events []model.Event, warnings []string, err error) {
	files, err := list(ctx, s)
	files = slices.DeleteFunc(files, func(f file) bool { return f.newest.Before(q.Since.Truncate(time.Millisecond)) })
	slices.Reverse(files)
	type read struct {
		file
		batch
		damage error
	}
	for some := range slices.Chunk(files, 4*parallelCalls) {
		if err != nil || q.Limit > 0 && len(events) == q.Limit && events[0].Time.After(some[0].newest.Add(time.Millisecond)) {
			break
		}
		reads := make([]*read, len(some))
		for i, f := range some {
			reads[i] = &read{file: f}
		}
		err = wait.Each(ctx, parallelCalls, reads, func(ctx context.Context, r *read) error {
			data, err := get(ctx, s, r.key)
			if err == nil {
				r.batch, r.damage = fsutil.DecodeJSON[batch](r.key, data)
			} else if errors.Is(err, fsutil.ErrTooLarge) {
				r.damage = err
			} else if !errors.Is(err, store.ErrNotFound) { // Else it was pruned just now.
				return err
			}
			return nil
		})
		for _, r := range reads {
			if r.damage != nil {
				warnings = append(warnings, r.damage.Error())
			} else {
				events = append(events, r.Events...)
			}
		}
		events = q.Choose(events)
	}
	return events, warnings, err
}

func get(ctx context.Context, s store.Store, key string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	r, err := s.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return fsutil.ReadAll(r, key, maxFile)
}

// Choose returns each event that the query wants once, oldest first. Of two copies it
// takes a command's own, which says more than a manager's.
func (q Query) Choose(events []model.Event) []model.Event {
	events = slices.DeleteFunc(slices.Clone(events), func(e model.Event) bool { return e.Time.Before(q.Since) })
	slices.SortFunc(events, func(a, b model.Event) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Member, b.Member)) })
	events = slices.CompactFunc(events, func(a, b model.Event) bool { return a.ID == b.ID })
	slices.SortFunc(events, compare)
	if q.Limit > 0 {
		events = events[max(0, len(events)-q.Limit):]
	}
	return events
}

func compare(a, b model.Event) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.ID, b.ID)) }

// Prune deletes what is past retention, and stops at the first file that the store keeps.
func Prune(ctx context.Context, s store.Store, now time.Time) error {
	files, err := list(ctx, s)
	for i, f := range files[:max(0, len(files)-minFiles)] {
		if err != nil || len(files)-i <= maxFiles && now.Sub(f.newest) < Retention {
			break
		}
		limited, cancel := context.WithTimeout(ctx, callLimit)
		err = s.Delete(limited, f.key)
		cancel()
	}
	if store.Refused(err) {
		return nil
	}
	return err
}
