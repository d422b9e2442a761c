package text

import (
	"strings"
	"testing"
	"time"
)

func TestParseTime(t *testing.T) {
	now := time.Date(2026, 3, 4, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"2026-03-04T10:20:30Z":             "2026-03-04T10:20:30Z",
		" 2026-03-04t10:20:30.25z\r\n":     "2026-03-04T10:20:30.25Z",
		"2026-03-04 10:20:30+01:00":        "2026-03-04T09:20:30Z",
		"2026-03-04 10:20 -0530":           "2026-03-04T15:50:00Z",
		"2026-03-04  9:20 UTC":             "2026-03-04T09:20:00Z",
		"2026-03-04 10:20:30+02":           "2026-03-04T08:20:30Z",
		"2026-03-04 10:20:30.5 +0100 CET":  "2026-03-04T09:20:30.5Z",
		"now":                              "2026-03-04T12:00:00Z",
		"10m ago":                          "2026-03-04T11:50:00Z",
		"1h30m ago":                        "2026-03-04T10:30:00Z",
		"2 days 1.5 Hours ago":             "2026-03-02T10:30:00Z",
		"2026-03-04 10:20:30":              "ambiguous: end it with Z",
		"2026-03-04 10:20 CST":             "ambiguous: end it with Z",
		"2026-03-04":                       "ambiguous: add the time",
		"10m":                              `ambiguous: write "10m ago"`,
		"03/04/2026 10:20":                 "not understood",
		"":                                 "not understood",
		"ago":                              "not understood",
		"-10m ago":                         "not understood",
		"1 month ago":                      "not understood",
		"99999999999999 days ago":          "not understood",
		"2026-02-30T10:20:30Z":             "out of range",
		"0001-01-01T00:00:00Z":             "out of range",
		strings.Repeat("1s", 1000) + "ago": "too long",
	} {
		got, err := ParseTime(text, now)
		if err == nil && got.UTC().Format(time.RFC3339Nano) != want || err != nil && (want[0] == '2' || !strings.Contains(err.Error(), want)) {
			t.Errorf("ParseTime(%.50q) = %s, %v; want %s", text, got, err, want)
		}
	}
}

func FuzzParseTime(f *testing.F) {
	for _, seed := range []string{"2026-03-04 10:20:30.5 +0100 CET", "2026-03-04T10:20Z", "1h30m ago"} {
		f.Add(seed)
	}
	now := time.Date(2026, 3, 4, 12, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := ParseTime(text, now); err == nil && (got.IsZero() || strings.HasSuffix(text, "ago") && got.After(now)) {
			t.Errorf("ParseTime(%q) = %s", text, got)
		}
	})
}
