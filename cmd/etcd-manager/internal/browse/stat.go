package browse

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"etcd-manager/backup/history"
	"etcd-manager/internal/text"
)

const (
	// mostGroups bounds a tally, since keys that are not Kubernetes' may each be a group.
	mostGroups = 20000
	others     = "(others)"
	mostNames  = 3
)

// group is where a key is counted.
type group struct{ resource, namespace string }

// groupOf also returns the key's name in its group. Other data than objects goes by the first
// two folders of its key.
func (b *Browser) groupOf(key string) (g group, name string) {
	if n, ok := b.Catalog.Parse(key); ok {
		return group{n.Resource.String(), n.Namespace}, n.Name
	}
	end := 0
	for range 2 {
		if i := strings.IndexByte(key[min(end+1, len(key)):], '/'); i >= 0 {
			end += i + 1
		}
	}
	if end == 0 {
		return group{resource: "(top level)"}, key
	}
	return group{resource: key[:end+1]}, key[end+1:]
}

// tally returns the counter of a key. Past mostGroups, new keys share that of rest.
func tally[K comparable, V any](counters map[K]*V, key, rest K) *V {
	if counters[key] == nil && len(counters) >= mostGroups {
		key = rest
	}
	if counters[key] == nil {
		counters[key] = new(V)
	}
	return counters[key]
}

// Counts are numbers of keys.
type Counts struct {
	Created int `json:"created"`
	Changed int `json:"changed"`
	Deleted int `json:"deleted"`
}

func (c *Counts) add(kind history.Kind) {
	switch kind {
	case history.Created:
		c.Created++
	case history.Deleted:
		c.Deleted++
	default:
		c.Changed++
	}
}

func (c Counts) sum() int { return c.Created + c.Changed + c.Deleted }

// Stat sums a diff up.
type Stat struct {
	From history.Point `json:"from"`
	To   history.Point `json:"to"`
	Counts
	Groups []StatGroup `json:"groups"`
}

// StatGroup is the part of a Stat that is of one resource in one namespace.
type StatGroup struct {
	Resource  string `json:"resource"`
	Namespace string `json:"namespace,omitempty"`
	Counts
	// Names are the first few.
	Names []string `json:"names"`
}

// Stat counts the keys that Diff would list.
func (b *Browser) Stat(ctx context.Context, from, to history.Point) (Stat, error) {
	s, groups := Stat{From: from, To: to, Groups: []StatGroup{}}, map[group]*StatGroup{}
	err := b.differing(ctx, from, to, func(c history.Change) error {
		in, name := b.groupOf(c.Key)
		g := tally(groups, in, group{resource: others})
		s.add(c.Kind)
		if g.add(c.Kind); len(g.Names) < mostNames {
			g.Names = append(g.Names, name)
		}
		return nil
	})
	for in, g := range groups {
		g.Resource, g.Namespace = in.resource, in.namespace
		s.Groups = append(s.Groups, *g)
	}
	slices.SortFunc(s.Groups, func(a, b StatGroup) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Resource, b.Resource))
	})
	return s, err
}

// cell makes outside text fit for a table, whose writer gives a meaning to bytes that are not UTF-8.
func cell(s string) string { return cmp.Or(text.Clean(s), "-") }

// Write prints a table and its sums.
func (s Stat) Write(w io.Writer) error {
	table := text.Table(w)
	if len(s.Groups) > 0 {
		fmt.Fprintln(table, "NAMESPACE\tRESOURCE\tCREATED\tCHANGED\tDELETED\tNAMES")
	}
	for _, g := range s.Groups {
		names := strings.Join(g.Names, ", ")
		if more := g.sum() - len(g.Names); more > 0 {
			names += fmt.Sprintf(" and %d more", more)
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%s\n", cell(g.Namespace), cell(g.Resource), g.Created, g.Changed, g.Deleted, cell(names))
	}
	fmt.Fprintf(table, "%d created, %d changed and %d deleted between %s, and %s.\n", s.Created, s.Changed, s.Deleted, s.From, s.To)
	return table.Flush()
}
