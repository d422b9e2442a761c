package docs

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestEveryCauseHasARow(t *testing.T) {
	var codes []string
	for _, file := range productFiles(t) {
		codes = append(codes, matches(`FlawCode\s*(?:= |\()"(.*?)"`, prose(t, file))...)
	}
	rows := matches("(?m)^\\| `(.*?)` \\|", prose(t, "docs/reference/status.md"))
	for _, code := range codes {
		if !slices.Contains(rows, code) {
			t.Errorf("docs/reference/status.md has no row for the cause %s", code)
		}
	}
	if len(rows) != len(codes) || len(codes) == 0 {
		t.Errorf("docs/reference/status.md has %d rows for %d causes", len(rows), len(codes))
	}
}

func TestNoVerdictIsGivenWithoutACause(t *testing.T) {
	bare := regexp.MustCompile(`Verdict(, [\w.]+)*( =|:) +(model\.)?(Degraded|Down)\b|\.(Degrade|AsDown|AsDegraded)\("|Flaw\{(Code: )?"`)
	for _, file := range productFiles(t) {
		if found := bare.FindString(prose(t, file)); found != "" && file != "internal/model/flaw.go" {
			t.Errorf("%s has %q: call Degrade or AsDown with a model.FlawCode", file, found)
		}
	}
}

func productFiles(t *testing.T) []string {
	return slices.DeleteFunc(files(t, ".go"), func(file string) bool {
		return strings.HasSuffix(file, "_test.go") || strings.HasPrefix(file, "test/")
	})
}

// matches lists what the pattern's one group matches.
func matches(pattern, text string) (all []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		all = append(all, match[1])
	}
	return all
}
