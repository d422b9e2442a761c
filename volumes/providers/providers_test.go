package providers

import (
	"strings"
	"testing"

	"etcd-manager/volumes"
)

func TestMissingKeysAreNamed(t *testing.T) {
	for _, k := range All() {
		if k.Storage != CloudDisks {
			continue
		}
		p, err := k.New(volumes.Settings{MetadataURL: "http://127.0.0.1:1"})
		if p != nil || err == nil || !strings.Contains(err.Error(), k.Variables.Keys[0]) {
			t.Errorf("%s: got %v, %v", k.Name, p, err)
		}
	}
}
