package request

import (
	"strings"
	"testing"
	"time"
)

var noonInParis = time.Date(2026, 12, 25, 12, 0, 0, 0, time.FixedZone("CET", 3600))

func TestParseTime(t *testing.T) {
	want := time.Date(2026, 12, 25, 9, 30, 0, 0, time.UTC)
	for _, typed := range []string{
		"2026-12-25T09:30:00Z", " 2026-12-25t09:30:00.000z\r\n", "2026-12-25 09:30:00Z", "2026-12-25  9:30 UTC",
		"2026-12-25T10:30:00+01:00", "2026-12-25 10:30 +01", "2026-12-25 04:00:00 -0530", "2026-12-25 10:30:00 +0100 CET",
		"90m ago", "1h30m ago", "1.5 hours ago", "1 hour, 30 min ago", "5400s AGO", "0.0625d ago",
	} {
		if got, err := ParseTime(typed, noonInParis); err != nil || !got.Equal(want) {
			t.Errorf("%q gave %v, %v", typed, got, err)
		}
	}
	if got, err := ParseTime("2026-12-25 09:30", noonInParis.UTC()); err != nil || !got.Equal(want) {
		t.Errorf("with no zone, on a machine in UTC: %v, %v", got, err)
	}
}

func TestParseTimeRefuses(t *testing.T) {
	for typed, want := range map[string]string{
		"2026-12-25 09:30":                "add Z for UTC, or +01:00 for local time",
		"2026-12-25 09:30 CST":            "several things",
		"2026-02-30T09:30:00Z":            "out of range",
		"0001-01-01T00:00:00Z":            "out of range",
		"2026-12-25":                      "one meaning",
		"01/02/2026 09:30":                "one meaning",
		"09:30":                           "one meaning",
		"10m":                             "one meaning",
		"10 ago":                          "one meaning",
		"1,5h ago":                        "one meaning",
		"2 months ago":                    "one meaning",
		"-5m ago":                         "one meaning",
		"999999d ago":                     "one meaning",
		"":                                "one meaning",
		strings.Repeat("1s", 99) + " ago": "one meaning",
	} {
		if got, err := ParseTime(typed, noonInParis); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, %v; want %q", typed, got, err, want)
		}
	}
}

func FuzzParseTime(f *testing.F) {
	f.Add("2026-12-25 10:30:00.5 +0100 CET")
	f.Add("1 hour, 30m ago")
	f.Fuzz(func(t *testing.T, typed string) {
		got, err := ParseTime(typed, noonInParis)
		if err != nil {
			return
		}
		if got.IsZero() || strings.HasSuffix(typed, "ago") && got.After(noonInParis) {
			t.Fatalf("%q gave %v", typed, got)
		}
	})
}
