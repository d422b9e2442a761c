package kube

import (
	"fmt"
	"reflect"
	"strings"
)

func isStable(apiVersion string) bool {
	version := apiVersion[strings.LastIndex(apiVersion, "/")+1:]
	return !strings.Contains(version, "alpha") && !strings.Contains(version, "beta")
}

// promote gives an object its stable version. For a release after a kind becomes stable,
// the API server still stores the beta version, which it no longer serves. That a client
// wrote the stable one shows that it is served; that both read alike, that it is the same.
func promote(o object, e envelope) object {
	if isStable(e.apiVersion) {
		return o
	}
	stored := e.apiVersion
	for _, entry := range o.tree.at("metadata").each("managedFields") {
		if e.apiVersion = entry.text("apiVersion"); e.apiVersion == "" || !isStable(e.apiVersion) {
			continue
		}
		if stable, err := decodeProtobuf(e); err == nil {
			stable.tree["apiVersion"] = stored
			if reflect.DeepEqual(stable.tree, o.tree) {
				stable.tree["apiVersion"] = e.apiVersion
				return stable
			}
		}
		o.notes = append(o.notes, fmt.Sprintf("it is shown as stored, in %.80q, though it was written as %.80q", stored, e.apiVersion))
		break
	}
	return o
}

// convertExtension turns a CRD or APIService from v1beta1, which is stored and no longer served, into v1.
func convertExtension(t tree) {
	switch t.text("apiVersion") {
	case "apiregistration.k8s.io/v1beta1":
		t["apiVersion"] = "apiregistration.k8s.io/v1"
	case "apiextensions.k8s.io/v1beta1":
		if spec := t.at("spec"); spec != nil {
			t["apiVersion"] = "apiextensions.k8s.io/v1"
			convertCRD(spec)
		}
	}
}

func convertCRD(spec tree) {
	if len(spec.each("versions")) == 0 {
		spec["versions"] = []any{tree{"name": spec["version"], "served": true, "storage": true}}
	}
	delete(spec, "version")
	// What all versions share is stored once.
	for stored, served := range map[string]string{"validation": "schema", "subresources": "subresources", "additionalPrinterColumns": "additionalPrinterColumns", "selectableFields": "selectableFields"} {
		if common, found := spec[stored]; found {
			delete(spec, stored)
			for _, version := range spec.each("versions") {
				version[served] = clone(common)
			}
		}
	}
	for _, version := range spec.each("versions") {
		for _, column := range version.each("additionalPrinterColumns") {
			column.move("JSONPath", column, "jsonPath")
		}
	}
	conversion, webhook := spec.at("conversion"), tree{}
	conversion.move("webhookClientConfig", webhook, "clientConfig")
	conversion.move("conversionReviewVersions", webhook, "conversionReviewVersions")
	if len(webhook) > 0 {
		conversion["webhook"] = webhook
	}
	if spec["preserveUnknownFields"] == false {
		delete(spec, "preserveUnknownFields")
	}
}
