package kit

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/volumes"
)

// Tags lists each label twice, as "key=value" and as "key". It leaves out a key with
// an "=", which no flag can name and which would pass for another label.
func Tags(labels map[string]string) (tags []string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if !strings.Contains(key, "=") {
			tags = append(tags, key+"="+labels[key], key)
		}
	}
	return tags
}

// MemberName is the name that kOps' etcd-manager makes of the name tag's value, such
// as etcd-a of "a/a,b,c". A volume that has none goes by the fallback.
func MemberName(cluster, value, fallback string) model.Name {
	if value == "" {
		return model.Name(fallback)
	}
	own, _, _ := strings.Cut(value, "/")
	return model.Name(cluster + "-" + own)
}

// CheckNameKey refuses a whole tag on a cloud where the name tag is a key. It would
// name no member, and would not narrow the choice as its writer expects.
func CheckNameKey(s volumes.Settings) error {
	if key, _, whole := strings.Cut(s.NameTag, "="); whole {
		return fmt.Errorf("on this cloud --volume-name-tag is the key of the tag whose value names the member: write %.140q, not %.140q", key, s.NameTag)
	}
	return nil
}

// DevDir is the /dev that holds DeviceDir.
func DevDir(s volumes.Settings) string { return filepath.Dir(filepath.Clean(s.DeviceDir)) }

// SysDir is the /sys beside DevDir.
func SysDir(s volumes.Settings) string { return filepath.Join(filepath.Dir(DevDir(s)), "sys") }
