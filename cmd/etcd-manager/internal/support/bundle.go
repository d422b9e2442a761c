// Package support writes the archive of support-bundle. Every part passes a redactor on its way in.
package support

import (
	"archive/tar"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/redact"
	"etcd-manager/internal/text"
)

const missingFile = "MISSING.txt"

type part struct {
	name string
	data []byte
}

// Bundle collects the parts. They are redacted last, when all the secrets are known.
type Bundle struct {
	parts     []part
	missing   []string
	redactors []*redact.Redactor
}

// Hide has every part pass a redactor.
func (b *Bundle) Hide(r *redact.Redactor) { b.redactors = append(b.redactors, r) }

// Text adds a part.
func (b *Bundle) Text(name, content string) { b.parts = append(b.parts, part{name, []byte(content)}) }

// AddJSON adds a part, whose name must end in .json.
func AddJSON[T any](b *Bundle, name string, value T) {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		b.Miss(name, err.Error())
		return
	}
	b.parts = append(b.parts, part{name, append(data, '\n')})
}

// Miss notes why a part, or some of it, cannot be had.
func (b *Bundle) Miss(name, why string) { b.missing = append(b.missing, name+": "+text.Clean(why)) }

// Missing has a line for each Miss.
func (b *Bundle) Missing() []string {
	lines := slices.Clone(b.missing)
	for i := range lines {
		lines[i] = b.redacted(lines[i])
	}
	return lines
}

func (b *Bundle) redacted(s string) string {
	for _, r := range b.redactors {
		s = r.Text(s)
	}
	return s
}

func (b *Bundle) content(p part) []byte {
	if path.Ext(p.name) == ".json" {
		for _, r := range b.redactors {
			p.data = r.JSON(p.data)
		}
		return p.data
	}
	lines := strings.Split(string(p.data), "\n")
	for i := range lines {
		lines[i] = text.Clean(b.redacted(lines[i]))
	}
	return []byte(strings.Join(lines, "\n"))
}

// Write writes a gzipped tar, whose files lie in one folder.
func (b *Bundle) Write(w io.Writer, folder string, now time.Time) error {
	parts := b.parts
	if len(b.missing) > 0 {
		parts = append([]part{{missingFile, []byte(strings.Join(b.missing, "\n") + "\n")}}, parts...)
	}
	zipped := gzip.NewWriter(w)
	archive := tar.NewWriter(zipped)
	for _, p := range parts {
		data := b.content(p)
		if err := archive.WriteHeader(&tar.Header{Name: path.Join(folder, p.name), Mode: 0o600, Size: int64(len(data)), ModTime: now.Truncate(time.Second)}); err != nil {
			return err
		}
		if _, err := archive.Write(data); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}

// Variables lists an environment by name. Only etcd's and Go's tuning keeps its value, and
// only a number, a duration or a switch.
func Variables(env model.Env) string {
	var lines strings.Builder
	for _, entry := range slices.Sorted(slices.Values(env)) {
		name, value, _ := strings.Cut(entry, "=")
		_, notNumber := strconv.ParseFloat(value, 64)
		_, notDuration := time.ParseDuration(value)
		_, notBool := strconv.ParseBool(value)
		tuning := strings.HasPrefix(name, "ETCD_") || name == "GOGC" || name == "GOMAXPROCS"
		if !tuning || redact.SecretName(name) || notNumber != nil && notDuration != nil && notBool != nil {
			value = redact.Mark
		}
		fmt.Fprintf(&lines, "%s=%s\n", name, value)
	}
	return lines.String()
}
