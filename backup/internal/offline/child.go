// Package offline works on etcd's files while no etcd runs on them. The work
// happens in a child process: its memory goes back to the system, and bbolt and
// etcd's libraries, which panic on damaged files, cannot end the daemon.
package offline

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"time"

	"etcd-manager/backup/internal/segment"
	"etcd-manager/internal/model"
)

const childName = "etcd-manager-restore"

// Job is one piece of work. Exactly one field is set.
type Job struct {
	Finish  *Finish
	Install *Install
	Hash    *Hash
	Census  *Census
}

// Result describes the database that a job left.
type Result struct {
	Revision int64
	// Version is the minor version of etcd whose format it has, if it says.
	Version model.Version
	// SHA256 is empty if the file was not changed, and Time if no log was replayed.
	SHA256 string
	Time   time.Time
	Size   int64
	// Index is the last Raft entry that the data directory or database holds.
	Index uint64
	// Unsure is true if a survivor's log ends in changes that it does not know to be committed.
	Unsure bool
	// Compacted is the revision before which the database has no history.
	Compacted int64
	// UnknownTTLs counts the replayed leases whose TTL nothing shows.
	UnknownTTLs int
	// Hash and Changes are the answer of a Hash job.
	Hash    uint32
	Changes segment.Digest
	// Objects is the answer of a Census.
	Objects model.Decoding
}

// Failure is a job's own verdict on its input, as opposed to an interruption.
type Failure struct{ Message string }

func (f *Failure) Error() string { return f.Message }

// IsChild reports whether this process was started by Run.
func IsChild(args []string) bool { return len(args) == 2 && args[0] == childName }

// Main does the job in os.Args, and exits.
func Main() {
	go func() {
		// The parent holds the other end for as long as it lives.
		_, _ = io.Copy(io.Discard, os.NewFile(3, "parent"))
		os.Exit(1)
	}()
	result, err := do(os.Args[1])
	if err == nil {
		err = json.NewEncoder(os.Stdout).Encode(result)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func do(text string) (Result, error) {
	var job Job
	switch err := json.Unmarshal([]byte(text), &job); {
	case err != nil:
		return Result{}, fmt.Errorf("reading the job: %w", err)
	case job.Finish != nil:
		return job.Finish.run(os.Stdin)
	case job.Install != nil:
		return job.Install.run()
	case job.Hash != nil:
		return job.Hash.run()
	case job.Census != nil:
		return job.Census.run()
	}
	return Result{}, errors.New("the job is empty")
}

// Run does a job in a child process, which reads input (it may be nil).
func Run(ctx context.Context, job Job, input io.Reader) (result Result, err error) {
	text, err := json.Marshal(job)
	if err != nil {
		return result, err
	}
	self := "/proc/self/exe" // Still this program after an upgrade has replaced its file.
	if runtime.GOOS != "linux" {
		if self, err = os.Executable(); err != nil {
			return result, err
		}
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return result, err
	}
	defer theirs.Close()
	defer ours.Close()

	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, self)
	cmd.Args, cmd.Env, cmd.ExtraFiles = []string{childName, string(text)}, []string{}, []*os.File{theirs}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, &stdout, &stderr
	err = cmd.Run()
	var exit *exec.ExitError
	switch {
	case ctx.Err() != nil:
		return result, context.Cause(ctx)
	case errors.As(err, &exit) && exit.Exited():
		line, _, _ := strings.Cut(strings.TrimSpace(stderr.String()), "\n")
		return result, &Failure{Message: fmt.Sprintf("%.500s", line)}
	case err != nil:
		return result, fmt.Errorf("running %s: %w", childName, err)
	}
	if err := json.Unmarshal(stdout.Bytes(), &result); err != nil {
		return result, fmt.Errorf("reading the answer of %s: %w", childName, err)
	}
	return result, nil
}
