package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"etcd-manager/backup/restore"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

// Under kubeadm the live data is always <dir>/member, since the static pod may be started
// again at any time. That name is never left free: on the first node the pod would found
// an empty cluster there. A mark inside the folder names its generation, and moves with it.

const (
	markFile = "etcd-manager-generation"
	// placeholder is what the plain file says that has the name while there is no data.
	placeholder = "etcd-manager has set this member's data aside, in data-trashcan. This file keeps a plain etcd from starting empty.\n"
)

func (l layout) live() string { return l.path("member") }

// hasLiveData is true unless the directory is known to hold none.
func (l layout) hasLiveData() bool {
	has, err := holdsData(l.live())
	return has || err != nil
}

// dataDir is etcd's data directory in a generation.
func (m *Member) dataDir(t model.Token) string {
	if m.opts.Kubeadm != nil {
		return string(m.dir)
	}
	return m.dir.data(t)
}

// hasData is true unless the member is known to hold no data of ours.
func (m *Member) hasData() bool {
	if m.opts.Kubeadm != nil {
		return m.dir.hasLiveData()
	}
	return m.dir.hasData()
}

// readMark returns no token for a folder whose mark is missing or damaged.
func readMark(folder string) (model.Token, error) {
	content, err := fsutil.ReadFile(filepath.Join(folder, markFile), 4096)
	if err != nil && !absent(err) {
		return "", err
	}
	if token := model.Token(content); token.Validate() == nil {
		return token, nil
	}
	return "", nil
}

func writeMark(folder string, t model.Token) error {
	return fsutil.WriteFile(filepath.Join(folder, markFile), []byte(t), 0o600)
}

func isPlaceholder(path string) bool {
	if !replaceable(path) {
		return false
	}
	content, _ := fsutil.ReadFile(path, 4096) // What cannot be read is not known to be ours.
	return string(content) == placeholder
}

// checkMovable refuses now what would fail in a restore.
func (l layout) checkMovable() error {
	info, err := os.Lstat(l.live())
	if absent(err) || isPlaceholder(l.live()) {
		return nil
	}
	parent, parentErr := os.Stat(string(l))
	if err = cmp.Or(err, parentErr); err != nil {
		return err
	}
	if !info.IsDir() || info.Sys().(*syscall.Stat_t).Dev != parent.Sys().(*syscall.Stat_t).Dev {
		return refusal("its \"member\" is a link, a mount or a file, and a restore must be able to rename it: make it a plain folder, and mount or link the data directory itself")
	}
	return nil
}

// readyInPlace makes sure that etcd is about to start on the membership's own data, or on none.
func (m *Member) readyInPlace(membership model.Membership) error {
	live := m.dir.live()
	mark, err := readMark(live)
	switch {
	case err != nil:
		return err
	case m.dir.hasLiveData():
		if mark != membership.Token || m.loggedByAnother(membership) {
			return m.dir.madeByAnother()
		}
		return nil
	case membership.Started || mark == membership.Token:
		return nil
	}
	return m.replaceLive(func(fresh string) error { return writeMark(filepath.Join(fresh, "member"), membership.Token) })
}

func (l layout) madeByAnother() error {
	return fmt.Errorf("%s was made by another etcd, such as kubeadm's static pod: stop that, and move the folder away", l.live())
}

// loggedByAnother catches a pod that started in the empty folder before our learner did.
func (m *Member) loggedByAnother(membership model.Membership) bool {
	id, _, err := etcd.LogOwner(string(m.dir))
	return err == nil && membership.Joined && !slices.ContainsFunc(membership.Initial, func(e model.EtcdMember) bool { return e.Name == m.opts.Name && e.ID == id })
}

// CheckVacant fails while an etcd has the directory or the peer port.
func CheckVacant(ctx context.Context, dir string, urls model.URLs) error {
	release, err := excludeOthers(ctx, dir, urls)
	if err == nil {
		release()
	}
	return err
}

func excludeOthers(ctx context.Context, dir string, urls model.URLs) (release func(), err error) {
	release, err = etcd.Exclude(ctx, dir, urls.ListenPeer)
	if errors.Is(err, syscall.EWOULDBLOCK) || errors.Is(err, syscall.EADDRINUSE) {
		err = fmt.Errorf("an etcd still holds the directory or its port (%w): move kubeadm's etcd.yaml out of the manifests, and wait for the pod to end, or stop the other etcd-manager", err)
	}
	return release, err
}

// installInPlace makes a founder's first data the live data.
func (m *Member) installInPlace(ctx context.Context, g model.Generation) error {
	// After a power loss it may be in place already, and a pod may have served from it since.
	if mark, err := readMark(m.dir.live()); err != nil || mark == g.Token {
		return cmp.Or(err, m.dir.clearSwap())
	}
	return m.replaceLive(func(fresh string) error {
		if err := restore.Install(ctx, m.dir.snapshot(g.Snapshot.SHA256), fresh, m.opts.Name, g); err != nil {
			return fmt.Errorf("installing the snapshot: %w", err)
		}
		return writeMark(filepath.Join(fresh, "member"), g.Token)
	})
}

// setAsideInPlace leaves the placeholder for the live data.
func (m *Member) setAsideInPlace() error {
	if isPlaceholder(m.dir.live()) {
		return m.dir.clearSwap()
	}
	return m.replaceLive(func(fresh string) error {
		return fsutil.WriteFile(filepath.Join(fresh, "member"), []byte(placeholder), 0o600)
	})
}

// replaceLive has build make a "member" in a new folder, and swaps that with the live one.
func (m *Member) replaceLive(build func(fresh string) error) error {
	l, fresh := m.dir, m.dir.own("install")
	release, err := excludeOthers(m.life, string(l), m.urls)
	if err != nil {
		return err
	}
	defer release()
	had := l.hasLiveData()
	if mark, err := readMark(l.live()); err != nil || mark == "" && had {
		return cmp.Or(err, l.madeByAnother())
	}
	if err := errors.Join(l.clearSwap(), os.RemoveAll(fresh)); err != nil {
		return err
	}
	if err := build(fresh); err != nil {
		return err
	}
	// Scratch space is deleted unseen, so the old data must never pass through it.
	if err := fsutil.Rename(fresh, l.own("swap")); err != nil {
		return err
	}
	incoming := filepath.Join(l.own("swap"), "member")
	err = fsutil.Exchange(incoming, l.live())
	if absent(err) || errors.Is(err, errors.ErrUnsupported) {
		if err = l.discard(l.live()); err == nil {
			err = fsutil.Rename(incoming, l.live())
		}
	}
	if err != nil {
		return err
	}
	if had {
		m.log().Info("Set data aside", "path", l.trash())
	}
	return l.clearSwap()
}

// clearSwap ends a swap, also one that was cut off on either side of the exchange.
func (l layout) clearSwap() error {
	if err := l.discard(filepath.Join(l.own("swap"), "member")); err != nil {
		return err
	}
	return os.RemoveAll(l.own("swap"))
}

// discard moves a "member" folder to the trashcan, under the generation that it is marked with.
func (l layout) discard(folder string) error {
	if _, err := os.Lstat(folder); absent(err) {
		return nil
	}
	if isPlaceholder(folder) {
		return os.Remove(folder)
	}
	mark, err := readMark(folder)
	if err != nil {
		return err
	}
	to := l.asidePath(string(cmp.Or(mark, "unmarked")))
	if err := fsutil.MkdirAll(to); err != nil {
		return err
	}
	return fsutil.Rename(folder, filepath.Join(to, "member"))
}
