package text

import "testing"

func TestDecode(t *testing.T) {
	for _, c := range []struct {
		saved, want string
		utf16       bool
	}{
		{"", "", false},
		{"é\r\n", "é\r\n", false},
		{"\xe9\xff", "\xe9\xff", false},
		{BOM, "", false},
		{BOM + "é", "é", false},
		{"\xff\xfea\x00\xe9\x00", "aé", true},
		{"\xfe\xff\x00a\x00\xe9", "aé", true},
	} {
		if got := string(Decode([]byte(c.saved))); got != c.want || IsUTF16([]byte(c.saved)) != c.utf16 {
			t.Errorf("%q was read as %q, want %q and UTF-16 %t", c.saved, got, c.want, c.utf16)
		}
	}
}

func TestTrimLines(t *testing.T) {
	for _, saved := range []string{"a\n\nb", BOM + " a \t\r\n\r\n" + BOM + "b\r\n", "\xff\xfea\x00\r\x00\n\x00\n\x00b\x00"} {
		if got := string(TrimLines([]byte(saved))); got != "a\n\nb\n" {
			t.Errorf("%q was read as %q", saved, got)
		}
	}
}
