package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/text"
)

const (
	maxFileSize = 1 << 20
	maxClusters = 16
	clustersKey = "clusters"
)

var noBreakSpace = regexp.MustCompile(`^[ -]*([\w-]+:)?\x{a0}`)

// document is a config file whose keys, but not yet its values, were checked.
type document struct {
	name     string
	shared   layer
	clusters []entry
}

type entry struct {
	origin string
	keys   layer
}

// entries has one for each cluster. A file with no list describes one by its shared keys.
func (d *document) entries() []entry {
	if len(d.clusters) == 0 {
		return []entry{{origin: d.name}}
	}
	return d.clusters
}

func readDocument(path string) (document, error) {
	data, err := fsutil.ReadText(path, maxFileSize)
	if err != nil {
		return document{}, fmt.Errorf("--config: %w", err)
	}
	return parseDocument(path, data)
}

// parseDocument works on YAML's nodes: they know their line, and keep a value
// such as 3.10 or "no" as it was written.
func parseDocument(name string, data []byte) (document, error) {
	doc := document{name: name, shared: layer{}}
	if err := checkPasted(name, data); err != nil {
		return doc, err
	}
	root, err := onlyDocument(data)
	if err != nil {
		return doc, fmt.Errorf("%s: %w", name, err)
	}
	err = doc.eachKey(root, func(key, value *yaml.Node) error {
		if fold(key.Value) == clustersKey {
			return doc.addClusters(value)
		}
		return doc.addKey(doc.shared, key, value)
	})
	return doc, err
}

// checkPasted refuses what comes along with text from a web page. YAML would blame
// another line, or take a key behind no-break spaces for one at the top.
func checkPasted(name string, data []byte) error {
	for i, line := range lineBreak.Split(string(data), -1) {
		switch {
		case strings.HasPrefix(line, "```"):
			return fmt.Errorf("%s:%d: this is a Markdown fence: remove the line", name, i+1)
		case noBreakSpace.MatchString(line):
			return fmt.Errorf("%s:%d: the line has a no-break space before or after its key: type plain spaces there", name, i+1)
		}
	}
	return nil
}

func onlyDocument(data []byte) (root *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var node yaml.Node
		switch err := decoder.Decode(&node); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("the file is empty: write keys like cluster-name: etcd")
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fmt.Errorf("%w: check the quotes there, and indent with spaces", err)
		case len(node.Content) == 0 || isNull(node.Content[0]):
		case root != nil:
			return nil, fmt.Errorf("line %d starts a second YAML document: list the clusters under %s instead", node.Line, clustersKey)
		default:
			root = node.Content[0]
		}
	}
}

func (d *document) at(n *yaml.Node) string { return fmt.Sprintf("%s:%d", d.name, n.Line) }

func (d *document) eachKey(n *yaml.Node, f func(key, value *yaml.Node) error) error {
	n = resolved(n)
	if n.Kind != yaml.MappingNode {
		return fmt.Errorf("%s: expected keys and values: write them like cluster-name: etcd", d.at(n))
	}
	lines := map[string]int{}
	for pair := range slices.Chunk(n.Content, 2) {
		key := pair[0]
		if line, twice := lines[fold(key.Value)]; twice {
			return fmt.Errorf("%s: %.64s is already set on line %d: keep one, with a list if it takes several values", d.at(key), key.Value, line)
		}
		lines[fold(key.Value)] = key.Line
		if err := f(key, resolved(pair[1])); err != nil {
			return err
		}
	}
	return nil
}

func (d *document) addClusters(list *yaml.Node) error {
	if list.Kind != yaml.SequenceNode || len(list.Content) == 0 || len(list.Content) > maxClusters {
		return fmt.Errorf(`%s: %s must list 1 to %d clusters: start each with "- cluster-name: NAME"`, d.at(list), clustersKey, maxClusters)
	}
	process := processSettings(new(Daemon)).settings
	for _, item := range list.Content {
		e := entry{origin: d.at(item), keys: layer{}}
		err := d.eachKey(item, func(key, value *yaml.Node) error {
			if s, ok := find(process, key.Value); ok {
				return fmt.Errorf("%s: %s applies to the whole process: move it to the top of the file", d.at(key), s.name)
			}
			return d.addKey(e.keys, key, value)
		})
		if err != nil {
			return err
		}
		d.clusters = append(d.clusters, e)
	}
	return nil
}

func (d *document) addKey(to layer, key, value *yaml.Node) error {
	all := flatten(allGroups()...)
	s, ok := find(all, key.Value)
	if !ok {
		return fmt.Errorf("%s: unknown key %.64q: %s", d.at(key), key.Value, suggestKey(all, key.Value))
	}
	origin := d.at(key) + ": " + s.name
	values, err := valuesOf(s, value)
	if err != nil {
		return fmt.Errorf("%s: %w", origin, err)
	}
	to[s.name] = given{values, origin}
	return nil
}

func suggestKey(all []setting, typed string) string {
	names := []string{clustersKey}
	for _, s := range all {
		names = append(names, s.name)
	}
	if near := text.Nearest(typed, names); near != "" && near != typed {
		return "did you mean " + near + "?"
	}
	return "the keys are the flags that `etcd-manager run --help` lists"
}

func valuesOf(s setting, n *yaml.Node) ([]string, error) {
	switch {
	case isNull(n):
		return []string{}, nil
	case n.Kind == yaml.ScalarNode:
		return []string{n.Value}, nil
	case n.Kind == yaml.MappingNode && s.name == "static-config":
		var tree any
		if err := n.Decode(&tree); err != nil {
			return nil, err
		}
		data, err := json.Marshal(tree)
		return []string{string(data)}, err
	case !s.kind.many():
		return nil, errors.New("it takes one value: write it after the colon, in quotes if it starts with a bracket")
	}
	values := []string{}
	for _, item := range n.Content {
		item = resolved(item)
		if n.Kind != yaml.SequenceNode || item.Kind != yaml.ScalarNode {
			return nil, errors.New(`it takes a list of plain values: write each as - "value"`)
		}
		values = append(values, item.Value)
	}
	return values, nil
}

func resolved(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

// fold makes member-count, member_count and memberCount one key.
func fold(key string) string {
	return strings.ToLower(strings.NewReplacer("-", "", "_", "").Replace(strings.TrimSpace(key)))
}

func find(settings []setting, key string) (setting, bool) {
	key = fold(key)
	for _, s := range settings {
		if strings.ReplaceAll(s.name, "-", "") == key {
			return s, true
		}
	}
	return setting{}, false
}
