package etcd

import (
	"cmp"
	"errors"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"

	"etcd-manager/internal/model"
)

const maxMessage = 400

// Exit says why etcd ended.
type Exit struct {
	// Message is etcd's own last error, on one line, or else its exit status.
	Message string
	// Fault is empty unless it is certain that the data can no longer serve.
	Fault model.Fault
	// Disputed means that its data differs from one peer's, and either may be wrong.
	Disputed bool
}

// story keeps the little of etcd's output that can explain its end.
type story struct {
	// fatal is the first line that announced the end. Only it can name a fault:
	// other lines may quote users' keys, or speak of other members.
	fatal string
	// complaint is the latest warning or error, unless routine lines followed it.
	complaint string
	// troubled is set if the machine failed etcd, which can look like damaged data.
	troubled bool
	// disagreeing counts the peers whose data differed at the start.
	disagreeing int
}

func (s *story) hear(l line) {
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
	s.troubled = s.troubled || containsAny(text, "no space left on device", "disk quota exceeded", "input/output error",
		"read-only file system", "cannot allocate memory", "out of memory", "too many open files")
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
func (s *story) exit(status string, exited bool, dataDir string) Exit {
	if !exited {
		return Exit{Message: cmp.Or(oneLine(s.fatal), status)}
	}
	return Exit{Message: cmp.Or(oneLine(s.fatal), oneLine(s.complaint), status), Fault: s.fault(dataDir), Disputed: s.disagreeing == 1}
}

func (s *story) fault(dataDir string) model.Fault {
	switch {
	case containsAny(s.fatal, "has been permanently removed from the cluster", "has already been bootstrapped"):
		return model.FaultRemoved
	case s.troubled || containsAny(s.fatal, "permission denied", "operation not permitted"):
		return ""
	case strings.Contains(s.fatal, "tocommit(") && strings.Contains(s.fatal, "is out of range"):
		return model.FaultRolledBack
	case strings.Contains(s.fatal, "found data inconsistency with peers"):
		// A sound member fails this check too when one peer is the corrupt one.
		if s.disagreeing >= 2 {
			return model.FaultCorrupt
		}
	case isDamage(s.fatal) || confirmsDamage(s.fatal, dataDir):
		return model.FaultCorrupt
	}
	return ""
}

func isDamage(text string) bool {
	return containsAny(text,
		// The write-ahead log.
		"crc mismatch", "wal: slice bounds out of range", "wal: max entry size limit exceeded", "wal: snapshot not found",
		// The database.
		"invalid database", "checksum error", "file size too small", "freepages: failed to get all reachable pages",
		"invalid freelist page", "invalid page type", "assertion failed: Page expected to be",
		"has unexpected type/flags", "failed to find database snapshot file",
	)
}

// confirmsDamage reads the data itself after a crash that could also be a bug or a failing disk.
func confirmsDamage(text, dataDir string) bool {
	switch {
	case text == "fatal error: fault":
		_, err := StorageVersion(dataDir)
		return errors.Is(err, errCutShort)
	case containsAny(text, "cannot use none as id", "nil pointer dereference", "proto:"):
		_, err := LogPosition(dataDir)
		return errors.Is(err, ErrDamaged) || errors.Is(err, proto.Error)
	}
	return false
}

func oneLine(text string) string {
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
	if len(text) > maxMessage {
		text = text[:maxMessage] + "..."
	}
	return strings.ToValidUTF8(text, "")
}
