package doctor

import (
	"go.etcd.io/etcd/client/pkg/v3/fileutil"

	"cmp"
	"fmt"
	"os"
	"slices"
	"time"

	"etcd-manager/cmd/etcd-manager/internal/daemon"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/text"
)

const (
	// minFree holds two of etcd's 64 MB log files, and a little more.
	minFree = 256 << 20
	// slowSync is etcd's own advice for the 99th percentile.
	slowSync    = 10 * time.Millisecond
	syncRounds  = 200
	syncBudget  = time.Second
	syncedBytes = 2300 // A typical entry of etcd's log.
)

// checkDir forgets a directory that the daemon would refuse, so that no later check touches it.
func (e *exam) checkDir() {
	if e.dataDir == "" {
		return
	}
	if err := daemon.CheckDir(e.daemon, e.cluster, e.dataDir); err != nil {
		e.add(Fail, "data directory", err.Error(), "mend that, or give the member another place: the daemon runs none here")
		e.dataDir = ""
	}
}

func (e *exam) checkDisk() {
	if e.dataDir == "" {
		e.add(Skipped, "disk", "the member has no place on this node yet", "")
		return
	}
	dir := fsutil.Nearest(e.dataDir)
	if free, total, err := fsutil.Space(dir); err != nil {
		e.add(Fail, "disk space", err.Error(), "check that the disk is mounted, and read `dmesg`")
	} else {
		e.judgeSpace(dir, free, total)
	}
	switch slow, err := timeSyncs(dir); {
	case err != nil:
		e.add(Fail, "disk sync", err.Error(), "run as the daemon's user, check that the disk is neither full nor read-only, and read `dmesg`")
	case slow > slowSync:
		e.add(Warn, "disk sync", fmt.Sprintf("the 99th percentile is %s, and etcd wants under %s", slow, slowSync), "use a volume with more IOPS, which nothing else writes to")
	default:
		e.ok("disk sync", "the 99th percentile is %s", slow)
	}
}

func (e *exam) judgeSpace(dir string, free, total int64) {
	const check = "disk space"
	detail := fmt.Sprintf("%s has %s free of %s", dir, text.Size(free), text.Size(total))
	switch quota := cmp.Or(e.status.Space.Quota, etcd.Quota(e.daemon.Env)); {
	case free < minFree:
		e.add(Fail, check, detail, "grow the disk, or move other files off it")
	case free < quota:
		e.add(Warn, check, fmt.Sprintf("%s, and defragmenting or restoring a full database takes %s", detail, text.Size(quota)), "grow the disk")
	default:
		e.ok(check, "%s", detail)
	}
}

// timeSyncs appends and syncs as etcd's log does, and returns the 99th percentile.
func timeSyncs(dir string) (time.Duration, error) {
	f, err := namelessFile(dir)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	var took []time.Duration
	entry := make([]byte, syncedBytes)
	for began := time.Now(); len(took) == 0 || len(took) < syncRounds && time.Since(began) < syncBudget; {
		if _, err := f.Write(entry); err != nil {
			return 0, err
		}
		start := time.Now()
		if err := fileutil.Fdatasync(f); err != nil {
			return 0, fmt.Errorf("syncing a file in %s: %w", dir, err)
		}
		took = append(took, time.Since(start))
	}
	slices.Sort(took)
	return took[(len(took)*99+99)/100-1].Round(10 * time.Microsecond), nil
}

// unlinkedFile serves where the system cannot make a file without a name.
func unlinkedFile(dir string) (*os.File, error) {
	f, err := os.CreateTemp(dir, ".doctor-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}
