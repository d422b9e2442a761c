package volumes

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

func missingTags(v Volume, tags []string) []string {
	return filter(tags, func(tag string) bool { return !slices.Contains(v.Tags, tag) })
}

// Carries reports whether the volume has every one of the tags, each as a whole.
func (v Volume) Carries(tags []string) bool { return len(missingTags(v, tags)) == 0 }

// hasTags is Carries, but no tags select nothing rather than every disk.
func hasTags(v Volume, tags []string) bool { return len(tags) > 0 && v.Carries(tags) }

// withTags keeps the volumes that carry every tag, once each (a paged listing
// can repeat one), in the order of their names.
func withTags(all []Volume, tags []string) []Volume {
	seen := map[string]bool{}
	kept := filter(all, func(v Volume) bool {
		first := !seen[v.ID]
		seen[v.ID] = true
		return first && hasTags(v, tags)
	})
	slices.SortFunc(kept, byName)
	return kept
}

// byName puts etcd-2 before etcd-10.
func byName(a, b Volume) int {
	return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
}

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}

func slotOf(v Volume, slotTag string) string { return Slot(v.Name, v.Tags, slotTag) }

// reaches reports whether the volume is in the machine's zone, or either has none.
func (m Machine) reaches(v Volume) bool { return v.Zone == "" || m.Zone == "" || v.Zone == m.Zone }

func (m Machine) holds(v Volume) bool { return v.State != Free && v.Holder != "" && v.Holder == m.ID }

// label names a volume for a person. The name is outside text, so it is quoted.
func label(v Volume) string {
	if v.Name == "" || v.Name == v.ID {
		return fmt.Sprintf("%q", v.ID)
	}
	return fmt.Sprintf("%q (%s)", v.Name, v.ID)
}

// standing says who has a volume.
func standing(v Volume) string {
	switch {
	case v.Withheld != "":
		return label(v) + " is not for this machine (" + v.Withheld + ")"
	case v.State == Free:
		return label(v) + " is free"
	case v.Holder == "":
		return label(v) + " is busy"
	case v.State == Busy:
		return label(v) + " is busy or detaching on machine " + v.Holder
	default:
		return label(v) + " is held by machine " + v.Holder
	}
}

// unready describes a volume that this machine holds and cannot use yet.
func unready(v Volume, is string) string {
	return strings.TrimSuffix(fmt.Sprintf("volume %s %s %s on this machine: %s", label(v), is, v.State, v.Warning), ": ")
}

// describe lists volumes, cutting a long list short.
func describe(all []Volume, one func(Volume) string) string {
	const most = 7
	var parts []string
	for _, v := range all[:min(len(all), most)] {
		parts = append(parts, one(v))
	}
	if len(all) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(all)-most))
	}
	return strings.Join(parts, ", ")
}

var word = regexp.MustCompile(`[\pL\p{Nd}]+`)

// Slot is what a main and an events volume have in common. It is empty, and pairs
// with nothing, for a volume that has neither the tag nor a name. The daemons
// claim volumes by this rule, and the pool commands name new ones by it.
func Slot(name string, tags []string, slotTag string) string {
	if slotTag != "" {
		for _, tag := range slices.Sorted(slices.Values(tags)) {
			if strings.HasPrefix(tag, SlotKey(slotTag)+"=") {
				return tag
			}
		}
	}
	return strings.Join(slices.DeleteFunc(NameWords(name), IsClusterWord), "-")
}

// SlotKey is the key that a --volume-slot-tag names.
func SlotKey(slotTag string) string { return strings.TrimSuffix(slotTag, "=") }

// NameWords are a name's runs of letters and digits.
func NameWords(name string) []string { return word.FindAllString(name, -1) }

// IsClusterWord reports whether the names of a pair may differ in the word.
func IsClusterWord(word string) bool { return word == "main" || word == "events" }

// ReplaceWord replaces the last word of a name that matches.
func ReplaceWord(name string, match func(string) bool, with string) string {
	for _, at := range slices.Backward(word.FindAllStringIndex(name, -1)) {
		if match(name[at[0]:at[1]]) {
			return name[:at[0]] + with + name[at[1]:]
		}
	}
	return name
}
