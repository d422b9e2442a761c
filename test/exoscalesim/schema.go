package exoscalesim

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"regexp"

	"github.com/getkin/kin-openapi/openapi3"
)

//go:embed testdata/openapi.json
var document []byte

// route is one operation of the OpenAPI document.
type route struct {
	id      string
	method  string
	path    *regexp.Regexp
	request *openapi3.Schema // Nil if it takes no body.
	reply   *openapi3.Schema
}

func loadRoutes() ([]route, error) {
	doc, err := openapi3.NewLoader().LoadFromData(document)
	if err != nil {
		return nil, err
	}
	parameter := regexp.MustCompile(`\{[^}]+\}`)
	var routes []route
	for path, item := range doc.Paths.Map() {
		pattern := regexp.MustCompile("^/v2" + parameter.ReplaceAllString(path, `([^/:]+)`) + "$")
		for method, op := range item.Operations() {
			r := route{id: op.OperationID, method: method, path: pattern}
			r.reply = op.Responses.Status(200).Value.Content.Get("application/json").Schema.Value
			if op.RequestBody != nil {
				r.request = op.RequestBody.Value.Content.Get("application/json").Schema.Value
			}
			routes = append(routes, r)
		}
	}
	return routes, nil
}

// conform is stricter than the document, which requires no field and allows
// any: a misspelt name would pass it.
func conform(schema *openapi3.Schema, data []byte) error {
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
