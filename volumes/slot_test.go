package volumes

import "testing"

// Slots are kept in the volumes' identity files, so these must never change.
func TestSlot(t *testing.T) {
	for _, c := range []struct {
		name          string
		tags          []string
		slotTag, want string
	}{
		{"etcd-2-main", nil, "", "etcd-2"},
		{"events.etcd_2", nil, "", "etcd-2"},
		{"domain-é2-main", nil, "", "domain-é2"},
		{"main", nil, "", ""},
		{"etcd-2-main", []string{"=x", "slot=a"}, "", "etcd-2"},
		{"etcd-2-main", []string{"slots=x", "slot=b", "slot=a"}, "slot", "slot=a"},
		{"etcd-2-main", []string{"slot=a"}, "slot=", "slot=a"},
		{"etcd-2-main", []string{"slot"}, "slot", "etcd-2"},
	} {
		if got := Slot(c.name, c.tags, c.slotTag); got != c.want {
			t.Errorf("Slot(%q, %q, %q) = %q, want %q", c.name, c.tags, c.slotTag, got, c.want)
		}
	}
}
