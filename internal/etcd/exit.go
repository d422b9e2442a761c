package etcd

import (
	"cmp"
	"strings"
	"unicode"

	"etcd-manager/internal/model"
)

const maxMessage = 400

// Exit says why etcd ended.
type Exit struct {
	// Message is etcd's own last error, on one line, or else its exit status.
	Message string
	// Fault is set if etcd's peers have shown that this member must never serve again.
	Fault model.Fault
	// Disputed means that its data differs from one peer's, and either may be wrong.
	Disputed bool
	// Outvoted means that it differs from that of two peers.
	Outvoted bool
	// Explained means that the end is known not to show damaged data. Messages can
	// only clear the data; it takes TryEmpty to blame it.
	Explained bool
}

// exitLog keeps the little of etcd's output that can explain its end.
type exitLog struct {
	// fatal is the first line that announced the end. Only it can name a fault:
	// other lines may quote users' keys, or speak of other members.
	fatal string
	// complaint is the latest warning or error, unless routine lines followed it.
	complaint string
	// troubled is set if the machine failed etcd, which can look like damaged data.
	troubled bool
	// signalled is set if Go's runtime reported a signal. One that etcd causes itself reads otherwise.
	signalled bool
	// disagreeing counts the peers whose data differed at the start.
	disagreeing int
}

func (s *exitLog) hear(l line) {
	if l.routine() {
		s.complaint = ""
		return
	}
	text := l.message
	if cause := l.fields["error"]; cause != "" {
		// etcd says "discovery failed" of every failure to start.
		text = strings.TrimPrefix(text+": "+cause, "discovery failed: ")
	}
	if l.level != "" || s.complaint == "" {
		s.complaint = text
	}
	if s.fatal == "" && l.announcesEnd() {
		s.fatal = text
	}
	if l.message == "found different hash values from remote peer" {
		s.disagreeing++
	}
	name, _, _ := strings.Cut(l.message, ": ")
	if l.level == "" && strings.HasPrefix(name, "SIG") && name == strings.ToUpper(name) {
		s.signalled, s.fatal = true, cmp.Or(s.fatal, "killed by "+name)
	}
	s.troubled = s.troubled || containsAny(text, "no space left on device", "disk quota exceeded", "file too large",
		"read-only file system", "cannot allocate memory", "out of memory", "too many open files", "failed to create new OS thread")
}

func (l line) announcesEnd() bool {
	switch l.level {
	case "fatal", "panic":
		return true
	case "":
		return strings.HasPrefix(l.message, "panic: ") || strings.HasPrefix(l.message, "fatal error: ")
	}
	return l.message == "server error" || l.message == "failed to verify flags" || l.message == "failed to start"
}

// exit concludes. Exited is false if a signal ended the process.
func (s *exitLog) exit(status string, exited bool) Exit {
	if !exited {
		return Exit{Message: cmp.Or(oneLine(s.fatal), status), Explained: true}
	}
	e := Exit{Message: cmp.Or(oneLine(s.fatal), oneLine(s.complaint), status), Fault: s.fault(), Disputed: s.disagreeing == 1}
	differs := strings.Contains(s.fatal, "found data inconsistency with peers")
	// A sound member fails the check at the start too when one peer is the corrupt one.
	e.Outvoted = differs && s.disagreeing >= 2
	e.Explained = e.Fault != "" || s.troubled || s.signalled || differs && !e.Outvoted || containsAny(s.fatal,
		"failed to verify flags", "v2-deprecation", "mlock", "invalid downgrade",
		"listen tcp", "listen unix", "permission denied", "operation not permitted", "file already locked")
	return e
}

func (s *exitLog) fault() model.Fault {
	switch {
	case containsAny(s.fatal, "has been permanently removed from the cluster", "has already been bootstrapped"):
		return model.FaultRemoved
	case !s.troubled && strings.Contains(s.fatal, "tocommit(") && strings.Contains(s.fatal, "is out of range"):
		return model.FaultRolledBack
	}
	return ""
}

func oneLine(text string) string {
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
	if len(text) > maxMessage {
		text = text[:maxMessage] + "..."
	}
	return strings.ToValidUTF8(text, "")
}
