package kube

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Query is what an operator asked for.
type Query struct {
	// Args are as kubectl takes them: KIND/NAME..., KIND NAME..., or KIND,KIND. One that starts with a slash is a key.
	Args      []string `json:"args,omitempty"`
	Namespace string   `json:"namespace,omitempty"`
	Prefix    string   `json:"prefix,omitempty"`
}

// Selection is a set of keys. The zero one has none.
type Selection struct {
	catalog *Catalog
	query   Query
	terms   []term
}

type reach int

const (
	oneKey reach = iota
	oneResource
	oneNamespace
	keyPrefix
)

// term is one thing that was asked for.
type term struct {
	reach reach
	// start is the key, or what all the keys start with.
	start string
	// name has as much as was said. It is zero for a key or a prefix.
	name Name
}

// Select reads a query. An empty one selects every key, and a namespace alone
// selects the Namespace and all in it. Without a namespace, a named object is in
// "default", and a whole resource is in all of them.
func (c *Catalog) Select(q Query) (Selection, error) {
	s := Selection{catalog: c, query: q}
	switch {
	case strings.Contains(q.Namespace, "/"):
		return Selection{}, fmt.Errorf("%q is not the name of a namespace, which has no slash", q.Namespace)
	case q.Prefix != "" && (len(q.Args) > 0 || q.Namespace != ""):
		return Selection{}, errors.New("--prefix selects by etcd key; give it without names and without --namespace")
	case len(q.Args) == 0 && q.Namespace != "":
		s.terms = []term{{oneNamespace, c.prefix, Name{Namespace: q.Namespace}}}
	case len(q.Args) == 0:
		s.terms = []term{{reach: keyPrefix, start: q.Prefix}}
	}
	args, err := spellOut(q.Args)
	if err != nil {
		return Selection{}, err
	}
	for _, arg := range args {
		t, err := c.term(arg, q.Namespace)
		if err != nil {
			return Selection{}, err
		}
		if !slices.Contains(s.terms, t) {
			s.terms = append(s.terms, t)
		}
	}
	return s, nil
}

// spellOut turns the forms KIND NAME... and KIND,KIND into one argument for each thing.
func spellOut(args []string) (each []string, err error) {
	if slices.Contains(args, "") {
		return nil, errors.New("an argument is empty; name an object as in secret/db -n shop")
	}
	if len(args) == 0 {
		return nil, nil
	}
	slashed := strings.Contains(args[0], "/")
	for _, arg := range args[1:] {
		if strings.Contains(arg, "/") != slashed {
			return nil, fmt.Errorf("%q and %q do not go together; write each object as KIND/NAME", args[0], arg)
		}
	}
	if slashed {
		return args, nil
	}
	for kind := range strings.SplitSeq(args[0], ",") {
		if len(args) == 1 {
			each = append(each, kind)
		}
		for _, name := range args[1:] {
			each = append(each, kind+"/"+name)
		}
	}
	return each, nil
}

func (c *Catalog) term(arg, namespace string) (term, error) {
	if strings.HasPrefix(arg, "/") {
		if n, _ := c.Parse(arg); namespace != "" && n.Namespace != namespace {
			return term{}, fmt.Errorf("the key %s is not in namespace %s; leave out --namespace", word(arg), word(namespace))
		}
		return term{reach: oneKey, start: arg}, nil
	}
	kind, name, named := strings.Cut(arg, "/")
	if strings.EqualFold(kind, "all") {
		return term{}, errors.New(`"all" is not a resource; for all in a namespace, give --namespace alone`)
	}
	t, err := c.resolve(kind)
	if err != nil {
		return term{}, err
	}
	if named && (name == "" || strings.Contains(name, "/")) {
		return term{}, fmt.Errorf("%q is not KIND/NAME; give the namespace with -n, as in secret/db -n shop", arg)
	}
	n := Name{Resource: t.Resource, Name: name}
	if t.Namespaced {
		n.Namespace = namespace
	}
	if !named {
		return term{oneResource, c.Key(n), n}, nil
	}
	if t.Namespaced {
		n.Namespace = cmp.Or(namespace, "default")
	}
	return term{oneKey, c.Key(n), n}, nil
}

func (t term) match(c *Catalog, key string) bool {
	switch t.reach {
	case oneKey:
		return key == t.start
	case oneNamespace:
		if !strings.Contains(key, t.name.Namespace) {
			return false
		}
		n, _ := c.Parse(key)
		return n.Namespace == t.name.Namespace || n == Name{Resource: Resource{Plural: "namespaces"}, Name: t.name.Namespace}
	}
	return strings.HasPrefix(key, t.start)
}

// Match reports whether a key is selected.
func (s Selection) Match(key string) bool {
	return slices.ContainsFunc(s.terms, func(t term) bool { return t.match(s.catalog, key) })
}

// Names reports whether a key was asked for by its name or its resource, and not swept up with others.
func (s Selection) Names(key string) bool {
	return slices.ContainsFunc(s.terms, func(t term) bool {
		// A prefix that lies within one resource asks for it as plainly as its name does.
		specific := t.reach == oneKey || t.reach == oneResource || t.reach == keyPrefix && len(t.start) > len(s.catalog.prefix)
		return specific && t.match(s.catalog, key)
	})
}

// Prefixes are sorted and disjoint, and every selected key has one of them. Other keys may too.
func (s Selection) Prefixes() (prefixes []string) {
	var starts []string
	for _, t := range s.terms {
		starts = append(starts, t.start)
	}
	slices.Sort(starts)
	for _, start := range starts {
		if len(prefixes) == 0 || !strings.HasPrefix(start, prefixes[len(prefixes)-1]) {
			prefixes = append(prefixes, start)
		}
	}
	return prefixes
}

// Key returns the key of a selection that names exactly one.
func (s Selection) Key() (string, bool) {
	if len(s.terms) != 1 || s.terms[0].reach != oneKey {
		return "", false
	}
	return s.terms[0].start, true
}

// All reports whether every key is selected.
func (s Selection) All() bool { return len(s.terms) == 1 && s.terms[0] == term{reach: keyPrefix} }

// String is the selection as a command's arguments.
func (s Selection) String() string {
	var words []string
	for _, arg := range s.query.Args {
		words = append(words, word(arg))
	}
	if s.query.Namespace != "" {
		words = append(words, "-n", word(s.query.Namespace))
	}
	if s.query.Prefix != "" {
		words = append(words, "--prefix", word(s.query.Prefix))
	}
	return strings.Join(words, " ")
}
