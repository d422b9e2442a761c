package backup

import (
	"bytes"
	"errors"

	"filippo.io/age"
)

// CheckKeyPair fails if the identities would not open what is encrypted to the given
// recipients. It passes if either are absent.
func (r *Repository) CheckKeyPair() error {
	to, err := parseRecipients(r.keys)
	if err != nil || len(to) == 0 || len(r.identities) == 0 {
		return err
	}
	var sealed bytes.Buffer
	w, err := age.Encrypt(&sealed, to...)
	if err == nil {
		err = w.Close()
	}
	if err == nil {
		_, err = age.Decrypt(&sealed, r.identities...)
	}
	if _, mismatch := errors.AsType[*age.NoIdentityMatchError](err); mismatch {
		return errors.New("no key in --backup-identity-file belongs to a --backup-recipient, so this node could not restore its own backups")
	}
	return err
}
