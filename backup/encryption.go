package backup

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"golang.org/x/crypto/ssh"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/text"
)

// ErrNoIdentity means that a file is encrypted, and the repository has no private key.
var ErrNoIdentity = errors.New("it is encrypted: give its key with --backup-identity-file")

var errWrongKey = errors.New("it cannot be decrypted: no key in --backup-identity-file is one of its recipients")

// lacksKey reports whether a file stayed closed for want of its key, which says nothing of the file.
func lacksKey(err error) bool { return errors.Is(err, ErrNoIdentity) || errors.Is(err, errWrongKey) }

// publicKeys checks and tidies the keys of --backup-recipient. It never quotes its input,
// which may be a private key given by mistake.
func publicKeys(given []string) (keys []string, err error) {
	for i, key := range given {
		key = strings.TrimSpace(strings.TrimPrefix(key, text.BOM))
		if _, err := agessh.ParseRecipient(key); err == nil {
			public, _, _, _, err := ssh.ParseAuthorizedKey([]byte(key))
			if err != nil {
				return nil, err
			}
			keys = append(keys, sshKey(public))
			continue
		}
		all, err := age.ParseRecipients(strings.NewReader(key))
		if err != nil {
			return nil, fmt.Errorf("--backup-recipient number %d is not a public key: give one that starts with age1, as age-keygen -y prints it, or an SSH public key", i+1)
		}
		for _, recipient := range all {
			keys = append(keys, fmt.Sprint(recipient))
		}
	}
	if _, err := parseRecipients(keys); err != nil {
		return nil, fmt.Errorf("the keys of --backup-recipient cannot be used together: %w", err)
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

func sshKey(public ssh.PublicKey) string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(public)))
}

// parseRecipients fails unless one file can be encrypted to all the keys.
func parseRecipients(keys []string) (all Recipients, err error) {
	for _, key := range keys {
		if recipient, err := agessh.ParseRecipient(key); err == nil {
			all = append(all, recipient)
			continue
		}
		parsed, err := age.ParseRecipients(strings.NewReader(key))
		if err != nil {
			return nil, err
		}
		all = append(all, parsed...)
	}
	_, err = all.encrypt(io.Discard)
	return all, err
}

// readIdentities returns the private keys in a file, and their public keys.
func readIdentities(path string) (identities []age.Identity, keys []string, err error) {
	if strings.Contains(strings.ToUpper(path), "AGE-SECRET-KEY-") {
		return nil, nil, errors.New("--backup-identity-file holds a key, not a path: put the key in a file, and name that")
	}
	data, err := fsutil.ReadFile(path, maxSmallFile)
	if err != nil {
		return nil, nil, fmt.Errorf("reading --backup-identity-file: %w", err)
	}
	clean := text.TrimLines(data)
	if identity, err := agessh.ParseIdentity(clean); err == nil {
		signer, err := ssh.ParsePrivateKey(clean)
		if err != nil {
			return nil, nil, fmt.Errorf("reading --backup-identity-file: %w", err)
		}
		return []age.Identity{identity}, []string{sshKey(signer.PublicKey())}, nil
	}
	if identities, err = age.ParseIdentities(bytes.NewReader(clean)); err != nil {
		return nil, nil, fmt.Errorf("--backup-identity-file %s is not a private key: give a file that age-keygen wrote, or an SSH key without a passphrase", path)
	}
	for _, identity := range identities {
		switch identity := identity.(type) {
		case *age.X25519Identity:
			keys = append(keys, identity.Recipient().String())
		case *age.HybridIdentity:
			keys = append(keys, identity.Recipient().String())
		}
	}
	return identities, keys, nil
}

// CanRead reports whether there is a key to try, if one is needed.
func (r *Repository) CanRead(encrypted bool) bool { return !encrypted || len(r.identities) > 0 }

// Decrypt returns the plain content of a file, which is src itself unless it is encrypted.
func (r *Repository) Decrypt(src io.Reader, encrypted bool) (io.Reader, error) {
	switch {
	case !encrypted:
		return src, nil
	case !r.CanRead(encrypted):
		return nil, ErrNoIdentity
	}
	plain, err := age.Decrypt(src, r.identities...)
	var mismatch *age.NoIdentityMatchError
	if errors.As(err, &mismatch) {
		return nil, errWrongKey
	} else if err != nil {
		return nil, fmt.Errorf("it cannot be decrypted: %w", err)
	}
	return plain, nil
}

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
