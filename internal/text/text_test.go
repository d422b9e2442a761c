package text

import (
	"math"
	"os/exec"
	"testing"
	"time"
)

func TestFormats(t *testing.T) {
	names := []string{"status", "get", "v", "list-backups", "cluster-name"}
	for _, c := range [][2]string{
		{Clean("a\x1b[2J\r\nb\u009b\u202ec\tdé"), "a[2J bc dé"},
		{CleanLines("a\x07\nb"), "a\nb"},
		{Count(0, "key"), "0 keys"}, {Count(1, "key"), "1 key"},
		{Age(-time.Second), "0s"}, {Age(119 * time.Second), "119s"}, {Age(3 * time.Hour), "3h"}, {Age(72 * time.Hour), "3d"},
		{Size(1023), "1023 B"}, {Size(3 << 19), "1.5 MiB"}, {Size(math.MaxInt64), "8.0 EiB"},
		{Nearest("stauts", names), "status"}, {Nearest("list", names), "list-backups"}, {Nearest("x", names), ""}, {Nearest("frobnicate", names), ""},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestShellQuoteSurvivesAShell(t *testing.T) {
	for _, word := range []string{"/plain/path", "", "it's a $HOME `x` \"*\" \\", "a;b", "~"} {
		out, err := exec.Command("sh", "-c", "printf '[%s]' "+ShellQuote(word)).Output()
		if err != nil || string(out) != "["+word+"]" {
			t.Errorf("%q came back as %q, %v", word, out, err)
		}
	}
}
