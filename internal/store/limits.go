package store

import (
	"cmp"
	"fmt"
	"slices"
)

const (
	// MaxListed bounds the objects or versions of one listing. It is 115 days of a segment every 5 s.
	MaxListed = 2_000_000
	// MaxReply bounds a server's reply that is read whole, such as a page of a listing.
	MaxReply = 32 << 20
)

// ErrTooMany is the error of a listing past MaxListed.
var ErrTooMany = fmt.Errorf("it has more than the limit of %d objects or versions: move away what is not this cluster's, "+
	"or delete the oldest files under changelog/ and shorten --change-log-retention", MaxListed)

// Pages collects a listing. It joins them only at the end, so one that is refused is held only once.
type Pages[T any] struct {
	// Max, if set, replaces MaxListed.
	Max int

	pages [][]T
	count int
}

// Add copies a page, or fails with ErrTooMany.
func (p *Pages[T]) Add(page []T) error {
	p.count += len(page)
	if p.count > cmp.Or(p.Max, MaxListed) {
		return ErrTooMany
	}
	if len(page) > 0 {
		p.pages = append(p.pages, slices.Clone(page)) // Without the room of what was left out of it.
	}
	return nil
}

// All returns what was added, in order.
func (p *Pages[T]) All() []T { return slices.Concat(p.pages...) }
