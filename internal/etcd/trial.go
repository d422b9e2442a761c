package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/server/v3/storage/datadir"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"etcd-manager/internal/wait"
)

const trialLimit = time.Minute

// TryEmpty runs the member's etcd, with all its settings and certificates, on an
// empty directory below dir, and says why it did not serve. That etcd is a cluster
// of its own, and has private sockets in place of each port. Dir is removed.
func (c Config) TryEmpty(ctx context.Context, dir string, clientTLS *tls.Config) (err error) {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	c = c.isolated(filepath.Join(dir, "data"))
	env, err := c.environment()
	if err != nil {
		return err
	}
	log := klog.FromContext(ctx).WithValues("trial", true)
	p, client, err := launchPrivate(log, child{binary: c.Binary, env: env, dataDir: c.DataDir}, c.ClientURLs[0], clientTLS)
	if err != nil {
		return err
	}
	defer p.Kill()
	defer client.Close()

	ctx, cancel := context.WithTimeout(ctx, trialLimit)
	defer cancel()
	for {
		status, err := client.Status(ctx)
		switch exit := p.Exit(); {
		case exit != (Exit{}):
			return errors.New(exit.Message)
		case err == nil && status.Quorum:
			return nil
		case err == nil:
			err = errors.New("it elected no leader")
		}
		if wait.For(ctx, 20*time.Millisecond) != nil {
			return err
		}
	}
}

// isolated is the member as a cluster of one that listens in its working directory.
func (c Config) isolated(dataDir string) Config {
	c.DataDir, c.Token, c.InitialCluster, c.Existing = dataDir, "trial", nil, false
	c.ListenPeerURLs, c.ListenClientURLs = asSockets("peer", c.ListenPeerURLs[:1]), asSockets("client", c.ListenClientURLs[:1])
	c.PeerURLs, c.ClientURLs = c.ListenPeerURLs, c.ListenClientURLs
	metrics, web := c.otherListeners()
	c.MetricsURLs = asSockets("metrics", metrics)
	c.Env = append(slices.Clone(c.Env), "ETCD_LISTEN_METRICS_URLS=", "ETCD_LISTEN_CLIENT_HTTP_URLS="+strings.Join(asSockets("http", web), ","))
	for _, key := range []string{"CLIENT_CRL_FILE", "PEER_CRL_FILE"} {
		if path := given(c.Env)[key]; path != "" {
			path, _ = filepath.Abs(path) // If this fails, so does the trial.
			c.Env = append(c.Env, "ETCD_"+key+"="+path)
		}
	}
	return c
}

// asSockets keeps of each URL only whether it uses TLS. etcd 3.5 wants a port in every URL.
func asSockets(name string, urls []string) (sockets []string) {
	for i, u := range urls {
		scheme := "unix"
		if strings.HasPrefix(u, "https:") || strings.HasPrefix(u, "unixs:") {
			scheme = "unixs"
		}
		sockets = append(sockets, fmt.Sprintf("%s://%s:%d", scheme, name, i))
	}
	return sockets
}

// otherListeners has the URLs on which etcd serves its metrics, and HTTP alone.
func (c Config) otherListeners() (metrics, web []string) {
	list := func(key string) []string {
		return strings.FieldsFunc(given(c.Env)[key], func(r rune) bool { return r == ',' || r == ' ' })
	}
	metrics = list("LISTEN_METRICS_URLS")
	if len(metrics) == 0 {
		metrics = c.MetricsURLs
	}
	return metrics, list("LISTEN_CLIENT_HTTP_URLS")
}

// Obstacle tries what TryEmpty must leave out: the member's own ports, and the
// right to use its files. No etcd of the member may be running.
func (c Config) Obstacle(ctx context.Context) error {
	metrics, web := c.otherListeners()
	for _, text := range slices.Concat(c.ListenPeerURLs, c.ListenClientURLs, metrics, web) {
		u, err := url.Parse(text)
		if err != nil {
			return err
		}
		if strings.HasPrefix(u.Scheme, "unix") {
			continue
		}
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", u.Host)
		if err != nil {
			return err
		}
		defer l.Close() // Held until the end, since two of the URLs may clash.
	}
	// Beside etcd's own folder, the data directory may hold the manager's files.
	if info, err := os.Stat(c.DataDir); err == nil {
		if err := usable(c.DataDir, fs.FileInfoToDirEntry(info), nil); err != nil {
			return err
		}
	}
	// The separator makes the walk follow a directory that is a link.
	for _, dir := range []string{datadir.ToMemberDir(c.DataDir), datadir.ToSnapDir(c.DataDir), datadir.ToWALDir(c.DataDir)} {
		if err := filepath.WalkDir(dir+string(filepath.Separator), usable); err != nil {
			return err
		}
	}
	return nil
}

// usable fails for a file that etcd could not write or lock. It changes nothing.
func usable(path string, entry fs.DirEntry, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if err := unix.Access(path, unix.R_OK|unix.W_OK); err != nil {
		return &fs.PathError{Op: "use", Path: path, Err: err}
	}
	if !entry.Type().IsRegular() {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return fmt.Errorf("%s is in use by another process: %w", path, err)
	}
	// A child that is being started may share the descriptor, and so keep the lock past Close.
	return unix.Flock(int(f.Fd()), unix.LOCK_UN)
}
