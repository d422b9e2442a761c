package controlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/internal/text"
)

// message is an object in protobuf's JSON, in which kOps' files are written: a
// key is in camel or snake case, null means absent, and numbers may be quoted.
type message map[string]json.RawMessage

// parseMessage refuses a key that repeats, or is not among the known ones.
func parseMessage(data []byte, known ...string) (message, error) {
	data = text.Decode(data)
	if err := checkSyntax(data); err != nil {
		return nil, err
	}
	d := json.NewDecoder(bytes.NewReader(data))
	if open, err := d.Token(); err != nil || open != json.Delim('{') {
		return nil, fmt.Errorf("expected a JSON object with the keys %s", strings.Join(known, " and "))
	}
	m := message{}
	for d.More() {
		token, err := d.Token()
		var value json.RawMessage
		if err = errors.Join(err, d.Decode(&value)); err != nil {
			return nil, err
		}
		key, _ := token.(string)
		i := slices.IndexFunc(known, func(k string) bool { return key == k || key == snakeCase(k) })
		if i < 0 {
			return nil, fmt.Errorf("unknown key %.60q: the keys are %s", key, strings.Join(known, " and "))
		}
		if _, seen := m[known[i]]; seen {
			return nil, fmt.Errorf("%s is given twice", known[i])
		}
		if string(value) == "null" {
			value = nil
		}
		m[known[i]] = value
	}
	return m, nil
}

func checkSyntax(data []byte) error {
	if len(bytes.TrimSpace(data)) == 0 {
		return errors.New("it is empty")
	}
	err := json.Unmarshal(data, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		before := data[:max(0, min(syntax.Offset-1, int64(len(data))))]
		return fmt.Errorf("line %d is not valid JSON: %w", bytes.Count(before, []byte("\n"))+1, err)
	}
	return err
}

var capital = regexp.MustCompile("[A-Z]")

func snakeCase(camel string) string { return strings.ToLower(capital.ReplaceAllString(camel, "_$0")) }

func (m message) text(key string) (s string, err error) {
	if m[key] != nil && json.Unmarshal(m[key], &s) != nil {
		return "", fmt.Errorf("%s must be text in quotes, and is %.40q", key, m[key])
	}
	return strings.TrimSpace(s), nil
}

func (m message) integer(key string) (int64, error) {
	if m[key] == nil {
		return 0, nil
	}
	s, err := m.text(key)
	if err != nil {
		s = string(m[key])
	}
	if n, err := strconv.ParseInt(s, 10, 64); err == nil {
		return n, nil
	}
	if x, err := strconv.ParseFloat(s, 64); err == nil && x == math.Trunc(x) && math.Abs(x) < 1<<53 {
		return int64(x), nil
	}
	return 0, fmt.Errorf("%s must be a whole number, and is %.40q", key, s)
}
