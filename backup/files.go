package backup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"

	"etcd-manager/backup/included"
	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
)

// FilesSecret is the purpose for which the key that names sets of files is derived from the cluster's CA.
const FilesSecret = "included files"

const (
	// maxStoredSet leaves room for the names and headers of the most files.
	maxStoredSet = 3 * included.MaxBytes
	// setGrace is how long a new set may wait for the snapshot that names it.
	setGrace = time.Hour
)

// NameFiles gives the same files the same name, for the same recipients and on the same day: a
// bucket's lock runs from the write, and must not end while new backups need them. The name
// is keyed, or a reader of the store could test guesses at a file.
func (r *Repository) NameFiles(files []included.File, partial bool, secret []byte, now time.Time) (catalog.FileSet, error) {
	if len(secret) == 0 {
		return "", errors.New("there is no key with which to name the files")
	}
	keys := r.keys
	if len(keys) == 0 {
		keys = r.identityKeys
	}
	mac := hmac.New(sha256.New, secret)
	fmt.Fprintf(mac, "%q %s\n", keys, now.UTC().Format(time.DateOnly))
	if err := included.Pack(mac, files); err != nil {
		return "", err
	}
	return catalog.NewFileSet(hex.EncodeToString(mac.Sum(nil))[:catalog.FileSetDigits], partial), nil
}

func (r *Repository) storedSets(ctx context.Context) ([]catalog.StoredSet, error) {
	objects, err := r.list(ctx, catalog.FilesPrefix)
	return catalog.StoredSets(objects), err
}

// Losses names all that a catalog shows to be damaged or missing, the files of its backups too.
func (r *Repository) Losses(ctx context.Context, c *catalog.Catalog) (names []string, err error) {
	var sets []catalog.StoredSet
	if slices.ContainsFunc(slices.Concat(c.Snapshots, c.Damaged), func(s catalog.Snapshot) bool { return len(s.FileSets()) > 0 }) {
		sets, err = r.storedSets(ctx)
	}
	return c.Losses(sets), err
}

// PutFiles stores a set, unless the store has it undamaged. It goes only to keys that the settings
// give: whoever can write to the store can change those that it remembers.
func (r *Repository) PutFiles(ctx context.Context, set catalog.FileSet, files []included.File) (err error) {
	keys := r.keys
	if len(keys) == 0 {
		if keys, err = r.keysOfIdentities(); err != nil {
			return err
		}
	}
	to, err := parseRecipients(keys)
	if err != nil || len(to) == 0 || r.plain {
		return cmp.Or(err, Refuse("files are only ever stored encrypted: give --backup-recipient"))
	}
	stored, err := r.storedSets(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(stored, func(s catalog.StoredSet) bool { return s.Set == set })
	if i >= 0 && !stored[i].Verdict.Damaged {
		return nil
	}
	var sealed bytes.Buffer
	if err := pack(&sealed, to, func(w io.Writer) error { return included.Pack(w, files) }); err != nil {
		return err
	}
	if err := r.put(ctx, set.Key(), &sealed); err != nil || i < 0 {
		return err
	}
	return r.overturn(ctx, set.Key(), stored[i].Verdict, "")
}

// inheritFiles gives a snapshot whose files are not whole those of the one before, so that a
// path or a setting that is missing never lets the last good files expire.
func inheritFiles(c *catalog.Catalog, s catalog.Snapshot, own catalog.FileSet) catalog.Snapshot {
	if s.Token != "" && (own == "" || own.Partial()) {
		before, _ := c.NewestWhere(func(s catalog.Snapshot) bool { return len(s.FileSets()) > 0 })
		s.Files, s.PartialFiles = before.Files, before.PartialFiles
	}
	if own == "" {
		return s
	}
	return s.With(own)
}

// Files is what was included with one backup.
type Files struct {
	Backup   string
	List     []included.File
	Warnings []string
}

// FilesOf reads the files of a backup, which is named as for a restore. Its snapshot need not be readable.
func (r *Repository) FilesOf(ctx context.Context, name string) (found Files, err error) {
	req := Request{Name: name}
	if err := req.tidy(); err != nil {
		return found, err
	}
	c, err := r.Catalog(ctx)
	if err != nil {
		return found, err
	}
	s, err := r.base(c, req)
	if i := slices.IndexFunc(c.Damaged, func(s catalog.Snapshot) bool { return s.Name == req.Name || s.Kept == req.Name }); err != nil && i >= 0 {
		s = c.Damaged[i]
	} else if err != nil {
		return found, err
	}
	stored, err := r.storedSets(ctx)
	if err != nil {
		return found, err
	}
	found.Backup = s.Name
	sets := catalog.SetsFor(s, stored)
	switch {
	case len(sets) == 0:
		return found, Refuse("%s holds no files: the daemons store them once they have --backup-include", r.store)
	case len(s.FileSets()) == 0:
		found.Warnings = append(found.Warnings, fmt.Sprintf("backup %s was taken without files, so these are the ones that were stored nearest to it", s.Name))
	case s.PartialFiles != "":
		found.Warnings = append(found.Warnings, fmt.Sprintf("a path could not be read when backup %s was taken, so some files are older than it, or are missing", s.Name))
	}
	byPath := map[string]included.File{}
	for _, set := range sets {
		files, err := r.readSet(ctx, set)
		if err != nil {
			return found, err
		}
		for _, f := range files {
			byPath[f.Path] = f
		}
	}
	for _, path := range slices.Sorted(maps.Keys(byPath)) {
		found.List = append(found.List, byPath[path])
	}
	return found, nil
}

func (r *Repository) readSet(ctx context.Context, set catalog.FileSet) (files []included.File, err error) {
	data, err := r.get(ctx, set.Key(), maxStoredSet)
	if err != nil {
		return nil, err
	}
	plain, err := r.Decrypt(bytes.NewReader(data), true)
	if lacksKey(err) {
		return nil, Refuse("%s cannot be used: %w", set.Key(), err)
	} else if err == nil {
		files, err = unpackSet(plain)
	}
	if err != nil {
		return nil, Refuse("%s cannot be used: %w; name another backup than %s, from list-backups", set.Key(), err, model.LatestBackup)
	}
	return files, nil
}

func unpackSet(compressed io.Reader) ([]included.File, error) {
	z, err := gzip.NewReader(compressed)
	if err != nil {
		return nil, err
	}
	limited := io.LimitReader(z, maxStoredSet)
	files, err := included.Unpack(limited)
	if err == nil {
		_, err = io.Copy(io.Discard, limited) // The checksums are at the end.
	}
	return files, err
}

// RemoveUnusedFiles deletes the sets of files that no backup needs.
func (r *Repository) RemoveUnusedFiles(ctx context.Context) error {
	stored, err := r.storedSets(ctx)
	if err != nil || len(stored) < 2 {
		return err
	}
	c, err := r.Snapshots(ctx, catalog.SnapshotPrefix)
	if err != nil {
		return err
	}
	var keys []string
	for _, set := range c.UnusedSets(stored) {
		if time.Since(set.Stored) > setGrace {
			keys = append(keys, set.Keys...)
		}
	}
	return r.discard(ctx, catalog.FilesPrefix, keys)
}
