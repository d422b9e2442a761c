package kube

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// mostShares bounds a tally, since keys may be of any shape.
const mostShares = 20000

// Tally adds up the sizes of keys, by resource or else by the first part of their path.
type Tally struct {
	catalog *Catalog
	shares  map[string]model.Share
	// namespaces has the bytes of each resource in each namespace.
	namespaces map[[2]string]int64
	bytes      int64
}

// NewTally knows Kubernetes' keys under the default prefix.
func NewTally() *Tally {
	return &Tally{catalog: NewCatalog(""), shares: map[string]model.Share{}, namespaces: map[[2]string]int64{}}
}

// Add counts one key.
func (t *Tally) Add(key string, bytes int64) {
	group := "other keys"
	name, isObject := t.catalog.Parse(key)
	if isObject {
		group = name.Resource.String()
	} else if i := strings.IndexByte(key[min(1, len(key)):], '/'); i >= 0 {
		group = "keys under " + key[:i+2]
	}
	if _, known := t.shares[group]; !known && len(t.shares) >= mostShares {
		group, isObject = "other keys", false
	}
	share := t.shares[group]
	t.shares[group] = model.Share{Name: group, Keys: share.Keys + 1, Bytes: share.Bytes + bytes}
	t.bytes += bytes
	if place := [2]string{group, name.Namespace}; isObject && (t.namespaces[place] > 0 || len(t.namespaces) < mostShares) {
		t.namespaces[place] += bytes
	}
}

// Bytes is the sum over all keys.
func (t *Tally) Bytes() int64 { return t.bytes }

// Largest returns up to n shares, the largest first, with names that are safe to print.
func (t *Tally) Largest(n int) []model.Share {
	all := slices.SortedFunc(maps.Values(t.shares), func(a, b model.Share) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name))
	})
	// A backtick would make a key read as advice.
	plain := func(s string) string { return fmt.Sprintf("%.100s", strings.ReplaceAll(text.Clean(s), "`", "'")) }
	largest := slices.Clone(all[:min(n, len(all))])
	for i, share := range largest {
		for place, bytes := range t.namespaces {
			if place[0] == share.Name && bytes > share.Bytes/2 {
				largest[i].Namespace = plain(place[1])
			}
		}
		largest[i].Name = plain(share.Name)
	}
	return largest
}
