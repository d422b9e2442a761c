package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/text"
)

var errNoIdentity = errors.New("it is encrypted: give its key with --backup-identity-file")

// parseRecipients never quotes its input, which may be a private key given by mistake.
func parseRecipients(keys []string) (all []age.Recipient, err error) {
	for i, key := range keys {
		key = strings.TrimSpace(strings.TrimPrefix(key, text.BOM))
		if recipient, err := agessh.ParseRecipient(key); err == nil {
			all = append(all, recipient)
			continue
		}
		recipients, err := age.ParseRecipients(strings.NewReader(key))
		if err != nil {
			return nil, fmt.Errorf("--backup-recipient number %d is not a public key: give one that starts with age1, as age-keygen -y prints it, or an SSH public key", i+1)
		}
		all = append(all, recipients...)
	}
	if len(all) > 0 {
		if _, err := age.Encrypt(io.Discard, all...); err != nil {
			return nil, fmt.Errorf("the keys of --backup-recipient cannot be used together: %w", err)
		}
	}
	return all, nil
}

func readIdentities(path string) ([]age.Identity, error) {
	if strings.Contains(strings.ToUpper(path), "AGE-SECRET-KEY-") {
		return nil, errors.New("--backup-identity-file holds a key, not a path: put the key in a file, and name that")
	}
	data, err := fsutil.ReadFile(path, maxSmallFile)
	if err != nil {
		return nil, fmt.Errorf("reading --backup-identity-file: %w", err)
	}
	clean := text.TrimLines(data)
	if identity, err := agessh.ParseIdentity(clean); err == nil {
		return []age.Identity{identity}, nil
	}
	identities, err := age.ParseIdentities(bytes.NewReader(clean))
	if err != nil {
		return nil, fmt.Errorf("--backup-identity-file %s is not a private key: give a file that age-keygen wrote, or an SSH key without a passphrase", path)
	}
	return identities, nil
}

func (r *Repository) encrypts() bool { return len(r.recipients) > 0 }

// canRead reports whether there is a key to try, if one is needed.
func (r *Repository) canRead(encrypted bool) bool { return !encrypted || len(r.identities) > 0 }

type nopCloser struct{ io.Writer }

func (nopCloser) Close() error { return nil }

func (r *Repository) encrypt(w io.Writer) (io.WriteCloser, error) {
	if !r.encrypts() {
		return nopCloser{w}, nil
	}
	return age.Encrypt(w, r.recipients...)
}

func (r *Repository) decrypt(src io.Reader, encrypted bool) (io.Reader, error) {
	switch {
	case !encrypted:
		return src, nil
	case !r.canRead(encrypted):
		return nil, errNoIdentity
	}
	plain, err := age.Decrypt(src, r.identities...)
	var mismatch *age.NoIdentityMatchError
	if errors.As(err, &mismatch) {
		return nil, errors.New("it cannot be decrypted: no key in --backup-identity-file is one of its recipients")
	} else if err != nil {
		return nil, fmt.Errorf("it cannot be decrypted: %w", err)
	}
	return plain, nil
}
