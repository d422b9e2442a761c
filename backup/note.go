package backup

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"

	"filippo.io/age"
	"github.com/klauspost/compress/gzip"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/backup/internal/segment"
)

// noteStanza is the type of the note in an age header. Readers pass over types that they do not know.
const noteStanza = "etcd-manager-note"

// Note is what a segment tells the next manager. It lies in the header of the gzip or
// age file, so it costs no request of its own and needs no key.
type Note struct {
	Fingerprint *Fingerprint `json:"fingerprint,omitempty"`
	// LacksTTLs asks for a snapshot, since the log lacks the TTL of a lease.
	LacksTTLs bool `json:"lacksTTLs,omitempty"`
}

// PutSegment stores one segment of the change log, with the TTLs of its leases.
func (r *Repository) PutSegment(ctx context.Context, s catalog.Segment, to Recipients, b *segment.Builder, leases map[int64]int64, n Note) error {
	text, err := json.Marshal(n)
	if err != nil {
		return err
	}
	s.Encrypted = len(to) > 0
	if s.Encrypted {
		to = append(Recipients{noted{to[0], text}}, to[1:]...)
	}
	var data bytes.Buffer
	sealed, err := to.encrypt(&data)
	if err != nil {
		return err
	}
	if err := cmp.Or(b.Encode(sealed, s.Token, leases, string(text)), sealed.Close()); err != nil {
		return err
	}
	return r.put(ctx, s.Key(), &data)
}

// readNote reads only the header. It refuses a segment that has no note, as those of the first release.
func (r *Repository) readNote(ctx context.Context, s catalog.Segment) (n Note, err error) {
	err = r.stream(ctx, s.Key(), func(body io.Reader) error {
		header := io.LimitReader(body, maxSmallFile)
		var found noteFinder
		if s.Encrypted {
			_, _ = age.Decrypt(header, &found) // It has no key, so this always fails.
		} else if z, err := gzip.NewReader(header); err == nil {
			found.text = []byte(z.Comment)
		}
		if err := json.Unmarshal(found.text, &n); err != nil {
			return fmt.Errorf("%s has no note: %w", s.Key(), err)
		}
		return nil
	})
	if err != nil {
		return Note{}, err
	}
	return n, nil
}

// noted is a recipient that adds a note to the header.
type noted struct {
	age.Recipient
	text []byte
}

func (n noted) WrapWithLabels(fileKey []byte) (stanzas []*age.Stanza, labels []string, err error) {
	if labelled, ok := n.Recipient.(age.RecipientWithLabels); ok {
		stanzas, labels, err = labelled.WrapWithLabels(fileKey)
	} else {
		stanzas, err = n.Wrap(fileKey)
	}
	return append(stanzas, &age.Stanza{Type: noteStanza, Body: n.text}), labels, err
}

// noteFinder is an identity that only reads the header.
type noteFinder struct{ text []byte }

func (f *noteFinder) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	for _, s := range stanzas {
		if s.Type == noteStanza {
			f.text = s.Body
		}
	}
	return nil, age.ErrIncorrectIdentity
}
