//go:build crashpoints

package fsutil

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
	"unicode"
)

// writing counts the writes that are between their two points, and those that failed.
var writing atomic.Int32

// CrashPoint marks the moment before or after a durable write to file. It appends
// the point's name to the file $CRASHPOINT_JOURNAL. The process then dies if the
// name contains $CRASHPOINT, or if that is "new" and the journal lacked the name.
// $CRASHPOINT_ONLY limits the new points to those that contain one of its words.
func CrashPoint(when, file string) {
	journal, chosen := os.Getenv("CRASHPOINT_JOURNAL"), os.Getenv("CRASHPOINT")
	if journal == "" && chosen == "" {
		return
	}
	name := fmt.Sprintf("%s %s in %s holding %s\n", when, stableName(file), callers(), shapeOf(file))
	die := chosen != "" && strings.Contains(name, chosen)
	if journal != "" {
		if passed := appendLine(journal, name); chosen == "new" {
			only := strings.Split(os.Getenv("CRASHPOINT_ONLY"), " ")
			die = !strings.Contains(passed, name) && slices.ContainsFunc(only, func(word string) bool { return strings.Contains(name, word) })
		}
	}
	if when == "after" {
		writing.Add(-1)
	} else if !die {
		writing.Add(1)
	}
	if die {
		// A write on another goroutine gets to its own point first, or a walk would
		// never meet the "after" of one that is made only once.
		for limit := time.Now().Add(time.Second); writing.Load() > 0 && time.Now().Before(limit); {
			<-time.After(time.Millisecond)
		}
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}

// appendLine returns what the file held before.
func appendLine(file, line string) string {
	before, _ := os.ReadFile(file)
	f, err := os.OpenFile(file, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err == nil {
		defer f.Close()
		_, err = f.WriteString(line)
	}
	if err != nil {
		panic(fmt.Errorf("$CRASHPOINT_JOURNAL: %w", err))
	}
	return string(before)
}

// stableName is the end of a path, with a star for each token, time or number.
func stableName(file string) string {
	parts := strings.Split(file, "/")
	parts = parts[max(0, len(parts)-3):]
	for i, part := range parts {
		if strings.ContainsFunc(part, func(r rune) bool { return unicode.IsDigit(r) || unicode.IsUpper(r) }) {
			parts[i] = "*"
		}
	}
	return path.Join(parts...)
}

// callers names the nearest functions of ours that led to the write.
func callers() string {
	pcs := make([]uintptr, 32)
	frames := runtime.CallersFrames(pcs[:runtime.Callers(1, pcs)])
	var names []string
	for more := true; more && len(names) < 3; {
		var f runtime.Frame
		f, more = frames.Next()
		plumbing := slices.ContainsFunc([]string{"/fsutil.", "/store.", ".func"}, func(part string) bool { return strings.Contains(f.Function, part) })
		if strings.HasPrefix(f.Function, "etcd-manager/") && !plumbing {
			names = append(names, path.Ext(strings.TrimSuffix(f.Function, "[...]"))[1:])
		}
	}
	return strings.Join(names, "<")
}

// shapeOf tells apart the writes that one function makes to one JSON file, such as
// a promise and an acceptance, by the fields that the file has. Values would make
// every write a new point, and a walk through them endless.
func shapeOf(file string) string {
	if path.Ext(file) != ".json" {
		return "-"
	}
	data, err := ReadFile(file, maxJSONFile)
	if err != nil {
		return "nothing"
	}
	return fmt.Sprintf("%.4x", sha256.Sum256([]byte(fields(data, 2))))
}

func fields(data json.RawMessage, depth int) string {
	var object map[string]json.RawMessage
	if depth == 0 || json.Unmarshal(data, &object) != nil {
		return ""
	}
	var out strings.Builder
	for _, key := range slices.Sorted(maps.Keys(object)) {
		fmt.Fprintf(&out, "%s{%s}", key, fields(object[key], depth-1))
		if key == "state" { // Of a command's result.
			out.Write(object[key])
		}
	}
	return out.String()
}
