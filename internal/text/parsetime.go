package text

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const timeExamples = `write it like 2026-01-02T15:04:05Z, "2026-01-02 15:04 +01:00" or "10m ago"`

// ParseTime reads a time as people type it: RFC 3339, the same with spaces or
// without seconds, "now", or a span such as "10m ago" or "2 hours ago". A time
// without a zone is refused, since the nodes' zone may not be the reader's.
func ParseTime(typed string, now time.Time) (time.Time, error) {
	if len(typed) > 100 {
		return time.Time{}, fmt.Errorf("time %.40q is too long: %s", typed, timeExamples)
	}
	s := strings.Join(strings.Fields(strings.ToUpper(typed)), " ")
	if s == "NOW" {
		return now, nil
	}
	span, ago := strings.CutSuffix(s, "AGO")
	if d, ok := parseSpan(span); ok && ago {
		return now.Add(-d), nil
	} else if ok {
		return time.Time{}, fmt.Errorf("time %q is ambiguous: write %q", typed, strings.TrimSpace(typed)+" ago")
	}
	m := regexp.MustCompile(`^(\d{4}-\d\d-\d\d)(?:[T ](\d\d?:\d\d)(:\d\d(?:[.,]\d+)?)?)? ?(.*)$`).FindStringSubmatch(s)
	if m == nil {
		return time.Time{}, fmt.Errorf("time %q is not understood: %s", typed, timeExamples)
	}
	date, clock, seconds, zone := m[1], m[2], m[3], m[4]
	if clock == "" {
		return time.Time{}, fmt.Errorf("time %q is ambiguous: add the time of day and a zone, like %sT15:04:05Z", typed, date)
	}
	if seconds == "" {
		seconds = ":00"
	}
	local := date + "T" + clock + seconds
	// An offset may be followed by its name, as Go and date print it.
	offset := regexp.MustCompile(`^(?:Z|UTC|GMT|([+-]\d\d)(?::?(\d\d))?(?: (?:[A-Z]{3,5}|[+-]\d+))?)$`).FindStringSubmatch(zone)
	switch {
	case offset == nil:
		return time.Time{}, fmt.Errorf("time %q is ambiguous: end it with Z for UTC, like %sZ, or with an offset, like +01:00", typed, local)
	case offset[1] == "":
		zone = "Z"
	default:
		zone = offset[1] + ":" + (offset[2] + "00")[:2]
	}
	t, err := time.Parse(time.RFC3339, local+zone)
	if err != nil || t.Year() < 1970 {
		return time.Time{}, fmt.Errorf("time %q is out of range: %s", typed, timeExamples)
	}
	return t, nil
}

// parseSpan reads "1H30M" or "2 DAYS 3 HOURS".
func parseSpan(s string) (time.Duration, bool) {
	units := map[string]time.Duration{
		"MS": time.Millisecond,
		"S":  time.Second, "SEC": time.Second, "SECOND": time.Second,
		"M": time.Minute, "MIN": time.Minute, "MINUTE": time.Minute,
		"H": time.Hour, "HR": time.Hour, "HOUR": time.Hour,
		"D": 24 * time.Hour, "DAY": 24 * time.Hour,
		"W": 7 * 24 * time.Hour, "WEEK": 7 * 24 * time.Hour,
	}
	term := regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([A-Z]+) ?`)
	var total float64
	for rest := s; rest != ""; {
		m := term.FindStringSubmatch(rest)
		if m == nil {
			return 0, false
		}
		unit, ok := units[m[2]]
		if !ok {
			unit, ok = units[strings.TrimSuffix(m[2], "S")]
		}
		n, err := strconv.ParseFloat(m[1], 64)
		if !ok || err != nil {
			return 0, false
		}
		total, rest = total+n*float64(unit), rest[len(m[0]):]
	}
	return time.Duration(total), s != "" && total < math.MaxInt64
}
