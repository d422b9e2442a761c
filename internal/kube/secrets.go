package kube

import (
	"bytes"
	"reflect"
	"strings"
)

// The marks that stand for hidden values. None is base64, so the API server refuses a
// Secret that has one in its data. None depends on the value, so none helps to guess it.
const (
	hidden       = "(hidden)"
	hiddenBefore = "(hidden, before)"
	hiddenAfter  = "(hidden, after)"
)

const lastApplied = "kubectl.kubernetes.io/last-applied-configuration"

// mayBeSecret judges a value that could not be decoded. It does not rely on the
// right --etcd-prefix having been given.
func mayBeSecret(key string, plain []byte) bool {
	return strings.Contains(key, "/secrets/") || bytes.Contains(plain, []byte("\x12\x06Secret")) || bytes.Contains(plain, []byte(`"kind":"Secret"`))
}

// isSecret goes by the key too, for a Secret whose kind is damaged. A custom
// resource may be called secrets, but has a dot in its group.
func isSecret(key string, t tree) bool {
	segments := strings.Split(key, "/")
	underSecrets := len(segments) >= 3 && segments[len(segments)-3] == "secrets"
	return t.is("Secret") || underSecrets && !strings.Contains(groupOf(t.text("apiVersion")), ".")
}

// place is where a Secret keeps a value: a field of data, stringData or the annotations, or of the object itself.
type place struct{ section, name string }

func (p place) in(secret tree) tree {
	switch p.section {
	case "":
		return secret
	case "annotations":
		return secret.at("metadata", "annotations")
	}
	return secret.at(p.section)
}

// secretValues finds all that must be hidden. That includes any field that we do not know.
func secretValues(secret tree) map[place]any {
	values := map[place]any{}
	for name, value := range secret {
		switch section, isMap := value.(tree); {
		case name == "apiVersion", name == "kind", name == "metadata", name == "type", name == "immutable", value == nil:
		case isMap && (name == "data" || name == "stringData"):
			for key, value := range section {
				values[place{name, key}] = value
			}
		default:
			values[place{"", name}] = value
		}
	}
	annotations := secret.at("metadata", "annotations")
	for name := range annotations {
		if copiesValues(name, annotations.text(name)) {
			values[place{"annotations", name}] = annotations[name]
		}
	}
	return values
}

// copiesValues knows the annotations in which kubectl and other tools keep a copy of what they applied.
func copiesValues(name, value string) bool {
	switch name {
	case lastApplied, "objectset.rio.cattle.io/applied", "banzaicloud.com/last-applied", "openshift.io/token-secret.value":
		return true
	}
	return strings.Contains(value, `"data"`) || strings.Contains(value, `"stringData"`)
}

// hide replaces a Secret's values. Those that the other version has otherwise get the mark for a change.
func hide(secret tree, values, other map[place]any, changed string) {
	for p, value := range values {
		mark := hidden
		if otherValue, found := other[p]; found && !reflect.DeepEqual(value, otherValue) {
			mark = changed
		}
		p.in(secret)[p.name] = mark
	}
}

// spoil makes sure that a Secret with hidden values is refused, even if none was in its data.
func spoil(secret tree) {
	if len(secret.at("data")) == 0 {
		secret["data"] = tree{"hidden": hidden}
	}
}
