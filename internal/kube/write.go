package kube

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// isUnsafe reports whether a terminal would act on a character, or an editor break the line at it.
func isUnsafe(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' && r != '\n' && r != '\t' || r == 0x7f
	}
	return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) || r == '\u2028' || r == '\u2029'
}

// escapeUnsafe writes such characters as JSON and YAML do within double quotes.
func escapeUnsafe(s string) string {
	if !strings.ContainsFunc(s, isUnsafe) {
		return s
	}
	var out strings.Builder
	for _, r := range s {
		if isUnsafe(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func writePlain(value []byte) string {
	if !utf8.Valid(value) || bytes.ContainsRune(value, 0) {
		return hex.Dump(value)
	}
	return strings.TrimSuffix(escapeUnsafe(string(value)), "\n") + "\n"
}

func writeJSON(t tree) []byte {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "    ")
	if err := encoder.Encode(t); err != nil {
		panic(err) // A tree holds only what JSON has.
	}
	return []byte(escapeUnsafe(out.String()))
}

func writeYAML(value any) string {
	var out strings.Builder
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(yamlNode(value)); err != nil {
		panic(err) // A tree's text is valid UTF-8, and the writer cannot fail.
	}
	return escapeUnsafe(out.String())
}

func yamlNode(value any) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode}
	switch value := value.(type) {
	case tree:
		n.Kind = yaml.MappingNode
		for _, name := range slices.Sorted(maps.Keys(value)) {
			n.Content = append(n.Content, yamlNode(name), yamlNode(value[name]))
		}
	case []any:
		n.Kind = yaml.SequenceNode
		for _, item := range value {
			n.Content = append(n.Content, yamlNode(item))
		}
	case string:
		n.Tag, n.Value = "!!str", value
		if needsQuotes(value) {
			n.Style = yaml.DoubleQuotedStyle
		}
	case nil:
		n.Value = "null"
	default:
		n.Value = fmt.Sprint(value)
	}
	return n
}

// needsQuotes adds to the library's own cases. kubectl reads YAML 1.1, which has more
// words of special meaning, and a block cannot start with white space or hold an escape.
func needsQuotes(s string) bool {
	if len(s) <= len("yes") && slices.Contains([]string{"", "y", "n", "yes", "no", "on", "off", "<<", "="}, strings.ToLower(s)) {
		return true
	}
	return strings.ContainsAny(s[:1], " \t\n") || strings.ContainsFunc(s, isUnsafe)
}
