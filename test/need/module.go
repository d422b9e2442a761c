package need

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Module requires a Go module that the project does not build with, given as
// PATH@VERSION in lower case, to be in the module cache. It returns where that is.
func Module(t testing.TB, module string) string {
	t.Helper()
	Time(t)
	cache, err := exec.Command("go", "env", "GOMODCACHE").Output()
	NoError(t, err)
	dir := filepath.Join(strings.TrimSpace(string(cache)), module)
	if _, err := os.Stat(dir); err != nil {
		Missing(t, "the files of `go mod download "+module+"`")
	}
	return dir
}
