package member

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"etcd-manager/internal/kopsstate"
	"etcd-manager/internal/model"
)

func refusal(format string, args ...any) error {
	return fmt.Errorf("%s; %w", fmt.Sprintf(format, args...), model.ErrForeign)
}

// Inspect says what a directory holds, and fails with model.ErrForeign if it is not
// ours to use. It only reads, and so comes before Open. Its refusals call the directory "it".
func Inspect(dir, cluster string) (c model.Contents, err error) {
	l := layout(dir)
	stored, err := l.admit(cluster)
	if err != nil {
		return c, err
	}
	tokens, err := l.generations(stored.State)
	if err != nil {
		return c, fmt.Errorf("looking for etcd's data: %w", err)
	}
	c = model.Contents{Recorded: stored.Disk != "", HasData: len(tokens) > 0, Member: l.lastName()}
	content, _ := l.readUpstream()
	theirs, _ := kopsstate.Decode(content)
	if !c.Recorded && !c.HasData && theirs.Token == "" && !l.hasSetAside() && !l.wasOpened() {
		c.Unrelated, err = l.firstUnrelated()
	}
	return c, err
}

// readOwnRecord refuses the record of another cluster.
func (l layout) readOwnRecord(cluster string) (storedRecord, error) {
	stored, err := l.readRecord()
	if err != nil {
		return stored, err
	}
	if stored.Cluster != "" && stored.Cluster != cluster {
		return stored, refusal("it belongs to the cluster %.140q, not to %q: check --cluster-name and --data-dir or the volume tags", stored.Cluster, cluster)
	}
	return stored, nil
}

// admit returns the member's record, unless the directory must be refused.
func (l layout) admit(cluster string) (storedRecord, error) {
	stored, err := l.readOwnRecord(cluster)
	if err != nil {
		return stored, err
	}
	if stored.Kubeadm {
		return stored, refusal("it is the directory of a member that was kubeadm's: start the daemon with the config file that was made for it")
	}
	for _, member := range []string{l.path("member"), l.path()} {
		if plain, err := holdsData(member); err != nil {
			return stored, fmt.Errorf("looking for etcd's data: %w", err)
		} else if plain {
			return stored, refusal("it holds the data of a plain etcd: use an empty directory, and bring the data in as `etcd-manager help import-backup` shows; if it is kubeadm's, see `etcd-manager adopt --help`")
		}
	}
	return stored, l.checkOwnNames()
}

// checkOwnNames refuses a new directory in which something else has a name that the member needs.
func (l layout) checkOwnNames() error {
	if l.wasOpened() {
		return nil
	}
	for _, name := range []string{"data", "data-trashcan", "etcd-manager"} {
		_, missing := os.Lstat(l.path(name))
		if info, err := os.Stat(l.path(name)); missing == nil && (err != nil || !info.IsDir()) {
			return refusal("its %q is not a folder, and the member needs one of that name: move that away, or use an empty directory", name)
		}
	}
	for _, name := range []string{"name", "pki", "staged", "work", "install", "swap", "drill"} {
		if _, err := os.Lstat(l.own(name)); err == nil {
			return refusal("its etcd-manager/%s was not made by a member, which needs that name: move that away, or use an empty directory", name)
		}
	}
	return nil
}

// wasOpened reports whether we have run here. The lock is the first file that we make.
func (l layout) wasOpened() bool {
	return slices.ContainsFunc([]string{l.own("lock"), l.state()}, func(path string) bool {
		_, err := os.Lstat(path)
		return err == nil
	})
}

// firstUnrelated names a file that a manager with no data would not have left, if there is one.
func (l layout) firstUnrelated() (found string, err error) {
	err = fs.WalkDir(os.DirFS(string(l)), ".", func(path string, e fs.DirEntry, err error) error {
		folder, name, _ := strings.Cut(path, "/")
		switch {
		case path == "." && absent(err):
			return nil
		case err != nil || path == ".":
			return err
		case folder == "lost+found", strings.HasPrefix(folder, "."), looksLikeToken(name):
			if e.IsDir() {
				return fs.SkipDir
			}
			return nil
		case e.IsDir() && slices.Contains([]string{"data", "data-trashcan", "pki", "etcd-manager"}, path):
			return nil
		case slices.Contains([]string{"myid", "please-create-new-cluster", "volume-identity.json"}, path):
			return nil
		case path == "state":
			if content, err := l.readUpstream(); err == nil && isUpstreamState(content, nil) {
				return nil
			}
		}
		found = path
		return fs.SkipAll
	})
	return found, err
}
