package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/pki"
	"etcd-manager/internal/text"
	"etcd-manager/volumes/providers"
)

// usableDir says whether this user could make and fill the directory.
func usableDir(dir string) error {
	dir = fsutil.Nearest(dir)
	if info, err := os.Stat(dir); err != nil {
		return err
	} else if !info.IsDir() {
		return fmt.Errorf("%s is not a directory", dir)
	}
	return writable(dir)
}

func writable(path string) error {
	if err := unix.Access(path, unix.W_OK); err != nil {
		return &fs.PathError{Op: "cannot write to", Path: path, Err: err}
	}
	return nil
}

func (e *exam) checkPermissions() {
	const check = "permissions"
	c, before := e.cluster, len(e.findings)
	must := func(flag string, err error) {
		if err != nil {
			e.add(Fail, check, flag+": "+err.Error(), "run as the daemon's user, let that user write there, or change "+flag)
		}
	}
	must("--state-dir", usableDir(e.daemon.StateDir))
	if c.DataDir != "" {
		must("--data-dir", usableDir(c.DataDir))
	}
	if c.HostsFile != "" {
		must("--hosts-file", writable(fsutil.Nearest(c.HostsFile)))
	}
	if c.Provider.Has(providers.CloudDisks) && os.Geteuid() != 0 {
		e.add(Fail, check, "only root can format and mount volumes", "run the daemon, and doctor, as root")
	}
	if _, err := os.Stat(config.HostRoot + "/proc/1/ns/mnt"); err != nil && e.daemon.Containerized && c.Provider.Has(providers.CloudDisks) {
		e.add(Fail, check, "--containerized: "+err.Error(), "run a privileged container with the host's / at "+config.HostRoot+", or remove --containerized")
	}
	if missing := e.missingTools(); len(missing) > 0 {
		e.add(Fail, check, "the host lacks "+strings.Join(missing, ", "), "install e2fsprogs and util-linux")
	}
	if len(e.findings) == before {
		e.ok(check, "user %d can write where the daemon must", os.Geteuid())
	}
}

func (e *exam) missingTools() []string {
	if !e.cluster.Provider.Has(providers.CloudDisks) {
		return nil
	}
	return slices.DeleteFunc([]string{"blkid", "mkfs.ext4", "e2fsck", "resize2fs"}, func(tool string) bool {
		if _, err := exec.LookPath(tool); err == nil && !e.daemon.Containerized {
			return true
		}
		return slices.ContainsFunc([]string{"/usr/sbin", "/sbin", "/usr/bin", "/bin"}, func(dir string) bool {
			_, err := os.Lstat(e.daemon.OnHost(filepath.Join(dir, tool)))
			return err == nil
		})
	})
}

func (e *exam) checkCAs() {
	const check = "certificates"
	c := e.cluster
	if c.Insecure {
		e.add(Warn, check, "anyone who reaches the managers' port can command them", fmt.Sprintf("run `etcd-manager init-pki %s`, copy that to every node, and remove --insecure", text.ShellQuote(c.PKIDir)))
	}
	if c.EtcdInsecure {
		e.add(Warn, check, "anyone who reaches etcd's ports can read and write it", "use https URLs, without --etcd-insecure")
	}
	authority, err := pki.Load(c.PKI())
	if expired, ok := errors.AsType[pki.Concern](err); ok {
		e.add(Fail, check, expired.Detail, expired.Fix)
		return
	} else if err != nil {
		e.add(Fail, check, err.Error(), "give every node the same CAs in --pki-dir")
		return
	}
	e.authority = authority
	if c.Insecure && c.EtcdInsecure {
		return
	}
	concerns := authority.Concerns(time.Now())
	for _, concern := range concerns {
		result := Warn
		if concern.Lapsed {
			result = Fail
		}
		e.add(result, check, concern.Detail, concern.Fix)
	}
	if len(concerns) == 0 {
		e.ok(check, "the CAs in %s match their keys; the first certificate there expires in %s", c.PKIDir, text.Age(time.Until(authority.Expiry())))
	}
}

func (e *exam) checkEtcd(ctx context.Context) {
	const check = "etcd"
	binaries := etcd.NewFinder(e.cluster.EtcdDir).Binaries(ctx)
	want := e.spec.EtcdVersion
	binary, found := model.Resolve(binaries, want)
	switch {
	case !found:
		var have []string
		for _, b := range binaries {
			have = append(have, b.Actual.String())
		}
		e.add(Fail, check, fmt.Sprintf("the spec asks for %s, and this node has %s", want, strings.Join(have, ", ")),
			fmt.Sprintf("install it as %s, or choose another as `etcd-manager help configure-cluster` shows", filepath.Join(e.cluster.EtcdDir, "etcd-v"+want.String(), "etcd")))
	case binary.BuiltIn():
		e.ok(check, "the built-in etcd %s will run", binary.Actual)
	default:
		e.ok(check, "etcd %s will run, from %s", binary.Actual, binary.Path)
	}
	if err := etcd.RefuseSettings(e.daemon.Env, !e.cluster.EtcdInsecure); err != nil {
		e.add(Fail, check, err.Error(), "change that in the daemon's environment or --env-file")
	}
	if ignored := etcd.CheckEnv(e.daemon.Env); len(ignored) > 0 {
		e.add(Warn, check, "etcd never gets "+strings.Join(ignored, ", "), "remove from the environment what the manager sets itself")
	}
}
