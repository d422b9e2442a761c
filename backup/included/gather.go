// Package included reads, packs and writes out the files that are kept with the backups.
// It knows nothing of stores or encryption.
package included

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// The limits hold for all paths together.
const (
	MaxBytes = 8 << 20
	MaxFiles = 2000
	// maxDepth ends a loop of links.
	maxDepth = 32
)

var errTooMuch = fmt.Errorf("it goes past the limit of %d MiB or %d files for all paths, so it is left out: name only what a rebuild needs", MaxBytes>>20, MaxFiles)

// File is a file or a folder.
type File struct {
	// Path is absolute, as the host has it.
	Path string
	// Mode has the permissions, and fs.ModeDir for a folder.
	Mode fs.FileMode
	Data []byte
}

// Paths are the places to include.
type Paths struct {
	List []string
	// Locate, if set, says where this process sees one of the host's paths.
	Locate func(string) string
}

// Gather reads the paths, and follows links. It returns what it could read, in order, and
// says of everything else why not. A path that would pass the limits is left out whole.
func (p Paths) Gather() (files []File, problems []string) {
	g := gathering{locate: p.Locate, files: map[string]File{}}
	for _, path := range p.List {
		next := g
		next.files = maps.Clone(g.files)
		if err := next.visit(path, 0); err != nil {
			g.problems = append(g.problems, fmt.Sprintf("%s: %v", path, err))
		} else {
			g = next
		}
	}
	for _, path := range slices.Sorted(maps.Keys(g.files)) {
		files = append(files, g.files[path])
	}
	return files, g.problems
}

type gathering struct {
	locate   func(string) string
	files    map[string]File
	bytes    int
	problems []string
}

// visit fails only for the limits.
func (g *gathering) visit(path string, depth int) error {
	if _, seen := g.files[path]; seen {
		return nil
	}
	if depth > maxDepth || len(g.files) >= MaxFiles || len(g.problems) >= MaxFiles {
		return errTooMuch
	}
	names, err := g.read(path, depth == 0)
	if errors.Is(err, errTooMuch) {
		return err
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		g.problems = append(g.problems, fmt.Sprintf("%s: %v", path, err))
		return nil
	}
	slices.Sort(names)
	for _, name := range names {
		if err := g.visit(filepath.Join(path, name), depth+1); err != nil {
			return err
		}
	}
	return nil
}

// read takes a file or a folder, and returns a folder's entries.
func (g *gathering) read(path string, named bool) (names []string, err error) {
	here := path
	if g.locate != nil {
		here = g.locate(path)
	}
	info, err := os.Stat(here)
	switch {
	case err != nil:
		return nil, err
	case info.IsDir() || info.Mode().IsRegular():
	case named:
		return nil, errors.New("it is neither a file nor a folder")
	default:
		return nil, nil // A socket or a device holds nothing to keep.
	}
	f, err := os.OpenFile(here, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	file := File{Path: path, Mode: info.Mode() & (fs.ModePerm | fs.ModeDir)}
	if info.IsDir() {
		if names, err = f.Readdirnames(MaxFiles + 1); errors.Is(err, io.EOF) {
			err = nil
		}
	} else if info.Size() <= int64(MaxBytes-g.bytes) {
		file.Data, err = io.ReadAll(io.LimitReader(f, MaxBytes+1))
	} else {
		return nil, errTooMuch
	}
	if err != nil {
		return nil, err
	}
	if g.bytes += len(file.Data); g.bytes > MaxBytes || len(names) > MaxFiles {
		return nil, errTooMuch
	}
	g.files[path] = file
	return names, nil
}
