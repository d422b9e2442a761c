package kube

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"strconv"
)

// Form is how far a value could be read.
type Form string

// The forms.
const (
	FormObject      Form = "object"
	FormPlain       Form = "plain" // Other data than Kubernetes'.
	FormSealed      Form = "encrypted"
	FormUndecodable Form = "undecodable"
)

// Viewer makes values fit to be shown. The zero one opens nothing, and hides Secrets' values.
type Viewer struct {
	Keyring     *Keyring
	ShowSecrets bool
}

// View is one value, ready to be shown.
type View struct {
	Form Form
	// Hidden says that a Secret's values, or a whole value that may be one, were left out.
	Hidden bool
	// Notes say why a value is not shown whole. They are safe to print.
	Notes []string
	// Raw is a plain or undecodable value as it is, unless it is hidden.
	Raw []byte

	tree tree
}

// opened is a view that has yet to hide anything.
type opened struct {
	View
	// content is the decrypted value, or else the stored one.
	content []byte
	secrets map[place]any
}

func (v Viewer) open(key string, value []byte) opened {
	plain, err := v.Keyring.Open(key, value)
	if err != nil {
		return opened{View: View{Form: FormSealed, Notes: []string{err.Error()}}, content: value}
	}
	o := opened{content: plain}
	decoded, err := decode(plain)
	switch {
	case err == nil:
		o.View = View{Form: FormObject, Notes: decoded.notes, tree: decoded.tree}
		if !v.ShowSecrets && isSecret(key, o.tree) {
			o.secrets = secretValues(o.tree)
			o.Hidden = len(o.secrets) > 0
		}
		return o
	case errors.Is(err, ErrNotObject):
		o.Form = FormPlain
	default:
		o.Form, o.Notes = FormUndecodable, []string{"cannot be decoded: " + err.Error()}
	}
	if o.Hidden = !v.ShowSecrets && mayBeSecret(key, plain); !o.Hidden {
		o.Raw = plain
	}
	return o
}

// View reads the value of a key. An object gets the revision as its resourceVersion, unless that is 0.
func (v Viewer) View(key string, value []byte, modRevision int64) View {
	o := v.open(key, value)
	if o.Form != FormObject {
		return o.View
	}
	if o.Hidden {
		hide(o.tree, o.secrets, nil, hidden)
		spoil(o.tree)
	}
	if metadata := o.tree.at("metadata"); metadata != nil && modRevision != 0 {
		metadata["resourceVersion"] = strconv.FormatInt(modRevision, 10)
	}
	return o.View
}

// JSON is the whole object as the API server gives it, or nil for another form.
func (w View) JSON() []byte {
	if w.Form != FormObject {
		return nil
	}
	return writeJSON(w.tree)
}

// Text is any value as lines that are safe for a terminal. An object is YAML,
// without the fields that every write changes.
func (w View) Text() string { return w.text("") }

// text adds a label to a line that stands for a value, to tell it from another's.
func (w View) text(label string) string {
	switch {
	case w.Form == FormObject:
		t := clone(w.tree).(tree)
		delete(t.at("metadata"), "resourceVersion")
		delete(t.at("metadata"), "managedFields")
		return writeYAML(t)
	case w.Form == FormSealed:
		return "(" + label + w.Notes[0] + ")\n"
	case w.Hidden:
		return "(" + label + "hidden, since it may be a Secret that cannot be decoded; --show-secrets shows it)\n"
	case w.Form == FormUndecodable:
		return "(" + w.Notes[0] + ")\n" + hex.Dump(w.Raw)
	}
	return writePlain(w.Raw)
}

// Comparison is two versions of a value as text for a diff. An absent one is "".
type Comparison struct {
	Before, After string
	// Heartbeat says that only the time of a Node's report or of a leader's lock has moved.
	Heartbeat bool
	Hidden    bool
}

// Compare reads two versions of a key's value, of which nil is absent. The texts
// differ wherever the values do, even if those are hidden. Ciphertexts that stay
// closed differ after every write.
func (v Viewer) Compare(key string, before, after []byte) Comparison {
	a, b := v.open(key, before), v.open(key, after)
	hide(a.tree, a.secrets, b.secrets, hiddenBefore)
	hide(b.tree, b.secrets, a.secrets, hiddenAfter)
	switch {
	case before == nil && after == nil:
		return Comparison{}
	case before == nil:
		return Comparison{After: b.Text(), Hidden: b.Hidden}
	case after == nil:
		return Comparison{Before: a.Text(), Hidden: a.Hidden}
	}
	c := Comparison{Before: a.Text(), After: b.Text(), Hidden: a.Hidden || b.Hidden}
	switch {
	case a.Form == FormObject && b.Form == FormObject:
		c.Heartbeat = c.Before != c.After && reflect.DeepEqual(withoutHeartbeat(a.tree), withoutHeartbeat(b.tree))
	case c.Before != c.After || bytes.Equal(a.content, b.content):
	case a.Form == FormPlain && !c.Hidden:
		c.Before, c.After = hex.Dump(a.Raw), hex.Dump(b.Raw)
	default:
		c.Before, c.After = a.text("before: "), b.text("after: ")
	}
	return c
}

// withoutHeartbeat changes the tree.
func withoutHeartbeat(t tree) tree {
	delete(t.at("metadata"), "managedFields")
	// Before there were Leases, leaders renewed this on an Endpoints or a ConfigMap.
	delete(t.at("metadata", "annotations"), "control-plane.alpha.kubernetes.io/leader")
	if t.is("Node") {
		for _, condition := range t.at("status").each("conditions") {
			delete(condition, "lastHeartbeatTime")
		}
	}
	return t
}
