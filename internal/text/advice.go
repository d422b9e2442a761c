package text

import (
	"regexp"
	"slices"
	"strings"
)

// advice matches a command in backticks, and the words that send it to another machine.
var advice = regexp.MustCompile("`etcd-manager ([a-z][^`\n]*)`( on an?(?:other|y)? node| on that node| there\\b)?")

// Locator holds the flags by which a command finds its cluster. Empty ones are not needed.
type Locator struct {
	Cluster, StateDir, Config, EnvFile, Store string
}

// Complete adds the flags to each `etcd-manager VERB ...` in s, so that it works when
// pasted. A flag that the command has already is left as it is.
func (l Locator) Complete(s string) string {
	return advice.ReplaceAllStringFunc(s, func(match string) string {
		parts := advice.FindStringSubmatch(match)
		command, elsewhere := parts[1], parts[2]
		words := strings.Fields(command)
		needed := l.forCommand(words, elsewhere != "")
		for _, flag := range []struct{ name, value string }{
			{"--cluster-name", needed.Cluster}, {"--state-dir", needed.StateDir}, {"--config", needed.Config},
			{"--env-file", needed.EnvFile}, {"--backup-store", needed.Store},
		} {
			has := func(word string) bool { return word == flag.name || strings.HasPrefix(word, flag.name+"=") }
			if flag.value != "" && !slices.ContainsFunc(words, has) {
				command += " " + flag.name + " " + ShellQuote(flag.value)
			}
		}
		return "`etcd-manager " + command + "`" + elsewhere
	})
}

// forCommand leaves out the flags that would change what a command means.
func (l Locator) forCommand(words []string, elsewhere bool) Locator {
	switch verb := words[0]; {
	case slices.Contains([]string{"run", "dev", "init-pki", "version", "help", "completion"}, verb), slices.Contains(words, "--help"):
		return Locator{}
	case verb == "pool": // It acts on every cluster of the machines.
		l.Cluster, l.Store = "", ""
	case l.Store != "" && (verb == "doctor" || elsewhere): // A node has the store and its keys itself.
		l.Store, l.EnvFile = "", ""
	}
	return l
}
