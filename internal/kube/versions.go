package kube

import (
	"fmt"
	"reflect"
	"strings"
)

// maturity orders alpha, beta and stable versions.
func maturity(apiVersion string) int {
	switch version := apiVersion[strings.LastIndex(apiVersion, "/")+1:]; {
	case version == "", strings.Contains(version, "alpha"):
		return 0
	case strings.Contains(version, "beta"):
		return 1
	}
	return 2
}

// promote gives an object the version in which it was written. For a release after a kind
// matures, the API server still stores the older version, which it may no longer serve. That a
// client wrote the newer one shows that it is served; that both read alike, that it is the same.
func promote(o object, e envelope) object {
	stored := e.apiVersion
	for _, entry := range o.tree.at("metadata").each("managedFields") {
		if e.apiVersion = entry.text("apiVersion"); maturity(e.apiVersion) <= maturity(stored) {
			continue
		}
		if newer, err := decodeProtobuf(e); err == nil {
			newer.tree["apiVersion"] = stored
			if reflect.DeepEqual(newer.tree, o.tree) {
				newer.tree["apiVersion"] = e.apiVersion
				return newer
			}
		}
		o.notes = append(o.notes, fmt.Sprintf("it is shown as stored, in %.80q, though it was written as %.80q", stored, e.apiVersion))
		break
	}
	return o
}

// fillOnRead adds the defaults that the API server does not store, and sets each time that it reads.
func fillOnRead(t tree) {
	switch metadata, status := t.at("metadata"), t.at("status"); {
	case t.is("Job.batch"):
		if labels := t.at("spec", "template", "metadata", "labels"); metadata != nil && labels != nil && metadata["labels"] == nil {
			metadata["labels"] = clone(labels)
		}
	case t.is("PersistentVolumeClaim"), t.is("PersistentVolume"):
		if status != nil && status["phase"] == nil {
			status["phase"] = "Pending"
		}
	case t.is("StatefulSet.apps"):
		for _, claim := range t.at("spec").each("volumeClaimTemplates") {
			claim["apiVersion"], claim["kind"] = "v1", "PersistentVolumeClaim"
		}
	}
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
