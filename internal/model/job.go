package model

import (
	"cmp"
	"time"
)

// JobID names work that runs beside the loop.
type JobID string

// Job is the progress of such work. It is forgotten when the daemon restarts.
type Job struct {
	ID      JobID     `json:"id"`
	Percent int       `json:"percent,omitempty"`
	Ended   time.Time `json:"ended,omitzero"`
	Error   string    `json:"error,omitempty"`
	// Refused means that trying again cannot help.
	Refused bool `json:"refused,omitempty"`
	// MustChoose means that a recovery cannot keep both the survivor's writes and the store's.
	MustChoose bool `json:"mustChoose,omitempty"`
	// Failures counts the tries in a row that failed, the first of them at FailingSince.
	Failures     int       `json:"failures,omitempty"`
	FailingSince time.Time `json:"failingSince,omitzero"`

	// Unproven is what staging has made and is still proving. Peers may copy it meanwhile, and nothing may start from it.
	Unproven *Snapshot `json:"unproven,omitempty"`

	Snapshot *Snapshot `json:"snapshot,omitempty"` // What staging made.
	Backup   string    `json:"backup,omitempty"`   // What a backup is called.
	Summary  string    `json:"summary,omitempty"`  // What a request did.
}

// Running reports whether the job has begun and not ended.
func (j Job) Running() bool { return j.ID != "" && j.Ended.IsZero() }

// Succeeded reports whether this is the named job, and it ended well.
func (j Job) Succeeded(id JobID) bool { return j.ID == id && !j.Ended.IsZero() && j.Error == "" }

// Begin returns the job that follows j. Another try of the same one keeps the count of
// failures, and the last error, which is still the reason for the wait.
func (j Job) Begin(id JobID) Job {
	if j.ID != id || j.Error == "" {
		return Job{ID: id}
	}
	return Job{ID: id, Error: j.Error, Failures: j.Failures, FailingSince: j.FailingSince}
}

// End returns the job as it ended.
func (j Job) End(now time.Time, err error) Job {
	if err == nil {
		return Job{ID: j.ID, Percent: j.Percent, Ended: now}
	}
	j.Unproven = nil
	j.Ended, j.Error, j.Failures, j.FailingSince = now, err.Error(), j.Failures+1, cmp.Or(j.FailingSince, now)
	return j
}

// A job is given up once it has failed so often, and for so long. No try is made while
// the store is down altogether, so an outage does not use them up.
const (
	jobTries    = 5
	jobPatience = time.Minute
)

// Hopeless reports whether the job has ended, and is not to be tried again.
func (j Job) Hopeless() bool {
	return j.Refused || j.Failures >= jobTries && j.Ended.Sub(j.FailingSince) >= jobPatience
}
