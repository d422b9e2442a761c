// Package socket lets commands ask the daemons on this node. Each cluster has unix sockets
// in the state directory: one for its status, one for its settings, and one for each topic.
package socket

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

const (
	suffix         = ".sock"
	lockSuffix     = suffix + ".lock"
	settingsSuffix = ".settings"
	maxReply       = 4 << 20
	// A status gets less time than its reader waits, so a slow one still arrives.
	answerLimit = 2500 * time.Millisecond
	readLimit   = 4 * time.Second
)

// ErrNoDaemon means that no daemon has a socket in the state directory.
var ErrNoDaemon = errors.New("no etcd-manager is running")

// Serve answers each connection with the status or the settings of one of the daemon's
// clusters, and reads nothing. It returns nil once ctx ends.
func Serve[Settings any](ctx context.Context, stateDir, cluster string, settings Settings, status func(context.Context) model.Status, topics ...Answerer) error {
	if err := fsutil.MkdirAll(stateDir); err != nil {
		return fmt.Errorf("making --state-dir: %w", err)
	}
	lock, err := fsutil.Lock(filepath.Join(stateDir, cluster+lockSuffix))
	if errors.Is(err, fsutil.ErrLocked) {
		return fmt.Errorf("another etcd-manager runs cluster %s from %s: stop it, or give this one its own --state-dir: %w", cluster, stateDir, err)
	} else if err != nil {
		return err
	}
	defer lock.Close()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return answer(ctx, filepath.Join(stateDir, cluster+settingsSuffix), func(context.Context) Settings { return settings })
	})
	group.Go(func() error { return answer(ctx, filepath.Join(stateDir, cluster+suffix), status) })
	for _, topic := range topics {
		group.Go(func() error { return topic(ctx, stateDir, cluster) })
	}
	return group.Wait()
}

func answer[T any](ctx context.Context, path string, value func(context.Context) T) error {
	listener, err := listen(path)
	if err != nil {
		return fmt.Errorf("listening on %s: %w", path, err)
	}
	defer func() { _ = os.Remove(path) }()
	context.AfterFunc(ctx, func() { listener.Close() })

	var replies sync.WaitGroup
	defer replies.Wait()
	for {
		if conn, err := listener.Accept(); err == nil {
			replies.Go(func() { wait.LogPanic(ctx, func() { reply(ctx, conn, value) }) })
		} else if wait.For(ctx, 100*time.Millisecond) != nil {
			return nil
		}
	}
}

// listen binds under another name and renames, which replaces a stale socket
// and never shows one with the wrong mode.
func listen(path string) (*net.UnixListener, error) {
	fresh := path + ".new"
	_ = os.Remove(fresh) // If it stays, the bind reports it.
	name, release, err := shorten(fresh)
	if err != nil {
		return nil, err
	}
	defer release()
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: name, Net: "unix"})
	if err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	if err := errors.Join(os.Chmod(fresh, 0o600), os.Rename(fresh, path)); err != nil {
		listener.Close()
		return nil, err
	}
	return listener, nil
}

func reply[T any](ctx context.Context, conn net.Conn, value func(context.Context) T) {
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	data, err := fsutil.EncodeJSON(value(ctx))
	if err == nil && conn.SetWriteDeadline(time.Now().Add(readLimit)) == nil {
		_, _ = conn.Write(data) // The reader reports a cut reply.
	}
}

// Statuses asks every cluster's daemon at once, and sorts the answers by name.
// A daemon that died or hangs is reported as down, not as an error.
func Statuses(ctx context.Context, stateDir string) ([]model.Status, error) {
	entries, err := os.ReadDir(stateDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool {
		return e.Type() != fs.ModeSocket || !strings.HasSuffix(e.Name(), suffix)
	})
	if len(entries) == 0 {
		return nil, fmt.Errorf("%w with the state directory %s", ErrNoDaemon, stateDir)
	}
	statuses, errs := make([]model.Status, len(entries)), make([]error, len(entries))
	var asks sync.WaitGroup
	for i, e := range entries {
		asks.Go(func() { statuses[i], errs[i] = ask(ctx, filepath.Join(stateDir, e.Name())) })
	}
	asks.Wait()
	slices.SortFunc(statuses, func(a, b model.Status) int { return strings.Compare(a.Cluster, b.Cluster) })
	if err := errors.Join(append(errs, ctx.Err())...); err != nil {
		return nil, err
	}
	return statuses, nil
}

// Clusters names those that run from a state directory, or ever did: one whose
// daemon is stopped may be the very one that an operator means.
func Clusters(stateDir string) (names []string, err error) {
	entries, err := os.ReadDir(stateDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, e := range entries {
		if name, ok := strings.CutSuffix(e.Name(), lockSuffix); ok {
			names = append(names, name)
		}
	}
	return names, err
}

// Settings returns what a cluster's daemon gave to Serve, and the ID of that process, or
// zero if it is not known here.
func Settings[T any](ctx context.Context, stateDir, cluster string) (settings T, pid int, err error) {
	path := filepath.Join(stateDir, cluster+settingsSuffix)
	data, pid, err := fetch(ctx, path)
	if err != nil {
		return settings, 0, err
	}
	settings, err = fsutil.DecodeJSON[T](path, data)
	return settings, pid, err
}

func ask(ctx context.Context, path string) (model.Status, error) {
	down := func(code model.FlawCode, why string) (model.Status, error) {
		s := model.Status{Cluster: strings.TrimSuffix(filepath.Base(path), suffix), Time: time.Now()}
		return s.AsDown(code, why+"; ask another node about the rest of the cluster"), nil
	}
	data, _, err := fetch(ctx, path)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, fs.ErrNotExist):
		return down(model.FlawManagerDown, "its manager on this node is not running: read its log, and start it")
	case errors.Is(err, os.ErrDeadlineExceeded), err == nil && !json.Valid(data):
		return down(model.FlawManagerSilent, "its manager on this node does not answer: read its log, and restart it")
	case err != nil:
		return model.Status{}, err
	}
	return fsutil.DecodeJSON[model.Status](path, data)
}

// fetch also returns the ID of the process that answered, or zero if it is not known here.
func fetch(ctx context.Context, path string) (data []byte, pid int, err error) {
	conn, err := Dial(path)
	if err != nil {
		return nil, 0, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := conn.SetReadDeadline(time.Now().Add(readLimit)); err != nil {
		return nil, 0, err
	}
	if pid, err = peerPID(conn); err != nil {
		return nil, 0, err
	}
	data, err = fsutil.ReadAll(conn, "the daemon's answer", maxReply)
	return data, pid, err
}

// Dial connects to a unix socket, however long its path is.
func Dial(path string) (*net.UnixConn, error) {
	name, release, err := shorten(path)
	if err != nil {
		return nil, err
	}
	defer release()
	return net.DialUnix("unix", nil, &net.UnixAddr{Name: name, Net: "unix"})
}
