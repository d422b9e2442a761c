package etcd

import (
	"os"
	"strings"
	"time"

	"github.com/prometheus/procfs"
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
	// An etcd is starved if it queues for a processor for this share of the time, and this many times as long as it runs.
	starvedShare, starvedRatio = 0.75, 3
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
	faults, read             int64
	// queued is how long its threads were ready to run, and had no processor.
	cpu, queued time.Duration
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

	if proc, err := procfs.NewProc(p.PID()); err == nil {
		stat, _ := proc.Stat()
		io, _ := proc.IO()
		s.cpu = time.Duration(stat.CPUTime() * float64(time.Second))
		s.faults, s.read = int64(stat.MinFlt+stat.MajFlt), int64(io.ReadBytes)
	}
	var states string
	threads, _ := procfs.AllThreads(p.PID())
	for _, thread := range threads {
		stat, _ := thread.Stat()
		states += stat.State
		schedule, _ := thread.Schedstat()
		s.queued += time.Duration(schedule.WaitingNanoseconds)
	}
	s.waiting = strings.ContainsAny(states, "Dt")
	s.Stopped = strings.Contains(states, "T") || s.waiting && strings.Trim(states, "Dt") == ""
	return s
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
	elapsed, ran, queued := float64(s.Time.Sub(before.Time)), float64(s.cpu-before.cpu), float64(s.queued-before.queued)
	// A loop that leads nowhere uses the processor too, but touches no new memory.
	computing := ran >= share*elapsed && s.faults-before.faults >= minFaults
	starved := queued >= starvedShare*elapsed && queued >= starvedRatio*ran
	waiting := s.waiting && before.waiting && s.log == before.log
	switch {
	case s.database != before.database || s.read-before.read >= minRead:
		a.moved = s.Time
	case s.Stopped || s.Time.Sub(a.moved) >= unprovenLimit || !computing && !starved && !waiting && !s.defragmenting:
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
	case starved:
		a.work = "waiting for a processor"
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
