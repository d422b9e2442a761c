package kube

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"

	"etcd-manager/internal/text"
)

// DefaultPrefix is the default of kube-apiserver's --etcd-prefix.
const DefaultPrefix = "/registry"

const (
	// compactionKey is the API servers' lock on compaction. It lies outside the prefix.
	compactionKey = "compact_rev_key"
	// mostTypes bounds what keys can teach, since any data may lie under the prefix.
	mostTypes = 10000
)

// Name identifies an object.
type Name struct {
	Resource  Resource `json:"resource"`
	Namespace string   `json:"namespace,omitempty"`
	Name      string   `json:"name"`
}

// Catalog knows where one cluster keeps which resource, and what each is called.
type Catalog struct {
	prefix string
	types  map[Resource]Type
	// folders and resources map the built-in resources to their folders, and back.
	folders   map[Resource]string
	resources map[string]Resource
}

// NewCatalog knows the built-in resources under an --etcd-prefix. "" is the default one.
func NewCatalog(etcdPrefix string) *Catalog {
	c := &Catalog{prefix: "/", types: map[Resource]Type{}, folders: map[Resource]string{}, resources: map[string]Resource{}}
	if trimmed := strings.Trim(cmp.Or(etcdPrefix, DefaultPrefix), "/"); trimmed != "" {
		c.prefix += trimmed + "/"
	}
	for _, t := range builtinTypes() {
		r := t.Resource
		c.types[r], c.folders[r], c.resources[folder(r)] = t, folder(r), r
	}
	return c
}

// PrefixOf finds the --etcd-prefix in a key that every cluster has.
func PrefixOf(key string) (string, bool) {
	prefix, found := strings.CutSuffix(key, "/namespaces/kube-system")
	return cmp.Or(prefix, "/"), found
}

// Prefix starts every object's key, and ends in a slash.
func (c *Catalog) Prefix() string { return c.prefix }

// ResourcePrefix starts the keys of one resource.
func (c *Catalog) ResourcePrefix(r Resource) string {
	if folder, builtin := c.folders[r]; builtin {
		return c.prefix + folder + "/"
	}
	if r.Group == "" {
		return c.prefix + r.Plural + "/"
	}
	return c.prefix + r.Group + "/" + r.Plural + "/"
}

// CRDPrefix starts the keys that Learn needs for the names of custom resources.
func (c *Catalog) CRDPrefix() string { return c.ResourcePrefix(crds()) }

// Key is where an object is stored.
func (c *Catalog) Key(n Name) string {
	if n.Namespace == "" {
		return c.ResourcePrefix(n.Resource) + n.Name
	}
	return c.ResourcePrefix(n.Resource) + n.Namespace + "/" + n.Name
}

// Parse names the object at a key. A built-in resource that is newer than this
// program has no group, since keys do not tell it.
func (c *Catalog) Parse(key string) (Name, bool) {
	path, found := strings.CutPrefix(key, c.prefix)
	if !found || c.ServersOwn(key) {
		return Name{}, false
	}
	first, rest, _ := strings.Cut(path, "/")
	r, builtin := c.resources[first]
	if !builtin && (first == "services" || strings.Contains(first, ".")) {
		var second string
		second, rest, _ = strings.Cut(rest, "/")
		if r, builtin = c.resources[first+"/"+second]; !builtin {
			r = Resource{first, second}
		}
	} else if !builtin {
		r.Plural = first
	}
	// A built-in resource's name on another folder than its own would not lead back to the key.
	if _, taken := c.folders[r]; !builtin && (taken || r.Group == "services" || r.Plural == "" || strings.Contains(r.Plural, ".")) {
		return Name{}, false
	}
	namespace, name, namespaced := strings.Cut(rest, "/")
	if !namespaced {
		namespace, name = "", rest
	}
	if name == "" || strings.Contains(name, "/") || namespaced && namespace == "" || builtin && c.types[r].Namespaced != namespaced {
		return Name{}, false
	}
	return Name{r, namespace, name}, true
}

