package kube

import (
	"cmp"
	"slices"
	"strings"

	"etcd-manager/internal/text"
)

const mostHints = 3

// Search looks through keys for what a selection may have meant. It keeps only a few.
type Search struct {
	selection Selection
	matched   []bool
	hints     [][]hint
	// objects says that some key was an object's. If none was, otherPrefix may be why.
	objects     bool
	otherPrefix string
}

// hint is an argument that would have matched. The lowest rank is the likeliest.
type hint struct {
	rank int
	text string
}

// Search starts one.
func (s Selection) Search() *Search {
	return &Search{selection: s, matched: make([]bool, len(s.terms)), hints: make([][]hint, len(s.terms))}
}

// See takes a key that exists or once did.
func (s *Search) See(key string) {
	c := s.selection.catalog
	if c == nil {
		return
	}
	n, isObject := c.Parse(key)
	s.objects = s.objects || isObject
	if prefix, found := PrefixOf(key); found && strings.TrimSuffix(prefix, "/")+"/" != c.prefix {
		s.otherPrefix = strings.Clone(prefix)
	}
	for i, t := range s.selection.terms {
		if s.matched[i] = s.matched[i] || t.match(c, key); s.matched[i] {
			continue
		}
		if h := t.hint(c, key, n); h.text != "" && !slices.Contains(s.hints[i], h) {
			hints := append(s.hints[i], h)
			slices.SortFunc(hints, func(a, b hint) int {
				return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(len(a.text), len(b.text)), cmp.Compare(a.text, b.text))
			})
			s.hints[i] = hints[:min(len(hints), mostHints)]
		}
	}
}

func near(typed, name string) bool {
	return name != "" && (strings.HasPrefix(name, typed+"-") || text.Nearest(typed, []string{name}) != "")
}

// hint says how to ask for the key, whose object is n, if the term comes near it.
func (t term) hint(c *Catalog, key string, n Name) hint {
	want := t.name
	sameResource, sameNamespace := n.Resource == want.Resource, n.Namespace == want.Namespace
	switch {
	case t.reach == keyPrefix:
		if strings.HasPrefix(key, "/"+t.start) {
			return hint{0, "--prefix " + word("/"+t.start)}
		}
	case t.reach == oneNamespace:
		if n.Resource == (Resource{Plural: "namespaces"}) {
			n.Namespace = n.Name
		}
		if near(want.Namespace, n.Namespace) {
			return hint{0, "-n " + word(n.Namespace)}
		}
	case t.reach == oneResource:
		if sameResource && near(want.Namespace, n.Namespace) {
			return hint{0, word(n.Resource.String()) + " -n " + word(n.Namespace)}
		}
	case want == Name{}:
		cut := strings.LastIndex(t.start, "/") + 1
		if strings.HasPrefix(key, strings.TrimSuffix(t.start, "/")+"/") {
			return hint{0, "--prefix " + word(strings.TrimSuffix(t.start, "/")+"/")}
		} else if strings.HasPrefix(key, t.start[:cut]) && near(t.start[cut:], key[cut:]) {
			return hint{1, word(key)}
		}
	case sameResource && n.Name == want.Name:
		return hint{0, c.Describe(key)}
	case sameResource && sameNamespace && near(want.Name, n.Name):
		return hint{1, c.Describe(key)}
	case sameNamespace && n.Name == want.Name:
		return hint{2, c.Describe(key)}
	case sameResource && near(want.Name, n.Name):
		return hint{3, c.Describe(key)}
	}
	return hint{}
}

func (t term) describe(c *Catalog) string {
	switch {
	case t.reach == keyPrefix && t.start == "":
		return "any key"
	case t.reach == keyPrefix:
		return "a key that starts with " + word(t.start)
	case t.reach == oneNamespace:
		return "namespace " + word(t.name.Namespace)
	case t.reach == oneResource && t.name.Namespace != "":
		return "any " + word(t.name.Resource.String()) + " in namespace " + word(t.name.Namespace)
	case t.reach == oneResource:
		return "any " + word(t.name.Resource.String())
	case t.name == Name{}:
		return "the key " + word(t.start)
	}
	return c.Describe(t.start)
}

// Err says what no key matched, and what may have been meant. It is nil if each argument matched.
func (s *Search) Err() error {
	c := s.selection.catalog
	var missing []string
	for i, t := range s.selection.terms {
		if s.matched[i] {
			continue
		}
		message := "did not find " + t.describe(c)
		var hints []string
		for _, h := range s.hints[i] {
			hints = append(hints, h.text)
		}
		switch byName := t.name != (Name{}); {
		case byName && s.otherPrefix != "":
			message += "; this cluster's objects lie under another prefix: add --etcd-prefix " + word(s.otherPrefix)
		case len(hints) > 0:
			message += "; did you mean " + strings.Join(hints, ", or ") + "?"
		case byName && !s.objects:
			message += ", nor any other Kubernetes object under " + word(c.prefix) + "; other data is selected by key or with --prefix"
		}
		missing = append(missing, message)
	}
	if len(missing) == 0 {
		return nil
	}
	return explained{ErrNoMatch, strings.Join(missing, "\n")}
}
