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

// Encrypts says whether the next backup would be encrypted. It writes nothing.
func (r *Repository) Encrypts(ctx context.Context) (store.Answer, error) {
	c, err := r.Catalog(ctx)
	if err != nil {
		return store.Unknown, err
	}
	switch keys, _, err := r.chooseKeys(ctx, c); {
	case err != nil:
		return store.Unknown, err
	case len(keys) == 0:
		return store.No, nil
	}
	return store.Yes, nil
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
// Whoever can write to the store can change the latter, so they are never added to a setting's
// keys, and never start the encryption of a plain store.
func (r *Repository) chooseKeys(ctx context.Context, c *catalog.Catalog) (keys, remembered []string, err error) {
	remembered, damage := r.rememberedKeys(ctx)
	switch {
	case damage != nil && !IsRefusal(damage):
		return nil, nil, damage
	case r.plain:
		return nil, remembered, nil
	case len(r.keys) > 0:
		return r.keys, remembered, nil
	case len(r.identities) > 0:
		keys, err = r.keysOfIdentities()
		return keys, remembered, err
	case damage != nil:
		return nil, nil, Refuse("%w: %s", damage, plainFix)
	case len(remembered) > 0 && !c.Encrypted(): // The log may be encrypted already, and c may lack it.
		if c, err = r.Catalog(ctx); err != nil {
			return nil, nil, err
		}
	}
	switch {
	case len(c.Snapshots) == 0 && len(remembered) > 0: // Losing every backup must not turn encryption off.
	case !c.Encrypted():
		return nil, remembered, nil
	case len(remembered) == 0:
		return nil, nil, Refuse("the backups in %s are encrypted, and there is no key to encrypt this one to: %s", r.store, plainFix)
	}
	return remembered, remembered, nil
}

func (r *Repository) keysOfIdentities() (keys []string, err error) {
	if len(r.identityKeys) < len(r.identities) {
		return nil, Refuse("a key in --backup-identity-file does not tell its public key: give that with --backup-recipient")
	}
	for _, key := range r.identityKeys {
		// age cannot mix post-quantum keys with others, so the first key's kind wins.
		if _, err := parseRecipients(append(slices.Clip(keys), key)); err == nil {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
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
