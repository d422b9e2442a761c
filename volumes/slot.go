package volumes

import (
	"regexp"
	"slices"
	"strings"
)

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
