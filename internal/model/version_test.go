package model

import (
	"strings"
	"testing"
)

func mustVersion(t *testing.T, text string) Version {
	t.Helper()
	v, err := ParseVersion(text)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestParseVersion(t *testing.T) {
	for text, want := range map[string]Version{"3.6.18": {3, 6, 18}, " v3.5.0\r\n": {3, 5, 0}, "": {}} {
		if got := mustVersion(t, text); got != want {
			t.Errorf("%q reads as %v, want %v", text, got, want)
		}
	}
	for _, text := range []string{"3.6", "3.6.18.1", "3.6.x", "3.6.-1", "0.0.0", "latest", "3.6.0-rc.1", "3.6.99999999"} {
		if v, err := ParseVersion(text); err == nil {
			t.Errorf("%q reads as %v, want an error", text, v)
		}
	}
}

func FuzzParseVersion(f *testing.F) {
	for _, seed := range []string{"3.6.18", "v3.5.0", " ", "3..1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if v, err := ParseVersion(text); err == nil && mustVersion(t, v.String()) != v {
			t.Errorf("%q does not survive being written", text)
		}
	})
}

func TestVersionsCompareByNumber(t *testing.T) {
	older, newer := Version{3, 5, 9}, Version{3, 5, 26}
	if older.Compare(newer) >= 0 || older.CompareMinor(newer) != 0 || newer.Compare(Version{3, 6, 0}) >= 0 {
		t.Error("3.5.9, 3.5.26 and 3.6.0 are out of order")
	}
}

func TestCanOpen(t *testing.T) {
	for _, c := range []struct{ binary, last, storage, refusal string }{
		{"3.6.18", "3.6.20", "3.6.0", ""},
		{"3.6.18", "3.5.26", "", ""},
		{"3.5.37", "3.6.18", "3.5.0", ""},
		{"3.6.18", "3.5.25", "", "run 3.5.26 or later first"},
		{"3.7.5", "3.6.10", "3.6.0", "run 3.6.11 or later first"},
		{"3.7.5", "3.5.37", "", "one minor version at a time"},
		{"3.5.37", "3.6.18", "3.6.0", "was not downgraded"},
	} {
		err := CanOpen(mustVersion(t, c.binary), mustVersion(t, c.last), mustVersion(t, c.storage))
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestResolve(t *testing.T) {
	installed := func(nominal, actual string) Binary {
		return Binary{Nominal: mustVersion(t, nominal), Actual: mustVersion(t, actual), Path: nominal}
	}
	binaries := []Binary{
		{Nominal: Version{3, 7, 5}, Actual: Version{3, 7, 5}},
		installed("3.5.1", "3.5.21"), installed("3.5.30", "3.5.30"), installed("3.5.37", "3.5.37"), installed("3.7.1", "3.7.1"),
	}
	for want, actual := range map[string]string{
		"3.5.30": "3.5.30", // By name.
		"3.5.1":  "3.5.21", // A link to another patch.
		"3.5.2":  "3.5.37", // The newest patch.
		"3.7.5":  "3.7.5",  // The built-in one, being exact.
		"3.7.2":  "3.7.1",  // Else installed before built in.
		"":       "3.7.5",
		"3.6.18": "",
	} {
		if b, found := Resolve(binaries, mustVersion(t, want)); b.Actual.String() != actual || found != (actual != "") {
			t.Errorf("%q resolves to %q (found: %t), want %q", want, b.Actual, found, actual)
		}
	}
}
