package backup

import (
	"context"
	"errors"

	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/store"
)

// OnStored has a function told of each segment, metadata and other small file that this
// Repository has stored. It is called before any use, and the function must not block.
func (r *Repository) OnStored(tell func(key string)) { r.onStored = tell }

// RecipientsFile is the record of the store's public keys, as stored. It is nil if there is none,
// and a refusal if it is damaged.
func (r *Repository) RecipientsFile(ctx context.Context) (*controlfile.File, error) {
	data, err := r.get(ctx, recipientsKey, maxSmallFile)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	record, err := fsutil.DecodeJSON[recipientsRecord](recipientsKey, data)
	if err == nil {
		_, err = parseRecipients(record.Recipients)
	}
	if err != nil {
		return nil, Refuse("%s is damaged", recipientsKey)
	}
	return &controlfile.File{Key: recipientsKey, Data: data, Replaced: true}, nil
}

// IsRecipientsKey reports whether a key is that of RecipientsFile.
func IsRecipientsKey(key string) bool { return key == recipientsKey }
