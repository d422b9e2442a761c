package ops

import (
	"context"
	"debug/buildinfo"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// devRuns starts an installed binary's dev command in an empty directory.
func devRuns(t *testing.T, binary string) {
	t.Helper()
	dir := t.TempDir()
	p := rig.Start(t, filepath.Join(rig.Logs(t), "dev.log"), rig.Env(), need.Program(t, "env"), "-C", dir, binary, "dev", fmt.Sprint("--base-port=", need.Ports(t, devPorts)))
	need.Eventually(t, rig.Patience, "dev to be ready", func(context.Context) error {
		if !p.Running() {
			t.Fatal("dev ended")
		}
		if !strings.Contains(p.Log(), "\nReady.") {
			return errors.New(p.Log())
		}
		return nil
	})
	p.Stop()
}

func TestThePackagesHoldTheirFilesAndAWorkingBinary(t *testing.T) {
	t.Parallel()
	dpkg, rpm, dist, root := need.Program(t, "dpkg-deb"), need.Program(t, "rpm"), t.TempDir(), t.TempDir()
	need.Program(t, "rpmbuild")
	run(t, []string{"VERSION=v1.2.3-rc1-4-gabc1234", "TARGETS=linux/" + runtime.GOARCH, "BINARY=" + rig.Binary(t), "DIST=" + dist, "COMPRESSION=0"}, checkout("deploy/dist.sh"))
	if sums := run(t, nil, "env", "-C", dist, "sha256sum", "--check", "SHA256SUMS"); strings.Count(sums, "\n") != 4 {
		t.Errorf("want a binary, two packages and the notices:\n%s", sums)
	}
	const version = "1.2.3~rc1+4.gabc1234"
	run(t, nil, dpkg, "--extract", filepath.Join(dist, "etcd-manager_"+version+"_"+runtime.GOARCH+".deb"), root)
	inDeb := strings.Fields(run(t, nil, "find", root, "!", "-type", "d", "!", "-name", "copyright", "-printf", `/%P\n`))
	for _, file := range []string{"/usr/bin/etcd-manager", "/usr/lib/systemd/system/etcd-manager.service", "/usr/share/etcd-manager/examples/plain.yaml",
		"/usr/share/bash-completion/completions/etcd-manager", "/usr/share/zsh/vendor-completions/_etcd-manager", "/usr/share/fish/vendor_completions.d/etcd-manager.fish"} {
		if info, err := os.Stat(root + file); err != nil || info.Size() == 0 {
			t.Errorf("%s is missing or empty: %v", file, err)
		}
	}
	if info, err := os.Stat(root + "/etc/etcd-manager"); err != nil || info.Mode() != os.ModeDir|0o755 {
		t.Errorf("/etc/etcd-manager is %v: %v", info, err)
	}
	checkNotices(t, root, root+"/usr/bin/etcd-manager")
	if page := run(t, nil, "gzip", "-dc", root+"/usr/share/man/man1/etcd-manager.1.gz"); !strings.Contains(page, `.SS etcd\-manager restore\-backup`) {
		t.Errorf("the manual page is:\n%s", page)
	}
	store := "-backup-store=" + t.TempDir()
	run(t, nil, root+"/usr/bin/etcd-manager-ctl", store, "-member-count=3", "-etcd-version=3.6.18", "configure-cluster")
	if out := run(t, nil, root+"/usr/bin/etcd-manager-ctl", store); !strings.Contains(out, "3.6.18") {
		t.Errorf("etcd-manager-ctl printed %s", out)
	}

	var inRPM []string
	cpu := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
	listing := run(t, nil, rpm, "--dbpath", t.TempDir(), "-qp", "--qf", `[%{FILEMODES:perms} %{FILENAMES}\n]`, filepath.Join(dist, "etcd-manager-"+version+"-1."+cpu+".rpm"))
	for line := range strings.Lines(listing) {
		if line[0] != 'd' {
			inRPM = append(inRPM, strings.Replace(strings.Fields(line)[1], "zsh/site-functions", "zsh/vendor-completions", 1))
		}
	}
	if !strings.Contains(listing, "drwxr-xr-x /etc/etcd-manager\n") {
		t.Errorf("the .rpm lacks /etc/etcd-manager:\n%s", listing)
	}
	slices.Sort(inDeb)
	if !slices.Equal(inDeb, slices.Sorted(slices.Values(inRPM))) {
		t.Errorf("the .deb has %v, and the .rpm %v", inDeb, inRPM)
	}
	devRuns(t, root+"/usr/bin/etcd-manager")
}

// checkNotices wants a notice for each module that the binary says it was linked from.
func checkNotices(t *testing.T, root, binary string) {
	t.Helper()
	built, err := buildinfo.ReadFile(binary)
	need.NoError(t, err)
	wanted := []string{"Copyright The Kubernetes Authors", "Apache License", "Mozilla Public License", "Copyright 2009 The Go Authors"}
	for _, module := range built.Deps {
		wanted = append(wanted, fmt.Sprintf("\n%s %s: ", module.Path, module.Version))
	}
	notices := read(t, filepath.Join(root, "usr/share/doc/etcd-manager/NOTICES"))
	for _, want := range wanted {
		if !strings.Contains(notices, want) {
			t.Errorf("the notices lack %q", want)
		}
	}
}

func TestGoInstallFromTheTrackedFiles(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat(checkout(".git")); err != nil {
		need.Missing(t, "a git checkout")
	}
	clone, bin := filepath.Join(t.TempDir(), "clone"), t.TempDir()
	run(t, nil, need.Program(t, "git"), "-C", rig.Root(), "checkout-index", "--all", "--prefix="+clone+"/")
	run(t, []string{"CGO_ENABLED=0", "GOBIN=" + bin}, "go", "install", "-C", clone, "-ldflags=-s -w -X main.version=v1.2.3", "./cmd/etcd-manager")
	need.NoError(t, os.RemoveAll(clone))
	binary := filepath.Join(bin, "etcd-manager")
	if out := run(t, nil, binary, "version"); !strings.HasPrefix(out, "etcd-manager v1.2.3 ") {
		t.Errorf("version printed %s", out)
	}
	devRuns(t, binary)
}

func TestDistRefusesBadSettings(t *testing.T) {
	t.Parallel()
	for setting, want := range map[string]string{"VERSION=1 $(id)": "like v1.2.3", "TARGETS=windows/amd64": "unknown target", "COMPRESSION=x": "0 to 9", "BINARY=/absent": "not a file"} {
		if _, err := rig.Command(t.Context(), rig.Env("TARGETS=darwin/arm64", "DIST="+t.TempDir(), setting), checkout("deploy/dist.sh")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", setting, err)
		}
	}
}

// devPorts is at least as many ports as `etcd-manager dev` uses.
const devPorts = 30
