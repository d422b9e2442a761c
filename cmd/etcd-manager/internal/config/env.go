package config

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"etcd-manager/internal/fsutil"
)

var (
	lineBreak  = regexp.MustCompile(`\r\n?|\n`)
	assignment = regexp.MustCompile(`^(?:export\s+)?([A-Za-z_][A-Za-z0-9_]*)\s*=([^\x00]*)$`)
	quoted     = regexp.MustCompile(`^(?:"(.*?)"|'(.*?)')(?:\s+#.*)?$`)
	comment    = regexp.MustCompile(`\s+#.*$`)
)

// WithEnvFile adds a file's variables, if one is named, to an environment.
func WithEnvFile(environ []string, path string) ([]string, error) {
	if path == "" {
		return mergeEnv(environ, nil), nil
	}
	data, err := fsutil.ReadText(path, maxFileSize)
	if err != nil {
		return nil, fmt.Errorf("--env-file: %w", err)
	}
	added, err := parseEnv(path, string(data))
	if err != nil {
		return nil, fmt.Errorf("--env-file: %w", err)
	}
	return mergeEnv(environ, added), nil
}

// Export makes env the process's environment. Our packages take theirs as a value, but
// Go and the AWS SDK read proxies, CA bundles and profiles only from there.
func Export(env []string) error {
	current := os.Environ()
	for _, entry := range current {
		if name, _, _ := strings.Cut(entry, "="); !slices.Contains(env, entry) {
			if err := os.Unsetenv(name); err != nil {
				return fmt.Errorf("unsetting %s: %w", name, err)
			}
		}
	}
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); name != "" && os.Getenv(name) != value {
			if err := os.Setenv(name, value); err != nil {
				return fmt.Errorf("setting %s: %w", name, err)
			}
		}
	}
	return nil
}

// parseEnv reads KEY=VALUE lines. Nothing is expanded, and an error never
// quotes a line, which may hold a secret.
func parseEnv(name, content string) (env []string, err error) {
	for i, line := range lineBreak.Split(content, -1) {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		m := assignment.FindStringSubmatch(line)
		if m == nil {
			return nil, fmt.Errorf("%s:%d: not a variable: write KEY=VALUE, or start a comment with #", name, i+1)
		}
		value := strings.TrimSpace(comment.ReplaceAllString(m[2], ""))
		if q := quoted.FindStringSubmatch(strings.TrimSpace(m[2])); q != nil {
			value = q[1] + q[2]
		} else if strings.IndexAny(value, `"'`) == 0 {
			return nil, fmt.Errorf("%s:%d: the value of %.64s opens a quote: close it at the end of the line", name, i+1, m[1])
		}
		env = append(env, m[1]+"="+value)
	}
	return env, nil
}

// mergeEnv keeps the last value of each name.
func mergeEnv(environ, added []string) (env []string) {
	seen := map[string]bool{}
	for _, entry := range slices.Backward(slices.Concat(environ, added)) {
		if name, _, _ := strings.Cut(entry, "="); !seen[name] {
			seen[name] = true
			env = append(env, entry)
		}
	}
	slices.Reverse(env)
	return env
}
