package providers

import (
	"slices"
	"strings"
	"testing"

	"etcd-manager/volumes"
)

func TestMissingKeysAreNamed(t *testing.T) {
	for _, k := range All() {
		// These take the machine's own identity, and learn of its absence only when they call.
		if k.Storage != CloudDisks || slices.Contains([]Name{"aws", "azure", "gce"}, k.Name) {
			continue
		}
		p, err := k.New(volumes.Settings{MetadataURL: "http://127.0.0.1:1"})
		if p != nil || err == nil || !slices.ContainsFunc(k.Variables.Keys, func(key string) bool { return strings.Contains(err.Error(), key) }) {
			t.Errorf("%s: got %v, %v", k.Name, p, err)
		}
	}
}
