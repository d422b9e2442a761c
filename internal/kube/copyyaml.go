package kube

import (
	"encoding/json"
	"errors"
	"io"
)

// CopyAsYAML writes each JSON value of r as a YAML document, in kubectl's style. It holds one
// item at a time of a list that is the value, or a field of it.
func CopyAsYAML(w io.Writer, r io.Reader) error {
	c := yamlCopy{in: json.NewDecoder(r), out: w}
	c.in.UseNumber()
	for separator := ""; ; separator = "---\n" {
		first, err := c.in.Token()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = c.write(separator)
		}
		if err == nil {
			err = c.document(first)
		}
		if err != nil {
			return err
		}
	}
}

type yamlCopy struct {
	in  *json.Decoder
	out io.Writer
}

func (c yamlCopy) write(s string) error {
	_, err := io.WriteString(c.out, s)
	return err
}

func (c yamlCopy) document(first json.Token) error {
	if first == json.Delim('[') {
		return c.list(func(items []any) any { return items })
	}
	if first != json.Delim('{') || !c.in.More() {
		return c.whole(first, func(value any) any { return value })
	}
	return c.fields(func(name string, first json.Token) error {
		if first == json.Delim('[') {
			return c.list(func(items []any) any { return tree{name: items} })
		}
		return c.whole(first, func(value any) any { return tree{name: value} })
	})
}

// list writes its first item in its frame. The others line up below, since lists are not indented.
func (c yamlCopy) list(frame func([]any) any) error {
	if !c.in.More() {
		return c.whole(json.Delim('['), func(any) any { return frame(nil) })
	}
	return c.items(func(first json.Token) error {
		err := c.whole(first, func(item any) any { return frame([]any{item}) })
		frame = func(items []any) any { return items }
		return err
	})
}

func (c yamlCopy) whole(first json.Token, frame func(any) any) error {
	value, err := c.read(first)
	if err != nil {
		return err
	}
	return c.write(writeYAML(frame(value)))
}

// read returns the value that starts with a token.
func (c yamlCopy) read(first json.Token) (any, error) {
	switch first {
	case json.Delim('{'):
		t := tree{}
		return t, c.fields(func(name string, first json.Token) (err error) {
			t[name], err = c.read(first)
			return err
		})
	case json.Delim('['):
		var list []any
		err := c.items(func(first json.Token) error {
			item, err := c.read(first)
			list = append(list, item)
			return err
		})
		return list, err
	}
	return first, nil
}

// items calls read with the first token of each item, up to the closing bracket.
func (c yamlCopy) items(read func(first json.Token) error) error {
	for {
		token, err := c.in.Token()
		if err != nil || token == json.Delim(']') || token == json.Delim('}') {
			return err
		}
		if err := read(token); err != nil {
			return err
		}
	}
}

func (c yamlCopy) fields(read func(name string, first json.Token) error) error {
	return c.items(func(key json.Token) error {
		first, err := c.in.Token()
		if err != nil {
			return err
		}
		name, _ := key.(string) // The decoder admits no other key.
		return read(name, first)
	})
}
