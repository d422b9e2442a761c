package exoscalesim

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"etcd-manager/test/need"
)

// document is Exoscale's OpenAPI document, in ../shared/testdata.
const document = "exoscale/openapi.json"

// schema is what the document says of one operation.
type schema struct {
	request *openapi3.Schema // Nil if it takes no body.
	reply   *openapi3.Schema
}

// loadSchemas also checks that the document gives each route its method and path.
func loadSchemas(t testing.TB, file string, routes []route) map[string]schema {
	t.Helper()
	data, err := os.ReadFile(file)
	need.NoError(t, err)
	doc, err := openapi3.NewLoader().LoadFromData(data)
	need.NoError(t, err)
	schemas := map[string]schema{}
	for path, item := range doc.Paths.Map() {
		for method, op := range item.Operations() {
			s := schema{reply: op.Responses.Status(200).Value.Content.Get("application/json").Schema.Value}
			if op.RequestBody != nil {
				s.request = op.RequestBody.Value.Content.Get("application/json").Schema.Value
			}
			for _, r := range routes {
				if r.id == op.OperationID && r.method == method && r.path.MatchString("/v2"+path) {
					schemas[r.id] = s
				}
			}
		}
	}
	for _, r := range routes {
		if schemas[r.id].reply == nil {
			t.Fatalf("Exoscale's OpenAPI document has no %s at %s %s", r.id, r.method, r.path)
		}
	}
	return schemas
}

// conform is stricter than the document, which requires no field and allows
// any: a misspelt name would pass it. With no schema, everything conforms.
func conform(schema *openapi3.Schema, data []byte) error {
	if schema == nil {
		return nil
	}
	var value any
	if err := json.Unmarshal(data, &value); err != nil {
		return err
	}
	if err := schema.VisitJSON(value); err != nil {
		return err
	}
	return declared(schema, value)
}

func declared(schema *openapi3.Schema, value any) error {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			if err := declared(schema.Items.Value, item); err != nil {
				return err
			}
		}
	case map[string]any:
		for key, field := range value {
			property := schema.Properties[key]
			if property == nil {
				property = schema.AdditionalProperties.Schema
			}
			if property == nil {
				return fmt.Errorf("the schema has no field %q", key)
			}
			if err := declared(property.Value, field); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	return nil
}
