package openstackauth

import (
	"strings"

	"etcd-manager/internal/text"
)

func readINI(given, usual string) (path string, sections map[string]settings, err error) {
	path, data, err := readFirst(given, usual)
	if err != nil {
		return path, nil, err
	}
	return path, parseINI(data), nil
}

// parseINI gives names in lower case, with "_" for "-". It skips what it cannot read, since
// the file has other programs' settings too. A library would refuse what kOps leaves unescaped.
func parseINI(data []byte) map[string]settings {
	sections, current := map[string]settings{}, settings{}
	fold := func(name string) string {
		return strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "-", "_")
	}
	for line := range strings.Lines(string(text.TrimLines(data))) {
		if header, ok := strings.CutPrefix(line, "["); ok {
			name, _, _ := strings.Cut(header, "]")
			if current = sections[fold(name)]; current == nil {
				current = settings{}
				sections[fold(name)] = current
			}
		} else if key, value, ok := strings.Cut(line, "="); ok && !isComment(line) {
			current[fold(key)] = parseValue(strings.TrimSpace(value))
		}
	}
	return sections
}

func isComment(s string) bool { return strings.HasPrefix(s, "#") || strings.HasPrefix(s, ";") }

// parseValue reads a quoted value as kOps' etcd-manager does. One that it would refuse stands as it is.
func parseValue(value string) string {
	quoted, ok := strings.CutPrefix(value, `"`)
	if !ok {
		value, _, _ = strings.Cut(value, " #")
		value, _, _ = strings.Cut(value, " ;")
		return strings.TrimSpace(value)
	}
	var plain strings.Builder
	for i := 0; i < len(quoted); i++ {
		c, rest := quoted[i], quoted[i+1:]
		switch {
		case c == '"' && (rest == "" || isComment(strings.TrimSpace(rest))):
			return plain.String()
		case c == '\\' && (strings.HasPrefix(rest, `\`) || strings.HasPrefix(rest, `"`)):
			i++
		case c == '"', c == '\\':
			return strings.TrimSuffix(quoted, `"`)
		}
		plain.WriteByte(quoted[i])
	}
	return strings.TrimSuffix(quoted, `"`)
}
