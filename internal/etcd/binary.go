// Package etcd finds, runs and calls etcd 3.5 to 3.7, and reads its data
// directory. It holds no policy.
package etcd

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/version"
	"go.etcd.io/etcd/server/v3/etcdmain"
	"k8s.io/klog/v2"

	"etcd-manager/internal/model"
)

// builtInName is the argv[0] under which our own binary acts as etcd.
const builtInName = "etcd-built-in"

// IsBuiltIn reports whether a process with these arguments (os.Args) was
// started to be etcd.
func IsBuiltIn(args []string) bool { return len(args) > 0 && args[0] == builtInName }

// RunBuiltIn runs the etcd that is linked into this binary. It never returns.
func RunBuiltIn() {
	nameProcess("etcd")
	etcdmain.Main(os.Args)
	os.Exit(0)
}

// BuiltIn describes the etcd that is linked into this binary.
func BuiltIn() model.Binary {
	v := looseVersion(version.Version)
	return model.Binary{Nominal: v, Actual: v}
}

// looseVersion reads a version that etcd reports, or gives zero.
func looseVersion(text string) model.Version {
	text, _, _ = strings.Cut(text, "-")
	if strings.Count(text, ".") == 1 {
		text += ".0"
	}
	v, _ := model.ParseVersion(text)
	return v
}

// command names its program by an absolute path, since it may run in another directory.
func command(b model.Binary) (*exec.Cmd, error) {
	if b.BuiltIn() {
		path, err := self()
		return &exec.Cmd{Path: path, Args: []string{builtInName}}, err
	}
	path, err := filepath.Abs(b.Path)
	return &exec.Cmd{Path: path, Args: []string{path}}, err
}

// Finder lists the etcd releases that this node can run.
type Finder struct {
	dir   string
	mu    sync.Mutex
	known map[string]probe
}

// probe is what a program said of its version, for as long as it is the same file.
type probe struct {
	file    os.FileInfo
	version model.Version
	failed  time.Time
}

const (
	probeLimit = 20 * time.Second
	probeRetry = 10 * time.Second
)

// NewFinder looks for folders named etcd-v<version> in dir.
func NewFinder(dir string) *Finder { return &Finder{dir: dir, known: map[string]probe{}} }

// Binaries lists the supported releases that work, the built-in one last. It
// runs a program only when the file is new or has changed.
func (f *Finder) Binaries(ctx context.Context) []model.Binary {
	f.mu.Lock()
	defer f.mu.Unlock()
	var found []model.Binary
	entries, _ := os.ReadDir(f.dir) // Many nodes have no such folder.
	for _, entry := range entries {
		text, ok := strings.CutPrefix(entry.Name(), "etcd-v")
		nominal, err := model.ParseVersion(text)
		if !ok || err != nil || nominal.IsZero() {
			continue
		}
		for _, place := range []string{"etcd", "usr/local/bin/etcd"} {
			path := filepath.Join(f.dir, entry.Name(), place)
			if actual := f.version(ctx, path); actual.Supported() == nil {
				found = append(found, model.Binary{Nominal: nominal, Actual: actual, Path: path})
				break
			}
		}
	}
	return append(found, BuiltIn())
}

func (f *Finder) version(ctx context.Context, path string) model.Version {
	file, err := os.Stat(path)
	if err != nil || !file.Mode().IsRegular() {
		return model.Version{}
	}
	old, seen := f.known[path]
	same := seen && os.SameFile(old.file, file) && old.file.ModTime().Equal(file.ModTime()) &&
		old.file.Size() == file.Size() && old.file.Mode() == file.Mode()
	if same && (old.failed.IsZero() || time.Since(old.failed) < probeRetry) {
		return old.version
	}
	now := probe{file: file}
	if now.version, err = askVersion(ctx, path); err != nil {
		now.failed = time.Now()
		if !same {
			klog.FromContext(ctx).Error(err, "Passing over an etcd that does not run", "path", path)
		}
	}
	f.known[path] = now
	return now.version
}

// askVersion outlasts a caller in a hurry: a release that seemed absent for a
// moment would make another one run in its place.
func askVersion(ctx context.Context, path string) (model.Version, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeLimit)
	defer cancel()
	cmd := exec.CommandContext(ctx, path, "--version")
	cmd.Env, cmd.WaitDelay = []string{}, time.Second
	out, err := cmd.Output()
	if err != nil {
		return model.Version{}, fmt.Errorf("asking for its version: %w", err)
	}
	_, rest, _ := bytes.Cut(out, []byte("etcd Version:"))
	line, _, _ := bytes.Cut(rest, []byte("\n"))
	v := looseVersion(string(line))
	if v.IsZero() {
		return v, fmt.Errorf("it printed no etcd version, but %.60q", out)
	}
	return v, nil
}
