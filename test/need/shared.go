package need

import (
	"os"
	"path/filepath"
	"testing"
)

// firstDir is where go test started the package, before any test could leave it.
var firstDir, _ = os.Getwd()

// Checkout is the top of the checkout.
func Checkout() string {
	dir := firstDir
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}

// FindShared gives the path of a file in ../shared/testdata, beside the checkout,
// and whether it is there. That folder has the files that others wrote, such as a
// cloud's API description, which this repository does not carry.
func FindShared(name string) (path string, found bool) {
	path = filepath.Join(Checkout(), "..", "shared", "testdata", name)
	_, err := os.Stat(path)
	return path, err == nil
}

// Shared requires a file in ../shared/testdata, and returns where it is.
func Shared(t testing.TB, name string) string {
	t.Helper()
	path, found := FindShared(name)
	if !found {
		Missing(t, "the file ../shared/testdata/"+name)
	}
	return path
}
