// Package browse answers an operator's questions about the past: it joins the keys and bytes of
// backup/history with the names and objects of internal/kube.
package browse

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"etcd-manager/backup"
	"etcd-manager/backup/history"
	"etcd-manager/internal/kube"
)

// Browser reads one store on behalf of one command.
type Browser struct {
	Repository *backup.Repository
	Timeline   *history.Timeline
	Catalog    *kube.Catalog
	Viewer     kube.Viewer
	Query      kube.Query
	// Heartbeats takes in leases, events and the like, though they were not asked for by name.
	Heartbeats bool
	// Flags are those that a recommended command needs to read the same data.
	Flags []string
	// Note hears what the operator should know beside the answer.
	Note func(string)
}

// command writes advice that works when pasted.
func (b *Browser) command(words ...string) string {
	words = slices.DeleteFunc(slices.Concat(words, b.Flags), func(word string) bool { return word == "" })
	return "`etcd-manager " + strings.Join(words, " ") + "`"
}

// At finds a state, and warns if it is not quite the one asked for.
func (b *Browser) At(ctx context.Context, req backup.Request) (history.Point, error) {
	p, err := b.Timeline.At(ctx, req)
	if err == nil && p.Warning != "" {
		b.Note("Warning: " + p.Warning)
	}
	return p, err
}

// since finds where the changes from a time on start. What is not kept cannot be listed, so a
// time before that only gets a note.
func (b *Browser) since(ctx context.Context, t time.Time) (history.Point, error) {
	oldest := b.Timeline.Oldest()
	if t.Before(oldest.Time) {
		b.Note(fmt.Sprintf("Warning: nothing is kept from before %s.", oldest))
		return oldest, nil
	}
	return b.Timeline.Near(ctx, t)
}

// Select reads the query. For a name that is not built in, it learns the custom resources that
// exist at a point, and then those that were deleted before it.
func (b *Browser) Select(ctx context.Context, until history.Point) (kube.Selection, error) {
	selection, err := b.Catalog.Select(b.Query)
	if !errors.Is(err, kube.ErrUnknownResource) {
		return selection, err
	}
	crdPrefix := b.Catalog.CRDPrefix()
	crds := history.Filter{Match: func(key string) bool {
		b.Catalog.Learn(key, nil)
		return strings.HasPrefix(key, crdPrefix)
	}}
	learn := func(e history.Entry) error {
		b.Catalog.Learn(e.Key, b.plain(&e))
		return nil
	}
	if err := b.Timeline.Keys(ctx, until, crds, learn); err != nil {
		return selection, err
	}
	for _, span := range b.Timeline.Back(until) {
		if selection, err = b.Catalog.Select(b.Query); err == nil {
			return selection, nil
		}
		err := b.Timeline.ChangesByKey(ctx, span, crds, func(c history.Change) error {
			if c.Kind != history.Deleted {
				return nil
			}
			return learn(*c.Before)
		})
		if err != nil {
			return selection, err
		}
	}
	return b.Catalog.Select(b.Query)
}

// plain is an entry's value, decrypted. It is nil if there is none, or if it stays closed.
func (b *Browser) plain(e *history.Entry) []byte {
	if e == nil {
		return nil
	}
	plain, err := b.Viewer.Keyring.Open(e.Key, e.Value)
	if err != nil {
		return nil
	}
	return plain
}

// meta is zero for a value that is closed, damaged or no object. It must not stop a listing.
func (b *Browser) meta(e *history.Entry) kube.Meta {
	plain := b.plain(e)
	if len(plain) == 0 {
		return kube.Meta{}
	}
	m, err := kube.ReadMeta(plain)
	if err != nil {
		return kube.Meta{}
	}
	return m
}

// filter selects keys, and tells the search of each, so that it knows which arguments matched.
func (b *Browser) filter(selection kube.Selection, search *kube.Search) history.Filter {
	return history.Filter{Match: func(key string) bool {
		if !selection.Match(key) {
			return false
		}
		if search != nil {
			search.See(key)
		}
		return b.Heartbeats || !b.Catalog.Heartbeat(key) || selection.Names(key)
	}}
}

// onlyBeats reports whether a change to an object, whose new metadata is m, is just a sign of life.
func (b *Browser) onlyBeats(c history.Change, m kube.Meta) bool {
	const leader = "control-plane.alpha.kubernetes.io/leader"
	// Decoding whole objects is slow, and few kinds have such changes.
	return !b.Heartbeats && c.Kind == history.Changed && (m.Kind == "Node" || m.Annotations[leader] != "") &&
		b.Viewer.Compare(c.Key, c.Before.Value, c.After.Value).Heartbeat
}

// NoMatch is the error for a selection that found nothing. It suggests near names.
func (b *Browser) NoMatch(ctx context.Context, selection kube.Selection, at history.Point) error {
	return b.unmatched(ctx, selection, selection.Search(), at)
}

// unmatched is the error for the arguments of which a search has seen no key, or nil.
func (b *Browser) unmatched(ctx context.Context, selection kube.Selection, search *kube.Search, at history.Point) error {
	if search.Err() == nil {
		return nil
	}
	err := b.Timeline.Keys(ctx, at, history.Filter{Match: func(key string) bool {
		// A stale version must not pass for the object.
		if !selection.Match(key) {
			search.See(key)
		}
		return false
	}}, func(history.Entry) error { return nil })
	if err != nil {
		return err
	}
	return search.Err()
}
