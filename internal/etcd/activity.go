package etcd

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/server/v3/storage/datadir"
)

const (
	// IdleLimit is how long an etcd may show no progress, and still count as working.
	IdleLimit = 20 * time.Second
	// unprovenLimit is how long signs of work count while no data is seen to move.
	unprovenLimit = 10 * time.Minute

	// These lie above what an etcd does between two samples merely by being called.
	minRead   = 256 << 10
	minFaults = 256
	// The shares of a core that count as work. Clients' calls pile up in an etcd that
	// is deadlocked, so more is asked of one that has been serving.
	startingShare, servingShare = 0.03, 0.25

	// Linux counts processor time in hundredths of a second on every platform.
	clockTick = 10 * time.Millisecond
)

// Sample is what can be seen of a process from outside. What cannot be read stays
// zero, which is no sign of work.
type Sample struct {
	Time time.Time
	// Stopped means that a signal or a debugger has halted it.
	Stopped bool
	// waiting means that a thread is held in a system call, as by a slow disk.
	waiting bool
	// database leaves out the log, which grows under a deadlocked database too.
	database, log            files
	defragmenting, receiving bool
	cpu                      time.Duration
	faults, read             int64
}

// files changes whenever a directory's files do.
type files struct{ size, modified int64 }

// Sample looks at the process and its files.
func (p *Process) Sample() Sample {
	s := Sample{Time: time.Now()}
	var names []string
	s.log, _ = scanFiles(datadir.ToWALDir(p.dataDir))
	s.database, names = scanFiles(datadir.ToSnapDir(p.dataDir))
	for _, name := range names {
		s.defragmenting = s.defragmenting || strings.HasPrefix(name, "db.tmp")
		s.receiving = s.receiving || strings.HasPrefix(name, "tmp") || strings.HasSuffix(name, ".snap.db")
	}

	proc := fmt.Sprintf("/proc/%d", p.PID())
	if stat := statFields(proc); len(stat) > 12 {
		number := func(i int) int64 { n, _ := strconv.ParseInt(stat[i], 10, 64); return n }
		s.faults, s.cpu = number(7)+number(9), time.Duration(number(11)+number(12))*clockTick
	}
	counters, _ := os.ReadFile(proc + "/io")
	_, rest, _ := strings.Cut(string(counters), "read_bytes:")
	_, _ = fmt.Sscan(rest, &s.read)

	var states string
	threads, _ := filepath.Glob(proc + "/task/*")
	for _, thread := range threads {
		if stat := statFields(thread); len(stat) > 0 {
			states += stat[0]
		}
	}
	s.waiting = strings.ContainsAny(states, "Dt")
	s.Stopped = strings.Contains(states, "T") || s.waiting && strings.Trim(states, "Dt") == ""
	return s
}

// statFields has the fields of a process's or thread's stat file, from its state on.
func statFields(dir string) []string {
	data, _ := os.ReadFile(dir + "/stat")
	return strings.Fields(string(data[strings.LastIndexByte(string(data), ')')+1:]))
}

func scanFiles(dir string) (f files, names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			f.size, f.modified = f.size+info.Size(), max(f.modified, info.ModTime().UnixNano())
			names = append(names, entry.Name())
		}
	}
	return f, names
}

// Activity follows an etcd through one silence. Its zero value has seen nothing.
type Activity struct {
	last Sample
	work string
	// These are when it last showed any sign of work, moved data, and wrote its log.
	worked, moved, logged time.Time
}

// Note takes in the next sample. Served says whether the process ever answered.
func (a Activity) Note(s Sample, served bool) Activity {
	before := a.last
	a.last = s
	if before.Time.IsZero() {
		a.moved = s.Time
		return a
	}
	if s.log != before.log {
		a.logged = s.Time
	}
	share := startingShare
	if served {
		share = servingShare
	}
	// A loop that leads nowhere uses the processor too, but touches no new memory.
	computing := float64(s.cpu-before.cpu) >= share*float64(s.Time.Sub(before.Time)) && s.faults-before.faults >= minFaults
	waiting := s.waiting && before.waiting && s.log == before.log
	switch {
	case s.database != before.database || s.read-before.read >= minRead:
		a.moved = s.Time
	case s.Stopped || s.Time.Sub(a.moved) >= unprovenLimit || !computing && !waiting && !s.defragmenting:
		return a
	}
	a.worked = s.Time
	switch {
	case s.defragmenting:
		a.work = "defragmenting its database"
	case s.receiving:
		a.work = "taking in a snapshot"
	case waiting:
		a.work = "waiting for its disk"
	case served:
		a.work = "working on its database"
	default:
		a.work = "loading its data"
	}
	return a
}

// Working says what the etcd makes progress with, if anything.
func (a Activity) Working(now time.Time) string {
	if now.Sub(a.worked) >= IdleLimit {
		return ""
	}
	return a.work
}

// Logging reports whether the etcd has lately written to its write-ahead log.
func (a Activity) Logging(now time.Time) bool { return now.Sub(a.logged) < IdleLimit }
