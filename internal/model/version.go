package model

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// Version is an etcd release. The zero value means "not stated".
type Version struct{ Major, Minor, Patch int }

// ParseVersion reads "3.6.18" or "v3.6.18". Blank text is the zero Version.
func ParseVersion(text string) (Version, error) {
	s := strings.TrimSpace(text)
	if s == "" {
		return Version{}, nil
	}
	parts := strings.Split(strings.TrimLeft(s, "vV"), ".")
	var n [3]int
	ok := len(parts) == len(n)
	for i := 0; ok && i < len(n); i++ {
		u, err := strconv.ParseUint(parts[i], 10, 16)
		n[i], ok = int(u), err == nil
	}
	if !ok || n[0] == 0 {
		return Version{}, fmt.Errorf("etcd version %.40q is not a release: write all three numbers, like 3.6.18", text)
	}
	return Version{n[0], n[1], n[2]}, nil
}

// IsZero reports whether no version was stated.
func (v Version) IsZero() bool { return v == Version{} }

func (v Version) String() string {
	if v.IsZero() {
		return ""
	}
	return fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Patch)
}

// MarshalText writes the version without a leading "v".
func (v Version) MarshalText() ([]byte, error) { return []byte(v.String()), nil }

// UnmarshalText reads what ParseVersion does.
func (v *Version) UnmarshalText(text []byte) (err error) {
	*v, err = ParseVersion(string(text))
	return err
}

// Compare orders releases.
func (v Version) Compare(o Version) int {
	return cmp.Or(v.CompareMinor(o), cmp.Compare(v.Patch, o.Patch))
}

// CompareMinor orders minor versions, whatever their patch.
func (v Version) CompareMinor(o Version) int {
	return cmp.Or(cmp.Compare(v.Major, o.Major), cmp.Compare(v.Minor, o.Minor))
}

// Series is the minor version, as "3.6".
func (v Version) Series() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// Supported refuses a version whose flags and rules this release does not know.
func (v Version) Supported() error {
	if v.Major != 3 || v.Minor < 5 || v.Minor > 7 {
		return fmt.Errorf("etcd %s is not supported: choose a release of 3.5, 3.6 or 3.7", v)
	}
	return nil
}

// UpgradeFloor is the oldest release of v's minor version that etcd lets move
// on to the next one.
func (v Version) UpgradeFloor() Version {
	floor := Version{Major: v.Major, Minor: v.Minor}
	switch floor {
	case Version{3, 5, 0}:
		floor.Patch = 26
	case Version{3, 6, 0}:
		floor.Patch = 11
	}
	return floor
}

// CanOpen says whether binary may open a data directory that release last ran.
// Storage is the schema version found in the data, or zero if it names none.
func CanOpen(binary, last, storage Version) error {
	switch {
	case binary.CompareMinor(storage) < 0:
		return fmt.Errorf("etcd %s cannot open data in the format of %s, which was not downgraded", binary, storage.Series())
	case binary.CompareMinor(last) <= 0:
		return nil
	case binary.Major != last.Major || binary.Minor > last.Minor+1:
		return fmt.Errorf("etcd %s cannot open the data of %s: go one minor version at a time", binary, last)
	case last.Compare(last.UpgradeFloor()) < 0:
		return fmt.Errorf("etcd %s cannot open the data of %s: run %s or later first", binary, last, last.UpgradeFloor())
	}
	return nil
}
