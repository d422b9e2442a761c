package kube

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"etcd-manager/internal/text"
)

// ErrUnknownResource matches the error for a word that names no resource, or several.
// A catalog that has yet to learn the cluster's CRDs should do so, and try again.
var ErrUnknownResource = errors.New("unknown resource")

// ErrNoMatch matches the error for a selection that no key matched.
var ErrNoMatch = errors.New("nothing matches")

// explained is an error of a class, in its own words.
type explained struct {
	class error
	text  string
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.class }

func (t Type) names() []string {
	names := append([]string{t.Resource.Plural, t.Singular, strings.ToLower(t.Kind)}, t.Short...)
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

// answersTo takes NAME, NAME.GROUP and NAME.VERSION.GROUP. As in kubectl, a group may be cut short.
func (t Type) answersTo(typed string, wholeGroup bool) bool {
	name, group, hasGroup := strings.Cut(typed, ".")
	if !slices.Contains(t.names(), name) {
		return false
	}
	if version, rest, _ := strings.Cut(group, "."); isVersion(version) && !t.inGroup(group) {
		group = rest
	}
	return !hasGroup || t.inGroup(group) || !wholeGroup && group != "" && strings.HasPrefix(t.Resource.Group, group+".")
}

func isVersion(s string) bool { return len(s) > 1 && s[0] == 'v' && s[1] >= '0' && s[1] <= '9' }

// resolve finds the one type that a word names. As in kubectl, a built-in one comes first.
func (c *Catalog) resolve(typed string) (Type, error) {
	lower := strings.ToLower(typed)
	for _, wholeGroup := range []bool{true, false} {
		var found []Type
		for r, t := range c.types {
			if !t.answersTo(lower, wholeGroup) {
				continue
			}
			if _, builtin := c.folders[r]; builtin && (!shared(r) || strings.Contains(lower, ".")) {
				return t, nil
			} else if !builtin {
				found = append(found, t)
			}
		}
		if len(found) == 1 {
			return found[0], nil
		}
		if len(found) > 1 {
			var names []string
			for _, t := range found {
				names = append(names, word(t.Resource.String()))
			}
			slices.Sort(names)
			return Type{}, explained{ErrUnknownResource, fmt.Sprintf("%q names several kinds; write one of %s", typed, strings.Join(names, ", "))}
		}
	}
	return Type{}, explained{ErrUnknownResource, fmt.Sprintf("no resource is called %q; %s", typed, c.advise(lower))}
}

func (c *Catalog) advise(typed string) string {
	var names []string
	for r, t := range c.types {
		if shared(r) && t.answersTo(typed, true) {
			return "for the built-in one, write " + r.String()
		}
		for _, name := range t.names() {
			if strings.Contains(typed, ".") {
				name = qualified(name, r.Group)
			}
			// A word of two letters is near too many short names to be a hint.
			if len(name) > 2 && len(typed) > 2 {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	if near := text.Nearest(typed, names); near != "" {
		return "did you mean " + word(near) + "?"
	}
	return "name an object as in secret/db -n shop, or an etcd key that starts with /; other keys take --prefix"
}
