package locate

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"etcd-manager/cmd/etcd-manager/internal/config"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store/stores"
	"etcd-manager/volumes/providers"
)

// service is the variables of one API. They are taken from one place or the
// other, so that no key is sent to somebody else's endpoint.
type service model.Variables

func services() (all []service) {
	for _, v := range stores.Variables() {
		all = append(all, service(v))
	}
	for _, k := range providers.All() {
		all = append(all, service(k.Variables))
	}
	return all
}

func (s service) has(entry string) bool {
	// A wish not to ask the metadata service holds whoever's keys are used.
	return !strings.HasPrefix(entry, "AWS_EC2_METADATA_DISABLED=") &&
		slices.ContainsFunc(s.Prefixes, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
}

// environment is this process's, with what the daemon has, and last --env-file. If the
// node leads, the store is the daemon's, and the operator's own keys may be for another.
func (n *Node) environment(s source, nodeLeads bool) ([]string, error) {
	if n.flags.EnvFile != "" {
		s.envFile = "" // The flag wins over the config file's key.
	}
	daemon, err := config.WithEnvFile(s.running.Env, s.envFile)
	if err != nil {
		return nil, fmt.Errorf("%s names an env-file that cannot be used here: run this with sudo, or give another: %w", n.file.File, err)
	}
	own := os.Environ()
	if nodeLeads && s.running.Clusters != nil && s.running.EnvError == nil {
		// That the daemon has no variable matters too: an endpoint or an account of the
		// shell's would lead the daemon's URL to another store.
		own = slices.DeleteFunc(own, func(entry string) bool {
			return slices.ContainsFunc(services(), func(s service) bool { return s.has(entry) })
		})
	}
	return config.WithEnvFile(borrow(own, daemon, nodeLeads), n.flags.EnvFile)
}

func borrow(own, daemon model.Env, daemonLeads bool) []string {
	env := slices.Clone(own)
	for _, s := range services() {
		hasKeys := slices.ContainsFunc(s.Keys, func(name string) bool { return own.Get(name) != "" })
		if slices.ContainsFunc(daemon, s.has) && (daemonLeads || !hasKeys) {
			env = slices.DeleteFunc(env, s.has)
			env = append(env, slices.DeleteFunc(slices.Clone(daemon), func(entry string) bool { return !s.has(entry) })...)
		}
	}
	// The copies are the daemon's, and their endpoints and keys go together.
	ofCopy := func(entry string) bool { return strings.HasPrefix(entry, model.CopyVariables) }
	if slices.ContainsFunc(daemon, ofCopy) && (daemonLeads || !slices.ContainsFunc(own, ofCopy)) {
		env = append(slices.DeleteFunc(env, ofCopy), slices.DeleteFunc(slices.Clone(daemon), func(entry string) bool { return !ofCopy(entry) })...)
	}
	for _, entry := range daemon {
		name, _, _ := strings.Cut(entry, "=")
		matters := strings.HasPrefix(name, "ETCD_") || strings.HasPrefix(name, "SSL_CERT_") || strings.HasSuffix(strings.ToUpper(name), "_PROXY") || name == "AWS_EC2_METADATA_DISABLED"
		if matters && own.Get(name) == "" {
			env = append(env, entry)
		}
	}
	return env
}
