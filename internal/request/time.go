package request

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

const (
	maxTimeLength = 100
	maxAgo        = 100 * 365 * 24 * time.Hour
	timeExamples  = `write it like 2026-12-25T09:30:00Z, "2026-12-25 10:30 +01:00" or "10m ago"`
)

var (
	// The groups are date, clock and zone. Go prints a zone's name after its offset.
	instantPattern = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)[T _](\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?) ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?(?: [A-Z]{3,5})?|[A-Z]{3,5})?$`)
	amountPattern  = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)(?:,? |$|(\d))`)
)

// ParseTime reads a moment as people type it. One without a zone is accepted
// only where now's zone is UTC, so that both readings agree.
func ParseTime(typed string, now time.Time) (time.Time, error) {
	s := strings.ToUpper(strings.Join(strings.Fields(typed), " "))
	if len(typed) > maxTimeLength {
		s = ""
	}
	if amounts, ok := strings.CutSuffix(s, " AGO"); ok {
		if d, ok := parseAmounts(strings.ToLower(amounts)); ok {
			return now.Add(-d).UTC(), nil
		}
	}
	m := instantPattern.FindStringSubmatch(s)
	if m == nil {
		return time.Time{}, fmt.Errorf("%.100q is not a time with one meaning: %s", typed, timeExamples)
	}
	date, clock := m[1], m[2]
	if strings.Count(clock, ":") == 1 {
		clock += ":00"
	}
	zone, _, _ := strings.Cut(strings.ReplaceAll(m[3], ":", ""), " ")
	offset := "+0000"
	switch {
	case strings.ContainsAny(zone, "+-"):
		offset = (zone + "00")[:len(offset)]
	case zone != "" && zone != "Z" && zone != "UTC" && zone != "GMT":
		return time.Time{}, fmt.Errorf("the zone in %q can mean several things: write Z for UTC, or an offset like +01:00", typed)
	}
	t, err := time.Parse("2006-01-02 15:04:05-0700", date+" "+clock+offset)
	if err != nil || t.UTC().Year() < 1970 || t.UTC().Year() > 9999 {
		return time.Time{}, fmt.Errorf("%q has a date, time or offset out of range: %s", typed, timeExamples)
	}
	if local := t.In(now.Location()).Format("-07:00"); zone == "" && local != "+00:00" {
		return time.Time{}, fmt.Errorf("%q could be UTC or local time: add Z for UTC, or %s for local time", typed, local)
	}
	return t.UTC(), nil
}

// parseAmounts adds up text like "1h30m" or "2 days, 3 hours".
func parseAmounts(s string) (total time.Duration, ok bool) {
	for s != "" {
		m := amountPattern.FindStringSubmatch(s)
		if m == nil {
			return 0, false
		}
		unit, factor := m[2][:1], time.Duration(1)
		if unit == "d" {
			unit, factor = "h", 24
		}
		d, err := time.ParseDuration(m[1] + unit)
		if err != nil || d > (maxAgo-total)/factor {
			return 0, false
		}
		total, s = total+d*factor, s[len(m[0])-len(m[3]):]
	}
	return total, true
}
