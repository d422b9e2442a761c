// Package pairing is the rule by which a main and an events volume form a slot.
// The daemons claim volumes by it, and the pool commands name new ones by it.
package pairing

import (
	"regexp"
	"slices"
	"strings"
)

var word = regexp.MustCompile(`[\pL\p{Nd}]+`)

// Slot is what the two volumes of a pair have in common. It is empty, and pairs
// with nothing, for a volume that has neither the tag nor a name.
func Slot(name string, tags []string, slotTag string) string {
	if slotTag != "" {
		for _, tag := range slices.Sorted(slices.Values(tags)) {
			if strings.HasPrefix(tag, Key(slotTag)+"=") {
				return tag
			}
		}
	}
	return strings.Join(slices.DeleteFunc(Words(name), IsClusterWord), "-")
}

// Key is the key that a --volume-slot-tag names.
func Key(slotTag string) string { return strings.TrimSuffix(slotTag, "=") }

// Words are a name's runs of letters and digits.
func Words(name string) []string { return word.FindAllString(name, -1) }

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
