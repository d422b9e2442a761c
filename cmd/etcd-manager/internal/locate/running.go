package locate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/socket"
)

// runningDaemon is the settings of a daemon that runs, with one cluster, and with the paths
// at which this process finds things.
type runningDaemon struct {
	config.Daemon
	// EnvError says why Env lacks some or all of the daemon's variables.
	EnvError error
	// Apart is true if it has other mounts than this process, or may have.
	Apart bool
}

// askDaemon asks a cluster's daemon. The socket carries no secret: the variables are read
// from /proc and the daemon's --env-file, so the kernel decides who may have them.
func askDaemon(ctx context.Context, stateDir, cluster string) (runningDaemon, error) {
	d, pid, err := socket.Settings[config.Daemon](ctx, stateDir, cluster)
	if err != nil {
		return runningDaemon{}, err
	}
	if len(d.Clusters) != 1 {
		return runningDaemon{}, fmt.Errorf("the daemon of %s does not describe one cluster", cluster)
	}
	p := process(fmt.Sprintf("/proc/%d", pid))
	r := runningDaemon{Daemon: d.Seen(p.see), Apart: !sameFile(string(p)+"/ns/mnt", "/proc/self/ns/mnt")}
	environ, environErr := p.environ()
	env, err := config.WithEnvFile(environ, r.EnvFile)
	r.EnvError = errors.Join(environErr, err)
	if err != nil {
		env = environ
	}
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); namesFile(name) && filepath.IsAbs(value) {
			entry = name + "=" + p.see(value)
		}
		r.Env = append(r.Env, entry)
	}
	return r, nil
}

// sameFile reports whether two paths lead to one file.
func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func namesFile(variable string) bool {
	return strings.HasSuffix(variable, "_FILE") || slices.Contains([]string{"AWS_CA_BUNDLE", "GOOGLE_APPLICATION_CREDENTIALS", "AZURE_CLIENT_CERTIFICATE_PATH", "OS_CACERT", "OS_CERT", "OS_KEY"}, variable)
}

// process is a directory of /proc.
type process string

func (p process) environ() ([]string, error) {
	data, err := os.ReadFile(string(p) + "/environ")
	return slices.DeleteFunc(strings.Split(string(data), "\x00"), func(entry string) bool { return entry == "" }), err
}

// see finds one of the process's paths, which may be a container's. It prefers a name
// that outlasts the process.
func (p process) see(path string) string {
	root := string(p) + "/root"
	if _, err := os.Stat(root + "/"); err != nil {
		return config.Reach(path)
	}
	// What does not exist yet is found by the nearest directory that does.
	nearest := strings.TrimPrefix(fsutil.Nearest(root+path), root)
	if _, err := os.Stat(root + nearest); err != nil {
		return config.Reach(path)
	}
	for _, spell := range []func(string) string{
		func(s string) string { return s },
		func(s string) string { return strings.TrimPrefix(s, config.HostRoot) },
		func(s string) string { return config.HostRoot + s },
	} {
		if sameFile(filepath.Join("/", spell(nearest)), root+nearest) {
			return filepath.Join("/", spell(path))
		}
	}
	return root + path
}
