//go:build linux

package faults

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"etcd-manager/backup"
	"etcd-manager/test/need"
)

const (
	day = 24 * time.Hour
	// redatedSegments is how much of the change log a wrong clock has written.
	redatedSegments = 5
)

// wrongClock makes each store look as if its last snapshot and segments came from a node
// whose clock is off: ahead in one, and behind in the other. The machines share one kernel,
// whose clock no test may set, and Go programs ignore libfaketime.
func (s *soak) wrongClock(at target) func() {
	by := []time.Duration{day + time.Hour, 3 * 365 * day, 10 * time.Minute}[at.variant(3)]
	for _, c := range s.clusters {
		by = by.Abs()
		if c != at.cluster {
			by = -by
		}
		var written []backup.Info
		for _, b := range s.backups(c) {
			if !s.redated[b.Name] {
				written = append(written, b)
			}
		}
		if len(written) > 0 {
			s.redateSnapshot(c, slices.MaxFunc(written, func(a, b backup.Info) int { return a.Time.Compare(b.Time) }), by)
		}
		segments, err := filepath.Glob(filepath.Join(s.storeDir(c), "changelog", "*", "*.log.gz"))
		need.NoError(s.T, err)
		segments = slices.DeleteFunc(segments, func(path string) bool { return s.redated[path] })
		slices.SortFunc(segments, func(a, b string) int { return strings.Compare(lastField(a), lastField(b)) })
		for _, path := range segments[max(0, len(segments)-redatedSegments):] {
			s.redateSegment(path, by)
		}
	}
	return nil
}

func lastField(segment string) string { return segment[strings.LastIndexByte(segment, '-'):] }

// redateSnapshot follows docs/reference/formats.md. The new folder appears whole, before the old goes.
func (s *soak) redateSnapshot(c *cluster, b backup.Info, by time.Duration) {
	s.T.Helper()
	const layout = "2006-01-02T15:04:05Z"
	named, err := time.Parse(layout, b.Name[:len(layout)])
	need.NoError(s.T, err)
	name, then := named.Add(by).Format(layout)+b.Name[len(layout):], b.Time.Add(by)
	dates := strings.NewReplacer(
		b.Name, name,
		fmt.Sprint(b.Time.UnixNano()), fmt.Sprint(then.UnixNano()),
		b.Time.Format(time.RFC3339Nano), then.Format(time.RFC3339Nano),
		fmt.Sprintf(`"%d"`, b.Time.Unix()), fmt.Sprintf(`"%d"`, then.Unix()),
	)
	old, next := filepath.Join(s.storeDir(c), b.Name), filepath.Join(s.scratch, name)
	files, err := os.ReadDir(old)
	need.NoError(s.T, errors.Join(err, os.Mkdir(next, 0o700)))
	for _, f := range files {
		data, err := os.ReadFile(filepath.Join(old, f.Name()))
		if errors.Is(err, os.ErrNotExist) {
			continue // It was the pending mark.
		}
		need.NoError(s.T, err)
		if !strings.HasSuffix(f.Name(), ".gz") {
			data = []byte(dates.Replace(string(data)))
		}
		s.writeDated(filepath.Join(next, dates.Replace(f.Name())), data, then)
	}
	need.NoError(s.T, os.Rename(next, filepath.Join(s.storeDir(c), name)))
	need.NoError(s.T, errors.Join(os.Rename(old, next), os.RemoveAll(next)))
	s.redated[name] = true
}

func (s *soak) redateSegment(path string, by time.Duration) {
	s.T.Helper()
	fields := strings.Split(strings.TrimSuffix(filepath.Base(path), ".log.gz"), "-")
	var then time.Time
	for i := 2; i < 4; i++ {
		nanoseconds, err := strconv.ParseInt(fields[i], 10, 64)
		need.NoError(s.T, err)
		then = time.Unix(0, nanoseconds).Add(by)
		fields[i] = fmt.Sprint(then.UnixNano())
	}
	data, err := os.ReadFile(path)
	need.NoError(s.T, err)
	in, err := gzip.NewReader(bytes.NewReader(data))
	need.NoError(s.T, err)
	plain, err := io.ReadAll(in)
	need.NoError(s.T, err)
	var packed bytes.Buffer
	out := gzip.NewWriter(&packed)
	out.Header = in.Header
	_, err = out.Write(shiftTransactions(plain, by))
	need.NoError(s.T, errors.Join(err, out.Close()))

	next, renamed := filepath.Join(s.scratch, "segment"), filepath.Join(filepath.Dir(path), strings.Join(fields, "-")+".log.gz")
	s.writeDated(next, packed.Bytes(), then)
	need.NoError(s.T, os.Rename(next, renamed))
	need.NoError(s.T, os.Remove(path))
	s.redated[renamed] = true
}

func (s *soak) writeDated(path string, data []byte, at time.Time) {
	s.T.Helper()
	need.NoError(s.T, errors.Join(os.WriteFile(path, data, 0o600), os.Chtimes(path, at, at)))
}

// shiftTransactions copies a segment's content, and moves the time of each transaction.
func shiftTransactions(in []byte, by time.Duration) []byte {
	var out []byte
	raw := func(n int64) { out, in = append(out, in[:n]...), in[n:] }
	shifted := func(by time.Duration) int64 {
		v, n := binary.Varint(in)
		out, in = binary.AppendVarint(out, v+int64(by)), in[n:]
		return v
	}
	number := func() int64 { return shifted(0) }
	numbers := func(count int64) {
		for range count {
			number()
		}
	}
	raw(int64(len("ETCDMLOG")))
	number()      // The format.
	raw(number()) // The token.
	first, last := number(), number()
	numbers(2 * number()) // The leases.
	for range last - first + 1 {
		shifted(by)
		number() // Whether it was seen late.
		for range number() {
			deleted := number() == 1
			raw(number())
			if !deleted {
				raw(number())
				numbers(3)
			}
		}
	}
	return append(out, in...)
}
