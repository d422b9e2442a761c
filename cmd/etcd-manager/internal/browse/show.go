package browse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"etcd-manager/backup/history"
	"etcd-manager/internal/kube"
	"etcd-manager/internal/text"
)

// Item is one key as it was.
type Item struct {
	Subject
	View  kube.View
	entry history.Entry
}

// Show calls f with each selected key at a point. It fails if an argument matches none.
func (b *Browser) Show(ctx context.Context, selection kube.Selection, at history.Point, f func(Item) error) error {
	_, single := selection.Key()
	search, shown, closed := selection.Search(), 0, 0
	err := b.Timeline.Keys(ctx, at, b.filter(selection, nil), func(e history.Entry) error {
		search.See(e.Key)
		item := Item{Subject: b.subject(e.Key), View: b.Viewer.View(e.Key, e.Value, e.ModRevision), entry: e}
		switch shown++; {
		case item.View.Form == kube.FormSealed && single:
			return fmt.Errorf("%s is %s", item.Object, item.View.Notes[0])
		case item.View.Form == kube.FormSealed:
			closed++
		default:
			for _, note := range item.View.Notes {
				b.Note(fmt.Sprintf("Warning: %s: %s", item.Object, note))
			}
		}
		return f(item)
	})
	if closed > 0 {
		b.Note(fmt.Sprintf("Warning: %s stayed encrypted, so kubectl would apply only the rest. --encryption-config takes the API server's keys.", text.Count(closed, "value")))
	}
	switch {
	case err != nil || search.Err() == nil:
		return err
	case shown > 0:
		return fmt.Errorf("at %s: %w", at, b.unmatched(ctx, selection, search, at))
	}
	return b.absent(ctx, selection, at)
}

// absent explains why nothing was found: it was deleted, or else its name may be mistyped.
func (b *Browser) absent(ctx context.Context, selection kube.Selection, at history.Point) error {
	filter, searched := b.filter(selection, nil), at
	filter.Reduce = func(string, []byte, bool) []byte { return nil }
	for _, span := range b.Timeline.Back(at) {
		var last history.Change
		err := b.Timeline.Changes(ctx, span, filter, func(c history.Change) error {
			if c.Kind == history.Deleted {
				last = c
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("nothing matches %s at %s, and the search for its deletion failed: %w", selection, at, err)
		}
		if searched = span.From; last.Kind == history.Deleted {
			return b.deleted(selection, last)
		}
	}
	err := fmt.Errorf("at %s: %w", at, b.NoMatch(ctx, selection, at))
	if b.Timeline.After(searched, b.Timeline.Oldest()) || b.Timeline.After(b.Timeline.Newest(), at) {
		return errors.Join(err, fmt.Errorf("%s looks through all that is kept", b.command("history", selection.String())))
	}
	return err
}

func (b *Browser) deleted(selection kube.Selection, last history.Change) error {
	when := "at " + last.At.String()
	if last.Across != "" {
		when = fmt.Sprintf("between %s, and %s, where %s", last.Prior, last.At, last.Across.Reason())
	}
	if _, single := selection.Key(); single {
		words := []string{"show", selection.String(), b.Timeline.Flags(last.Prior, "to")}
		if b.Viewer.ShowSecrets {
			words = append(words, "--show-secrets")
		}
		return fmt.Errorf("%s was deleted %s: %s shows its last version", b.Catalog.Describe(last.Key), when, b.command(words...))
	}
	return fmt.Errorf("all of %s was deleted, the last %s: %s lists the deletions", selection, when, b.command("history", selection.String(), "--deleted"))
}

// Value is the JSON of a key whose value is no object, or cannot be shown as one.
type Value struct {
	Subject
	Form           kube.Form `json:"form"`
	CreateRevision int64     `json:"createRevision"`
	ModRevision    int64     `json:"modRevision"`
	Version        int64     `json:"version"`
	Lease          int64     `json:"lease,omitempty"`
	Size           int       `json:"size"`
	// Text has a value that is UTF-8, and Base64 any other.
	Text   *string  `json:"value,omitempty"`
	Base64 []byte   `json:"valueBase64,omitempty"`
	Hidden bool     `json:"hidden,omitempty"`
	Notes  []string `json:"notes,omitempty"`
}

// MarshalJSON gives an object as the API server does, and anything else as a Value.
func (i Item) MarshalJSON() ([]byte, error) {
	if i.View.Form == kube.FormObject {
		return i.View.JSON(), nil
	}
	e := i.entry
	v := Value{
		Subject: i.Subject, Form: i.View.Form, Hidden: i.View.Hidden, Notes: i.View.Notes,
		CreateRevision: e.CreateRevision, ModRevision: e.ModRevision, Version: e.Version, Lease: e.Lease, Size: e.Size,
	}
	switch {
	case v.Hidden || v.Form == kube.FormSealed:
	case utf8.Valid(i.View.Raw):
		v.Text = new(string(i.View.Raw))
	default:
		v.Base64 = i.View.Raw
	}
	return json.Marshal(v)
}

// WriteAlone writes the only item. A plain value is written as it is, if that is safe for a
// terminal or exact is set.
func (b *Browser) WriteAlone(w io.Writer, i Item, exact bool) (err error) {
	safe := i.View.Manifest()
	if safe == nil {
		safe = []byte(i.View.Text())
	}
	switch raw := i.View.Raw; {
	case exact && i.View.Hidden && i.View.Form != kube.FormObject:
		return fmt.Errorf("%s may be a Secret: add --show-secrets to write its value", i.Object)
	case i.View.Form == kube.FormObject || i.View.Hidden:
	case exact, i.View.Form == kube.FormPlain && strings.TrimSuffix(string(raw), "\n")+"\n" == string(safe):
		safe = raw
	default:
		b.Note("Warning: the value is not plain text, so it is shown escaped. --raw writes its exact bytes.")
	}
	_, err = w.Write(safe)
	return err
}

// WriteAmong writes one item of several, as a YAML document. What should be an object but cannot
// be shown as one is a comment.
func WriteAmong(w io.Writer, i Item) error {
	body := string(i.View.Manifest())
	switch i.View.Form {
	case kube.FormObject:
	case kube.FormPlain:
		body = i.View.Text()
	default:
		body = "# " + strings.ReplaceAll(strings.TrimSuffix(i.View.Text(), "\n"), "\n", "\n# ") + "\n"
	}
	_, err := fmt.Fprintf(w, "---\n# %s\n%s", i.Object, body)
	return err
}
