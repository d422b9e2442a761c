package etcd

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"
)

const (
	maxLine    = 32 << 10
	queueLines = 256
)

// line is one line of etcd's output. Level is empty for plain text, which
// comes from Go's runtime or from the parsing of settings.
type line struct {
	level, message string
	fields         map[string]string
}

func parseLine(text []byte) line {
	var raw map[string]json.RawMessage
	if json.Unmarshal(text, &raw) != nil || raw["level"] == nil {
		if rest, ok := bytes.CutPrefix(text, []byte(`{"level":"`)); ok { // Cut short.
			level, _, _ := bytes.Cut(rest, []byte(`"`))
			return line{level: string(level), message: string(text)}
		}
		return line{message: string(text)}
	}
	fields := make(map[string]string, len(raw))
	for key, value := range raw {
		var s string
		if json.Unmarshal(value, &s) != nil {
			s = string(value)
		}
		fields[key] = s
	}
	l := line{level: fields["level"], message: fields["msg"], fields: fields}
	for _, key := range []string{"level", "msg", "ts", "caller", "stacktrace", "variable-value"} {
		delete(fields, key)
	}
	// etcd prints a variable that it does not know with its value, which may be a secret.
	if entry, ok := fields["environment-variable"]; ok {
		fields["environment-variable"], _, _ = strings.Cut(entry, "=")
	}
	return l
}

// output takes what etcd prints. Write never blocks: when our own log cannot
// keep up, lines are counted and dropped, but the exitLog still hears them all.
type output struct {
	log     klog.Logger
	muted   bool // Warnings are heard, and not logged.
	partial []byte
	exitLog exitLog
	queue   chan line
	dropped atomic.Int64
	flushed chan struct{}
}

func newOutput(log klog.Logger) *output {
	o := &output{log: log, queue: make(chan line, queueLines), flushed: make(chan struct{})}
	go o.forward()
	return o
}

func (o *output) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		o.partial = append(o.partial, piece[:min(len(piece), maxLine-len(o.partial))]...)
		if piece[len(piece)-1] == '\n' {
			o.endLine()
		}
	}
	return len(data), nil
}

func (o *output) endLine() {
	text := bytes.TrimSpace(o.partial)
	o.partial = o.partial[:0]
	if len(text) == 0 {
		return
	}
	l := parseLine(text)
	o.exitLog.hear(l)
	if l.routine() && !o.log.V(2).Enabled() || o.muted && l.level == "warn" {
		return
	}
	select {
	case o.queue <- l:
	default:
		o.dropped.Add(1)
	}
}

func (l line) routine() bool { return l.level == "info" || l.level == "debug" }

func (o *output) forward() {
	defer close(o.flushed)
	for l := range o.queue {
		var pairs []any
		if l.level != "" {
			pairs = append(pairs, "level", l.level)
		}
		for _, key := range slices.Sorted(maps.Keys(l.fields)) {
			pairs = append(pairs, key, l.fields[key])
		}
		switch {
		case l.routine():
			o.log.V(2).Info(l.message, pairs...)
		case l.level == "warn":
			o.log.Info(l.message, pairs...)
		default:
			o.log.Error(nil, l.message, pairs...)
		}
		if len(o.queue) == 0 && o.dropped.Load() > 0 {
			o.log.Info("Dropped lines that came faster than the log took them", "lines", o.dropped.Swap(0))
		}
	}
}

func (o *output) close() {
	o.endLine()
	close(o.queue)
	select {
	case <-o.flushed:
	case <-time.After(flushLimit):
	}
}
