// Package logtail keeps the daemon's latest log lines in memory, wherever its log goes.
package logtail

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"

	"etcd-manager/internal/redact"
	"etcd-manager/internal/text"
)

const (
	// maxBytes is for the manager's lines, and again for etcd's, so that neither pushes the other out.
	maxBytes = 64 << 10
	maxField = 2000
)

// Tail is safe for concurrent use. It takes memory only as lines come.
type Tail struct {
	redactor *redact.Redactor

	mu        sync.Mutex
	own, etcd ring
}

// New makes an empty tail.
func New(redactor *redact.Redactor) *Tail { return &Tail{redactor: redactor} }

type ring struct {
	lines []string
	bytes int
}

func (r *ring) add(line string) {
	r.lines, r.bytes = append(r.lines, line), r.bytes+len(line)
	for r.bytes > maxBytes {
		r.bytes -= len(r.lines[0])
		r.lines[0], r.lines = "", r.lines[1:]
	}
}

// Lines are in order of time, and hold no secret and no value of etcd's.
func (t *Tail) Lines() []string {
	t.mu.Lock()
	lines := slices.Concat(t.own.lines, t.etcd.lines)
	t.mu.Unlock()
	slices.Sort(lines)
	for i := range lines {
		lines[i] = t.redactor.Text(lines[i])
	}
	return lines
}

// Tee returns a logger that writes to both log and the tail.
func (t *Tail) Tee(log logr.Logger) logr.Logger {
	return log.WithSink(sink{LogSink: log.WithCallDepth(1).GetSink(), tail: t})
}

type sink struct {
	logr.LogSink
	tail   *Tail
	isEtcd bool
}

// Enabled is spelled out, so that it is as deep in the stack as the others.
func (s sink) Enabled(level int) bool { return s.LogSink.Enabled(level) }

func (s sink) Info(level int, message string, pairs ...any) {
	s.LogSink.Info(level, message, pairs...)
	s.keep("INFO", message, pairs)
}

func (s sink) Error(err error, message string, pairs ...any) {
	s.LogSink.Error(err, message, pairs...)
	if err != nil {
		pairs = append([]any{"err", err}, pairs...)
	}
	s.keep("ERROR", message, pairs)
}

// WithValues keeps none for the tail: they name the cluster and the member, which a tail does not mix.
func (s sink) WithValues(pairs ...any) logr.LogSink {
	for pair := range slices.Chunk(pairs, 2) {
		s.isEtcd = s.isEtcd || len(pair) == 2 && pair[0] == "source" && pair[1] == "etcd"
	}
	s.LogSink = s.LogSink.WithValues(pairs...)
	return s
}

func (s sink) WithName(name string) logr.LogSink {
	s.LogSink = s.LogSink.WithName(name)
	return s
}

func (s sink) keep(level, message string, pairs []any) {
	to := &s.tail.own
	if s.isEtcd {
		to, message = &s.tail.etcd, "etcd: "+etcdMessage(message)
	}
	var line strings.Builder
	fmt.Fprintf(&line, "%s %s %s", time.Now().UTC().Format("2006-01-02T15:04:05.000000Z"), level, s.bounded(message))
	for pair := range slices.Chunk(pairs, 2) {
		name, value := fmt.Sprint(pair[0]), fmt.Sprintf("%+v", pair[len(pair)-1])
		if s.isEtcd && !harmless(name, value) {
			value = redact.Mark
		}
		fmt.Fprintf(&line, " %s=%q", s.bounded(name), s.bounded(value))
	}
	s.tail.mu.Lock()
	defer s.tail.mu.Unlock()
	to.add(strings.Clone(line.String()))
}

// bounded redacts before it cuts, since half a secret is not found.
func (s sink) bounded(value string) string {
	if len(value) > maxField {
		value = fmt.Sprintf("%.*s", maxField, s.tail.redactor.Text(value))
	}
	return text.Clean(value)
}

// etcdMessage drops a line that was too long to be parsed: a request makes it so.
func etcdMessage(message string) string {
	if strings.HasPrefix(message, "{") {
		return "a line that was too long to keep"
	}
	return message
}

// harmless reports whether a field of etcd's is known to hold no request, key or value. The
// unknown is left out, since each release of etcd has fields of its own.
func harmless(name, value string) bool {
	name = strings.NewReplacer("_", "-", " ", "-").Replace(strings.ToLower(name))
	last := name[strings.LastIndex(name, "-")+1:]
	if slices.Contains([]string{"key", "value", "request", "response", "content", "password", "token"}, last) {
		return false
	}
	_, notNumber := strconv.ParseFloat(value, 64)
	_, notDuration := time.ParseDuration(value)
	_, notBool := strconv.ParseBool(value)
	return notNumber == nil || notDuration == nil || notBool == nil || slices.Contains([]string{
		"level", "logger", "error", "id", "url", "urls", "addr", "address", "name", "path", "dir", "version", "size", "type", "time", "to", "from", "member", "leader",
	}, last)
}