// Describe names a key's object as kubectl does, or else gives the key, quoted for a shell.
func (c *Catalog) Describe(key string) string {
	n, ok := c.Parse(key)
	if !ok || !printable(key) {
		return word(key)
	}
	described := word(qualified(cmp.Or(c.types[n.Resource].Singular, n.Resource.Plural), n.Resource.Group) + "/" + n.Name)
	if n.Namespace != "" {
		described += " -n " + word(n.Namespace)
	}
	return described
}

func printable(s string) bool { return utf8.ValidString(s) && text.Clean(s) == s }

// word makes outside text one word of a command line, with no control characters.
func word(s string) string {
	if printable(s) {
		return text.ShellQuote(s)
	}
	var escaped strings.Builder
	for _, b := range []byte(s) {
		if b < ' ' || b > '~' || b == '\'' || b == '\\' {
			escaped.WriteString(`\x` + strconv.FormatUint(0x100|uint64(b), 16)[1:])
		} else {
			escaped.WriteByte(b)
		}
	}
	return "$'" + escaped.String() + "'"
}

// Learn notes a key's resource. If the key is a CRD's, it notes the resource that
// it defines, with the names in the value, which may be nil.
func (c *Catalog) Learn(key string, plain []byte) {
	n, ok := c.Parse(key)
	if !ok || len(c.types) >= mostTypes {
		return
	}
	if _, known := c.types[n.Resource]; !known {
		r := Resource{strings.Clone(n.Resource.Group), strings.Clone(n.Resource.Plural)}
		c.types[r] = Type{Resource: r, Namespaced: n.Namespace != "", Custom: r.Group != ""}
	}
	r, isCRD := DefinedBy(n)
	if _, builtin := c.folders[r]; !isCRD || builtin {
		return
	}
	var crd struct {
		Spec struct {
			Scope string
			Names struct {
				Kind, Singular string
				ShortNames     []string
			}
		}
	}
	// A CRD that cannot be read teaches nothing. The keys of its objects still do.
	if document, err := asJSON(plain); err == nil && json.Unmarshal(document, &crd) == nil && crd.Spec.Names.Kind != "" {
		names := crd.Spec.Names
		c.types[r] = Type{
			Resource: r, Kind: names.Kind, Singular: cmp.Or(names.Singular, strings.ToLower(names.Kind)),
			Short: names.ShortNames, Namespaced: crd.Spec.Scope != "Cluster", Custom: true,
		}
	}
}

// Type returns what is known of a resource.
func (c *Catalog) Type(r Resource) (Type, bool) {
	t, known := c.types[r]
	return t, known
}

// ByKind finds the type that an owner reference names.
func (c *Catalog) ByKind(apiVersion, kind string) (Type, bool) {
	group := groupOf(apiVersion)
	for _, t := range c.types {
		if kind != "" && t.Kind == kind && t.inGroup(group) {
			return t, true
		}
	}
	return Type{}, false
}

// inGroup allows for the resources that two groups serve, or once did.
func (t Type) inGroup(group string) bool {
	switch t.Resource.String() {
	case "events":
		return group == "" || group == "events.k8s.io"
	case "deployments.apps", "daemonsets.apps", "replicasets.apps", "ingresses.networking.k8s.io", "networkpolicies.networking.k8s.io":
		return group == t.Resource.Group || group == "extensions"
	}
	return group == t.Resource.Group
}

func groupOf(apiVersion string) string {
	if group, _, found := strings.Cut(apiVersion, "/"); found {
		return group
	}
	return ""
}

// top is the first segment of a key below the prefix, or "".
func (c *Catalog) top(key string) string {
	if path, found := strings.CutPrefix(key, c.prefix); found {
		first, _, _ := strings.Cut(path, "/")
		return first
	}
	return ""
}

// Heartbeat reports whether a key is written all the time, though nobody changes the cluster.
func (c *Catalog) Heartbeat(key string) bool {
	switch c.top(key) {
	case "leases", "leasecandidates", "events", "masterleases", "peerserverleases":
		return true
	}
	return key == compactionKey
}

// ServersOwn reports whether a key is the API servers' bookkeeping, which must never be put back singly.
func (c *Catalog) ServersOwn(key string) bool {
	switch c.top(key) {
	case "ranges", "masterleases", "peerserverleases", "health":
		return true
	}
	return key == compactionKey
}
