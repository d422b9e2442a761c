// Package ops tests what an operator installs: packages, image, unit, example
// configurations, alerts and dashboard.
package ops

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"sigs.k8s.io/yaml"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

func checkout(path string) string { return filepath.Join(rig.Root(), path) }

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	need.NoError(t, err)
	return string(data)
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	need.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	need.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// decode reads YAML or JSON.
func decode[T any](t *testing.T, path string) (v T) {
	t.Helper()
	need.NoError(t, yaml.Unmarshal([]byte(read(t, path)), &v))
	return v
}

// run runs a tool in the test's own environment, and returns its standard output.
func run(t *testing.T, env []string, argv ...string) string {
	t.Helper()
	out, err := rig.Command(t.Context(), append(os.Environ(), env...), argv...)
	if err != nil {
		t.Fatalf("%s %v\n%s", argv[0], err, out)
	}
	return out
}

func get(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", reply.Status, body)
	}
	return string(body), err
}
