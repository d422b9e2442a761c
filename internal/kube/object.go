package kube

import (
	"bytes"
	"encoding/json"
	"errors"
)

// tree is a JSON object. Its values are trees, []any, strings, json.Numbers, bools and nil.
type tree map[string]any

// at follows a path, and returns nil if it leads to no object.
func (t tree) at(path ...string) tree {
	for _, name := range path {
		t, _ = t[name].(tree)
	}
	return t
}

func (t tree) text(name string) string {
	s, _ := t[name].(string)
	return s
}

// each returns the objects of a list.
func (t tree) each(name string) (items []tree) {
	list, _ := t[name].([]any)
	for _, item := range list {
		if item, ok := item.(tree); ok {
			items = append(items, item)
		}
	}
	return items
}

// add appends to a list.
func (t tree) add(name string, value any) {
	list, _ := t[name].([]any)
	t[name] = append(list, value)
}

// move renames a field, if it is there, into another object.
func (t tree) move(name string, to tree, as string) {
	if value, found := t[name]; found {
		delete(t, name)
		to[as] = value
	}
}

// is reports whether the object is of a kind, which is qualified by its group.
func (t tree) is(kind string) bool {
	return qualified(t.text("kind"), groupOf(t.text("apiVersion"))) == kind
}

// clone copies a value deeply, and makes a tree of each of encoding/json's objects.
func clone(value any) any {
	switch value := value.(type) {
	case map[string]any:
		return clone(tree(value))
	case tree:
		copied := make(tree, len(value))
		for name, inner := range value {
			copied[name] = clone(inner)
		}
		return copied
	case []any:
		copied := make([]any, len(value))
		for i, inner := range value {
			copied[i] = clone(inner)
		}
		return copied
	}
	return value
}

// parseJSON keeps numbers as they are written, since a float would round large ones.
func parseJSON(document []byte) (any, error) {
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) != nil || len(bytes.TrimSpace(document[decoder.InputOffset():])) > 0 {
		return nil, errors.New("its JSON is damaged")
	}
	if depth(value) > deepest {
		return nil, errors.New("it is nested too deeply")
	}
	return clone(value), nil
}

func depth(value any) (levels int) {
	switch value := value.(type) {
	case map[string]any:
		for _, inner := range value {
			levels = max(levels, depth(inner))
		}
	case []any:
		for _, inner := range value {
			levels = max(levels, depth(inner))
		}
	}
	return levels + 1
}

// object is a whole object, and what its reader should know.
type object struct {
	tree  tree
	notes []string
}

// decode reads a value that is not encrypted, in the version that clients use.
func decode(plain []byte) (object, error) {
	if isProtobuf(plain) {
		e, err := openEnvelope(plain)
		if err != nil {
			return object{}, err
		}
		o, err := decodeProtobuf(e)
		if err != nil {
			return object{}, err
		}
		o = promote(o, e)
		fillOnRead(o.tree)
		return o, nil
	}
	if _, err := ReadMeta(plain); err != nil {
		return object{}, err
	}
	document, err := asJSON(plain)
	if err != nil {
		return object{}, err
	}
	value, err := parseJSON(document)
	if err != nil {
		return object{}, err
	}
	t := value.(tree) // ReadMeta has found an object.
	convertExtension(t)
	fillOnRead(t)
	return object{tree: t}, nil
}
