package browse

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"etcd-manager/backup/history"
	"etcd-manager/internal/kube"
	"etcd-manager/internal/text"
)

const (
	// usualWindow is how far back writes are counted if no time is given.
	usualWindow = time.Hour
	mostObjects = 10
	mostRows    = 15
)

// Share is a number of keys, or of writes, and the bytes of their keys and values.
type Share struct {
	Name  string `json:"name,omitempty"`
	Count int64  `json:"count"`
	Bytes int64  `json:"bytes"`
}

func (s *Share) add(bytes int) { s.Count, s.Bytes = s.Count+1, s.Bytes+int64(bytes) }

func byBytes(a, b Share) int {
	return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(b.Count, a.Count), cmp.Compare(a.Name, b.Name))
}

func byCount(a, b Share) int { return cmp.Or(cmp.Compare(b.Count, a.Count), byBytes(a, b)) }

// Usage says what fills the database at a point, and what was written up to it.
type Usage struct {
	At history.Point `json:"at"`
	Share
	Resources  []Share `json:"resources"`
	Namespaces []Share `json:"namespaces"`
	Largest    []Share `json:"largest"`
	Writes     Writes  `json:"writes"`
}

// Writes counts puts and deletions.
type Writes struct {
	Since history.Point `json:"since"`
	Share
	Managers  []Share `json:"managers"`
	Resources []Share `json:"resources"`
	Objects   []Share `json:"objects"`
}

type shares map[string]*Share

func (s shares) add(name string, bytes int) { tally(s, name, others).add(bytes) }

func (s shares) sorted(order func(a, b Share) int) []Share {
	all := make([]Share, 0, len(s))
	for name, share := range s {
		all = append(all, Share{name, share.Count, share.Bytes})
	}
	slices.SortFunc(all, order)
	return all
}

// rank keeps the first few in an order.
func rank(top []Share, s Share, order func(a, b Share) int) []Share {
	i, _ := slices.BinarySearchFunc(top, s, order)
	if i == mostObjects || s.Count == 0 {
		return top
	}
	top = slices.Insert(top, i, s)
	return top[:min(len(top), mostObjects)]
}

// meter adds up changes that come key by key.
type meter struct {
	*Browser
	usage                                    Usage
	resources, namespaces, managers, written shares
	// The key whose changes are coming, where it is counted, its last version, and its writes.
	key    string
	group  group
	last   *history.Entry
	writes Share
}

func (m *meter) take(c history.Change) error {
	if c.Key != m.key {
		m.finishKey()
		m.key, m.writes = c.Key, Share{Name: c.Key}
		m.group, _ = m.groupOf(c.Key)
	}
	if m.last = c.After; c.Kind == history.Existing {
		return nil
	}
	size, manager := len(c.Key), "(deletions)"
	if c.After != nil {
		size, manager = size+c.After.Size, cmp.Or(string(c.After.Value), "(unknown)")
	}
	m.usage.Writes.add(size)
	m.writes.add(size)
	m.managers.add(manager, size)
	m.written.add(m.group.resource, size)
	return nil
}

func (m *meter) finishKey() {
	u := &m.usage
	if u.Writes.Objects = rank(u.Writes.Objects, m.writes, byCount); m.last == nil {
		return
	}
	size := len(m.key) + m.last.Size
	u.add(size)
	u.Largest = rank(u.Largest, Share{m.key, 1, int64(size)}, byBytes)
	if m.resources.add(m.group.resource, size); m.group.namespace != "" {
		m.namespaces.add(m.group.namespace, size)
	}
}

// Usage measures a point. With no time given, writes count for as much of the last hour as the log has unbroken.
func (b *Browser) Usage(ctx context.Context, since time.Time, at history.Point) (u Usage, err error) {
	span := history.Span{From: b.Timeline.Unbroken(at), To: at, Existing: true}
	if usual := at.Time.Add(-usualWindow); since.IsZero() && usual.After(span.From.Time) && usual.Before(time.Now()) {
		since = usual
	}
	if !since.IsZero() {
		if span.From, err = b.since(ctx, since); err != nil {
			return u, err
		}
	}
	selection, err := b.Select(ctx, at)
	if err != nil {
		return u, err
	}
	b.noteGrain(span)
	search := selection.Search()
	filter := b.filter(selection, search)
	filter.Reduce = b.managerOf
	m := meter{Browser: b, resources: shares{}, namespaces: shares{}, managers: shares{}, written: shares{}}
	m.usage = Usage{At: at, Largest: []Share{}, Writes: Writes{Since: span.From, Objects: []Share{}}}
	if err := b.Timeline.ChangesByKey(ctx, span, filter, m.take); err != nil {
		return u, err
	}
	m.finishKey()
	u = m.usage
	u.Resources, u.Namespaces = m.resources.sorted(byBytes), m.namespaces.sorted(byBytes)
	u.Writes.Managers, u.Writes.Resources = m.managers.sorted(byCount), m.written.sorted(byCount)
	for _, objects := range [][]Share{u.Largest, u.Writes.Objects} {
		for i := range objects {
			objects[i].Name = b.Catalog.Describe(objects[i].Name)
		}
	}
	if selection.All() {
		return u, nil
	}
	return u, b.unmatched(ctx, selection, search, at)
}

// managerOf reduces a value to all that Usage needs of it.
func (b *Browser) managerOf(key string, value []byte, initial bool) []byte {
	if initial {
		return nil
	}
	e := &history.Entry{Key: key, Value: value}
	if _, sealed := kube.SealOf(value); sealed && b.plain(e) == nil {
		return []byte("(encrypted)")
	}
	return []byte(b.meta(e).Manager)
}

// Write prints the tables, each cut to its first rows.
func (u Usage) Write(w io.Writer) error {
	table := text.Table(w)
	section := func(name, unit string, rows []Share) {
		if len(rows) == 0 {
			return
		}
		fmt.Fprintf(table, "\n%s\t%s\tSIZE\n", name, unit)
		rest := Share{Name: fmt.Sprintf("(%d more)", len(rows)-mostRows)}
		for _, row := range rows[min(len(rows), mostRows):] {
			rest.Count, rest.Bytes = rest.Count+row.Count, rest.Bytes+row.Bytes
		}
		if rest.Count > 0 {
			rows = append(rows[:mostRows:mostRows], rest)
		}
		for _, row := range rows {
			fmt.Fprintf(table, "%s\t%d\t%s\n", cell(row.Name), row.Count, text.Size(row.Bytes))
		}
	}
	fmt.Fprintf(table, "%s with %s at %s.\n", text.Count(int(u.Count), "key"), text.Size(u.Bytes), u.At)
	section("RESOURCE", "KEYS", u.Resources)
	section("NAMESPACE", "KEYS", u.Namespaces)
	section("LARGEST", "KEYS", u.Largest)
	fmt.Fprintf(table, "\n%s with %s since %s.\n", text.Count(int(u.Writes.Count), "write"), text.Size(u.Writes.Bytes), u.Writes.Since)
	section("WRITER", "WRITES", u.Writes.Managers)
	section("RESOURCE", "WRITES", u.Writes.Resources)
	section("OBJECT", "WRITES", u.Writes.Objects)
	return table.Flush()
}
