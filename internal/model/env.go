package model

import (
	"slices"
	"strings"
)

// Env is a set of variables, each as NAME=VALUE. Packages take one as a value, and
// never read the process's own.
type Env []string

// Get returns the last value of a variable, without the space around it.
func (e Env) Get(name string) string {
	for _, entry := range slices.Backward(e) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
