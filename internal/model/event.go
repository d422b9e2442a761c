package model

import (
	"cmp"
	"time"
)

// EventKind says what an event is about.
type EventKind string

// The kinds of event.
const (
	EventStep    EventKind = "step"
	EventAlarm   EventKind = "alarm"
	EventVerdict EventKind = "verdict"
	EventLeader  EventKind = "leader"
	EventRequest EventKind = "request"
	EventResult  EventKind = "result"
	EventSetting EventKind = "setting" // A pause, a spec or a quota has reached the managers.
	EventManager EventKind = "manager"
)

// Event is one line of a cluster's account of what happened.
type Event struct {
	// ID is the same in every copy of an event, whoever wrote that.
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
	Kind EventKind `json:"kind"`
	// Member is the manager that saw it, and is empty if a command wrote it.
	Member  Name      `json:"member,omitempty"`
	Message string    `json:"message"`
	Error   string    `json:"error,omitempty"`
	Step    StepKind  `json:"step,omitempty"`
	Rule    Rule      `json:"rule,omitempty"`
	Verdict Verdict   `json:"verdict,omitempty"`
	Alarm   AlarmKind `json:"alarm,omitempty"`
	Request CommandID `json:"request,omitempty"`
	By      Asker     `json:"by,omitzero"`
}

// RequestEventID is the ID of the event that tells of a queued request.
func RequestEventID(id CommandID) string { return "request-" + string(id) }

// Asker is who ran a command, by that command's own word.
type Asker struct {
	User     string `json:"user,omitempty"`
	SudoUser string `json:"sudoUser,omitempty"`
	Host     string `json:"host,omitempty"`
}

// String is like "alice (as root) on cp-1", and empty if nothing is known.
func (a Asker) String() string {
	if a == (Asker{}) {
		return ""
	}
	who := cmp.Or(a.User, "somebody")
	if a.SudoUser != "" && a.SudoUser != a.User {
		who = a.SudoUser + " (as " + who + ")"
	}
	if a.Host != "" {
		who += " on " + a.Host
	}
	return who
}

// Told is what has been said of a cluster. Managers take it from each other's reports,
// so that the next to speak neither repeats nor skips anything, and needs no store for that.
type Told struct {
	Recorded Recorded `json:"recorded,omitzero"`
	Notified Notified `json:"notified,omitzero"`
	// Beat is the time of the last heartbeat.
	Beat time.Time `json:"beat,omitzero"`
	// Repairs holds when each repair of which a notice went out was last at work.
	Repairs map[string]time.Time `json:"repairs,omitempty"`
}

// Recorded is the state of the cluster, as the events have it.
type Recorded struct {
	Serial  uint64      `json:"serial"`
	Time    time.Time   `json:"time"`
	Verdict Verdict     `json:"verdict,omitempty"`
	Leader  Name        `json:"leader,omitempty"`
	Alarms  []AlarmKind `json:"alarms,omitempty"`
	Paused  bool        `json:"paused,omitempty"`
	Spec    Spec        `json:"spec,omitzero"`
	Quota   int64       `json:"quota,omitempty"`
}

// Notified is the last notice of a verdict.
type Notified struct {
	Serial   uint64    `json:"serial"`
	Time     time.Time `json:"time"`
	By       Name      `json:"by"`
	Verdict  Verdict   `json:"verdict"`
	Previous Verdict   `json:"previous,omitempty"`
	// Pending is true until the hook has taken it, or it was given up.
	Pending bool `json:"pending,omitempty"`
	// Recoveries counts the recent notices of a better verdict.
	Recoveries int `json:"recoveries,omitempty"`
}
