package kube

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/fxamacker/cbor/v2"
	"sigs.k8s.io/yaml"
)

// ErrNotObject says that a value is other data than a Kubernetes object.
var ErrNotObject = errors.New("not a Kubernetes object")

const (
	protobufMark = "k8s\x00"
	cborMark     = "\xd9\xd9\xf7"
	// deepest bounds nesting. A CRD's schema, the deepest real object, stays far below it.
	deepest = 500
)

func isProtobuf(plain []byte) bool { return bytes.HasPrefix(plain, []byte(protobufMark)) }
func isCBOR(plain []byte) bool     { return bytes.HasPrefix(plain, []byte(cborMark)) }

// isYAML knows the API server's YAML by the two keys that every object has, each at the start of a line.
// It never holds a second document, which the conversion would drop.
func isYAML(plain []byte) bool {
	has := func(key string) bool {
		return bytes.HasPrefix(plain, []byte(key)) || bytes.Contains(plain, []byte("\n"+key))
	}
	return has("apiVersion: ") && has("kind: ") && !bytes.Contains(plain, []byte("\n---"))
}

// asJSON converts any encoding but protobuf, which needs a schema. Its errors quote
// nothing of the value, which may be a Secret.
func asJSON(plain []byte) ([]byte, error) {
	switch {
	case bytes.HasPrefix(bytes.TrimLeft(plain, " \t\r\n"), []byte("{")):
		return plain, nil
	case isCBOR(plain):
		return cborAsJSON(plain)
	case !isProtobuf(plain) && isYAML(plain):
		if document, err := yaml.YAMLToJSON(plain); err == nil {
			return document, nil
		}
	}
	return nil, ErrNotObject
}

func cborAsJSON(plain []byte) ([]byte, error) {
	const mostItems = 1 << 22
	mode, err := cbor.DecOptions{
		MaxNestedLevels: deepest, MaxArrayElements: mostItems, MaxMapPairs: mostItems,
		DupMapKey: cbor.DupMapKeyEnforcedAPF, DefaultMapType: reflect.TypeFor[map[string]any](),
		// Kubernetes writes strings as byte strings, and tags real bytes as due for base64.
		DefaultByteStringType: reflect.TypeFor[string](), ByteStringToString: cbor.ByteStringToStringAllowedWithExpectedLaterEncoding,
	}.DecMode()
	if err != nil {
		return nil, fmt.Errorf("setting up CBOR: %w", err)
	}
	var tree map[string]any
	if mode.Unmarshal(plain, &tree) == nil {
		if document, err := json.Marshal(tree); err == nil {
			return document, nil
		}
	}
	return nil, errors.New("its CBOR is damaged")
}
