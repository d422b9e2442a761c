package kube

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
)

// unknownField, with a number after it, names a field that the schemas lack. Its value
// lists each occurrence: a number, or the bytes in base64.
const unknownField = "unknownProtobufField"

// decoder turns protobuf into the tree of the JSON that the API server would give.
type decoder struct {
	*schemaSet
	// unknown has the messages and numbers of the fields that the schemas lack.
	unknown map[string]bool
	depth   int
}

func decodeProtobuf(e envelope) (object, error) {
	d := decoder{schemaSet: schemas(), unknown: map[string]bool{}}
	message, known := d.kinds[e.apiVersion+" "+e.kind]
	fields := d.messages[message]
	if !known {
		fields = []field{{number: 1, name: "metadata", typ: "meta/v1.ObjectMeta"}}
	}
	t, err := d.message(message, fields, e.body)
	if err != nil {
		return object{}, err
	}
	t["apiVersion"], t["kind"] = validText([]byte(e.apiVersion)), validText([]byte(e.kind))
	o := object{tree: t}
	shown := fmt.Sprintf("shown undecoded as %sN; this etcd-manager knows Kubernetes up to %s", unknownField, d.release)
	if !known {
		o.notes = []string{fmt.Sprintf("the kind %.80q of %.80q is unknown, so its fields are %s", e.kind, e.apiVersion, shown)}
	} else if len(d.unknown) > 0 {
		o.notes = []string{fmt.Sprintf("unknown fields (%.300s) are %s", strings.Join(slices.Sorted(maps.Keys(d.unknown)), ", "), shown)}
	}
	return o, nil
}

func (d *decoder) message(name string, fields []field, data []byte) (tree, error) {
	if d.depth++; d.depth > deepest {
		return nil, errDamaged
	}
	defer func() { d.depth-- }()
	t := tree{}
	err := walk(data, func(w wireField) error {
		i := slices.IndexFunc(fields, func(f field) bool { return f.number == w.number })
		if i >= 0 && fits(fields[i].typ, w.kind) {
			return d.set(t, fields[i], w)
		}
		d.unknown[fmt.Sprintf("%s %d", name[strings.Index(name, ".")+1:], w.number)] = true
		var value any = base64.StdEncoding.EncodeToString(w.bytes)
		if w.kind == protowire.VarintType {
			value = number(w.varint)
		}
		t.add(unknownField+strconv.Itoa(int(w.number)), value)
		return nil
	})
	for _, f := range fields {
		// Go's nil is left out of protobuf, and is null in JSON.
		if _, set := t[f.name]; !set && f.always && (strings.ContainsAny(f.typ[:1], "*[{") || f.typ == "bytes") {
			t[f.name] = nil
		}
	}
	return t, err
}

// fits reports whether a field came as its type is written. Kubernetes packs no lists.
func fits(typ string, kind protowire.Type) bool {
	if typ = strings.TrimLeft(typ, "*[]"); typ == "int" || typ == "bool" {
		return kind == protowire.VarintType
	}
	return kind == protowire.BytesType
}

func (d *decoder) set(t tree, f field, w wireField) error {
	if element, isList := strings.CutPrefix(f.typ, "[]"); isList {
		value, err := d.value(element, w)
		t.add(f.name, value)
		return err
	}
	if element, isMap := strings.CutPrefix(f.typ, "{}"); isMap {
		entry, err := firstFields(w.bytes)
		if err != nil {
			return err
		}
		if t.at(f.name) == nil {
			t[f.name] = tree{}
		}
		t.at(f.name)[validText(entry[1].bytes)], err = d.value(element, entry[2])
		return err
	}
	value, err := d.value(f.typ, w)
	if inner, isMessage := value.(tree); isMessage && f.name == inlined {
		for name, value := range inner {
			// The inlined message's numbers are not ours.
			if strings.HasPrefix(name, unknownField) {
				name += "In" + strconv.Itoa(int(f.number))
			}
			t[name] = value
		}
	} else if !f.omits(value) {
		t[f.name] = value
	}
	return err
}

// omits follows encoding/json, which leaves out empty scalars, but no pointer or struct.
func (f field) omits(value any) bool {
	if f.always || f.typ[0] == '*' {
		return false
	}
	if inner, isMessage := value.(tree); isMessage {
		return f.omitZero && len(inner) == 0
	}
	scalar := f.typ == "string" || f.typ == "bytes" || f.typ == "int" || f.typ == "bool"
	return (scalar || f.omitZero) && isZero(value)
}

func isZero(value any) bool {
	return value == nil || value == "" || value == false || value == json.Number("0")
}

func number(varint uint64) json.Number { return json.Number(strconv.FormatInt(int64(varint), 10)) }

// validText replaces each byte that is not UTF-8, as the API server's JSON does.
func validText(b []byte) string {
	if utf8.Valid(b) {
		return string(b)
	}
	return string(bytes.Runes(b))
}

func (d *decoder) value(typ string, w wireField) (any, error) {
	switch typ = strings.TrimPrefix(typ, "*"); typ {
	case "string":
		return validText(w.bytes), nil
	case "bytes":
		return base64.StdEncoding.EncodeToString(w.bytes), nil
	case "int":
		return number(w.varint), nil
	case "bool":
		return w.varint != 0, nil
	case "time":
		return timeValue(w.bytes, time.RFC3339)
	case "microtime":
		return timeValue(w.bytes, "2006-01-02T15:04:05.000000Z07:00")
	case "quantity", "duration", "intstr", "json":
		return wrappedValue(typ, w.bytes)
	}
	if !strings.HasPrefix(typ, "[]") {
		return d.message(typ, d.messages[typ], w.bytes)
	}
	// A map's value cannot be a list, so a message holds it.
	holder, err := d.message(typ, []field{{number: 1, name: "items", typ: typ}}, w.bytes)
	if _, has := holder["items"]; len(holder) > 1 || len(holder) == 1 && !has {
		return holder, err
	}
	return holder["items"], err
}

func timeValue(message []byte, layout string) (any, error) {
	t, err := readTime(message)
	if t.IsZero() {
		return nil, err
	}
	return t.Format(layout), nil
}

// wrappedValue reads the types that are a message in protobuf and a single value in JSON.
func wrappedValue(typ string, message []byte) (any, error) {
	fields, err := firstFields(message)
	switch {
	case err != nil:
		return nil, err
	case typ == "quantity":
		return validText(fields[1].bytes), nil
	case typ == "duration":
		return time.Duration(fields[1].varint).String(), nil
	case typ == "intstr" && fields[1].varint == 0:
		return number(fields[2].varint), nil
	case typ == "intstr":
		return validText(fields[3].bytes), nil
	case len(fields[1].bytes) == 0:
		return nil, nil
	}
	raw := fields[1].bytes
	if isCBOR(raw) {
		if raw, err = cborAsJSON(raw); err != nil {
			return nil, err
		}
	}
	return parseJSON(raw)
}
