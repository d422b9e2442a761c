package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"etcd-manager/test/need"
)

// ReleaseCommit is the release from which users upgrade.
const ReleaseCommit = "e09e107"

// Release is the released etcd-manager, built once from the repository's history.
func Release(t testing.TB) string {
	t.Helper()
	need.Time(t)
	if exec.Command("git", "-C", Root(), "cat-file", "-e", ReleaseCommit).Run() != nil {
		need.Missing(t, "git, and the commit "+ReleaseCommit)
	}
	path, err := cached("release-"+ReleaseCommit, buildRelease)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func buildRelease(path string) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	source := filepath.Join(filepath.Dir(path), "source")
	unpack := exec.Command("sh", "-c", `mkdir -p "$1" && git archive "$2" | tar -x -C "$1"`, "sh", source, ReleaseCommit)
	unpack.Dir = Root()
	if out, err := unpack.CombinedOutput(); err != nil {
		return fmt.Errorf("unpacking the release: %w\n%s", err, out)
	}
	return errors.Join(compile(source, "", path), os.RemoveAll(source))
}
