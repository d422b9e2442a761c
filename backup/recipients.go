package backup

import (
	"context"
	"errors"
	"io"
	"slices"

	"filippo.io/age"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/store"
)

const recipientsKey = "encryption/recipients.json"

// recipientsRecord is how a store remembers the public keys of its backups.
type recipientsRecord struct {
	Recipients []string `json:"recipients"`
}

// Recipients are those to whom a file is encrypted. With none it is plain.
type Recipients []age.Recipient

type nopCloser struct{ io.Writer }

func (nopCloser) Close() error { return nil }

func (to Recipients) encrypt(w io.Writer) (io.WriteCloser, error) {
	if len(to) == 0 {
		return nopCloser{w}, nil
	}
	return age.Encrypt(w, to...)
}

const plainFix = "give --backup-recipient or --backup-identity-file, or --backup-unencrypted to write plain backups from now on"

// CheckEncryption fails if no backup can be written, for want of a key. It writes nothing.
func (r *Repository) CheckEncryption(ctx context.Context) error {
	c, err := r.Catalog(ctx)
	if err == nil {
		_, _, err = r.chooseKeys(ctx, c)
	}
	return err
}

// RecipientsFor returns those of the next backup, and has the store remember them. Only
// the cluster's own settings replace what it remembers: an import's are for one file.
func (r *Repository) RecipientsFor(ctx context.Context, c *catalog.Catalog, cluster bool) (Recipients, error) {
	keys, remembered, err := r.chooseKeys(ctx, c)
	if err != nil {
		return nil, err
	}
	if cluster && !slices.Equal(keys, remembered) {
		if err := putJSON(ctx, r, recipientsKey, recipientsRecord{keys}); err != nil {
			return nil, err
		}
	}
	return parseRecipients(keys)
}

// chooseKeys returns the public keys for the next backup, and those that the store remembers.
func (r *Repository) chooseKeys(ctx context.Context, c *catalog.Catalog) (keys, remembered []string, err error) {
	remembered, damage := r.rememberedKeys(ctx)
	switch {
	case damage != nil && !IsRefusal(damage):
		return nil, nil, damage
	case r.plain:
		return nil, remembered, nil
	case len(r.keys) > 0:
		return r.keys, remembered, nil
	}
	for _, key := range slices.Concat(r.identityKeys, remembered) {
		// age cannot mix post-quantum keys with others. The first are this node's own.
		if _, err := parseRecipients(append(slices.Clip(keys), key)); err == nil && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	switch {
	case len(keys) > 0:
	case damage != nil:
		err = Refuse("%w: %s", damage, plainFix)
	case c.Encrypted():
		err = Refuse("the backups in %s are encrypted, and there is no key to encrypt this one to: %s", r.store, plainFix)
	}
	return keys, remembered, err
}

func (r *Repository) rememberedKeys(ctx context.Context) ([]string, error) {
	record, err := getJSON[recipientsRecord](ctx, r, recipientsKey)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if _, err := parseRecipients(record.Recipients); err != nil {
		return nil, Refuse("%s is damaged", recipientsKey)
	}
	return record.Recipients, nil
}
