package kit

import (
	"slices"
	"strings"
	"testing"
)

const threeDesignators = "\x00\x83\x00\x17" + "\x01\x03\x00\x02ab" + "\x02\x01\x00\x04Co a" + "\x02\x00\x00\x08etcd-1 \x00"

func TestDesignatorsAreChosenByKind(t *testing.T) {
	if got := Designators([]byte(threeDesignators), VendorSpecific); !slices.Equal(got, []string{"etcd-1"}) {
		t.Errorf("the vendor's own are %q", got)
	}
	if got := Designators([]byte(threeDesignators), VendorSpecific, VendorID); !slices.Equal(got, []string{"Co a", "etcd-1"}) {
		t.Errorf("those with text are %q", got)
	}
}

func FuzzDesignators(f *testing.F) {
	f.Add([]byte(threeDesignators))
	f.Add([]byte("\x00\x83\x00\x05\x02\x00\x00\xffa"))
	f.Fuzz(func(t *testing.T, page []byte) {
		for _, text := range Designators(page, VendorSpecific, VendorID) {
			if !strings.Contains(string(page), text) {
				t.Fatalf("%q is not in the page", text)
			}
		}
	})
}
