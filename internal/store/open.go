package store

import (
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

const (
	maxKeyLength = 1024
	schemeList   = "file (or a bare path), s3, scw, sos, do, hos and linode"
)

var (
	s3Schemes     = []string{"s3", "scw", "sos", "do", "hos", "linode"}
	schemePattern = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]{0,30}):(/*)`)
)

// Open returns the store at a URL or path. It neither writes nor uses the network.
func Open(location string) (Store, error) {
	location = strings.TrimSpace(location)
	switch {
	case location == "":
		return nil, errors.New("no backup store was given: set --backup-store to a directory or a URL such as s3://bucket/path")
	case len(location) > maxKeyLength || strings.ContainsFunc(location, unicode.IsControl):
		return nil, fmt.Errorf("the backup store's URL must be one line of at most %d bytes", maxKeyLength)
	}
	match := schemePattern.FindStringSubmatch(location)
	if match == nil {
		return openDirectory(location)
	}
	// Errors quote only the scheme, since the rest may hold a password.
	scheme, slashes, rest := strings.ToLower(match[1]), len(match[2]), location[len(match[0]):]
	switch {
	case scheme == "file" && slashes >= 3:
		return openDirectory("/" + rest)
	case scheme == "file":
		return nil, errors.New("a file URL takes three slashes and an absolute path: write file:///path/to/backups")
	case !slices.Contains(s3Schemes, scheme):
		return nil, fmt.Errorf("backup store scheme %q is not supported: the schemes are %s", scheme, schemeList)
	case slashes != 2:
		return nil, fmt.Errorf("the backup store's URL is malformed: write %s://bucket/path", scheme)
	}
	return openS3(scheme, rest)
}

func openDirectory(path string) (Store, error) {
	if strings.Contains(path, "://") || strings.HasPrefix(path, "~") {
		return nil, errors.New("the backup store is neither a plain path nor a URL: write /path/to/backups or s3://bucket/path")
	}
	root, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("backup store %q: %w", path, err)
	}
	return &directory{root: root}, nil
}
