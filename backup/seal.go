package backup

import (
	"bytes"
	"context"
	"errors"
	"io"
)

// Seal encrypts a small file that tells of etcd's keys, if the backups are encrypted. Those who
// can read the next backup can read it, though they may have another key than this machine.
func (r *Repository) Seal(ctx context.Context, data []byte) ([]byte, error) {
	c, err := r.Catalog(ctx)
	if err != nil || !c.Encrypted() {
		return data, err
	}
	keys, err := r.rememberedKeys(ctx)
	if err == nil && len(keys) == 0 {
		keys, _, err = r.chooseKeys(ctx, c)
	}
	if err != nil {
		return nil, err
	}
	to, err := parseRecipients(keys)
	if err != nil {
		return nil, err
	}
	var sealed bytes.Buffer
	w, err := to.encrypt(&sealed)
	if err != nil {
		return nil, err
	}
	_, err = w.Write(data)
	err = errors.Join(err, w.Close())
	return sealed.Bytes(), err
}

// Unseal reads what Seal made.
func (r *Repository) Unseal(data []byte) ([]byte, error) {
	plain, err := r.Decrypt(bytes.NewReader(data), bytes.HasPrefix(data, []byte("age-encryption.org/")))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(plain)
}
