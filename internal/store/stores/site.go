package stores

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// Site is a store, with the variables that lead to it, where a process uses several.
type Site struct {
	store.Store
	env model.Env
	// prefix starts the names of its own variables, whether or not it has any.
	prefix string
}

// OpenSite opens a store whose own variables are those of env that start with a prefix. If there
// is one, no store's variable is taken from the rest of env. An empty prefix selects none.
func OpenSite(location string, env model.Env, prefix string) (Site, error) {
	s := Site{env: ownVariables(env, prefix), prefix: prefix}
	scheme, _, _ := strings.Cut(location, "://")
	err := s.checkPairing(KindOf(scheme), env)
	if err == nil {
		s.Store, err = Open(location, s.env)
	}
	if err != nil && s.HasOwnVariables() {
		err = fmt.Errorf("%w (its variables start with %s)", err, prefix)
	}
	return s, err
}

func ownVariables(env model.Env, prefix string) model.Env {
	var own, rest model.Env
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		if short, ok := strings.CutPrefix(name, prefix); ok && prefix != "" && strings.TrimSpace(value) != "" {
			own = append(own, short+"="+value)
		} else if !leadsToStore(name) {
			rest = append(rest, entry)
		}
	}
	if len(own) == 0 {
		return env
	}
	return slices.Concat(rest, own, model.Env{model.OwnVariables + "=" + prefix})
}

// leadsToStore is false for the variables that describe the machine's metadata service.
func leadsToStore(name string) bool {
	starts := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
	return !starts("AWS_EC2_METADATA_") && !starts("GCE_METADATA_") && !starts("IDENTITY_") &&
		slices.ContainsFunc(Variables(), func(v model.Variables) bool { return slices.ContainsFunc(v.Prefixes, starts) })
}

// endpointVariables are those that choose the server of a kind of store.
func endpointVariables(kind string) []string {
	return map[string][]string{
		"s3":        {"S3_ENDPOINT", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"},
		"gs":        {"STORAGE_EMULATOR_HOST", "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE"},
		"azureblob": {"AZURE_STORAGE_SERVICE_ENDPOINT", "AZURE_STORAGE_CONNECTION_STRING", "AZURE_STORAGE_ACCOUNT"},
		"swift":     {"OS_AUTH_URL", "OS_CLOUD", "OS_REGION_NAME", "OS_PROJECT_ID", "OS_PROJECT_NAME", "OS_APPLICATION_CREDENTIAL_ID", "OPENSTACK_CLOUD_CONFIG", "OPENSTACK_CREDENTIAL_FILE"},
	}[kind]
}

// checkPairing refuses half a set of variables, with which keys would go to a server that is not theirs.
func (s Site) checkPairing(kindName string, process model.Env) error {
	i := slices.IndexFunc(kinds(), func(k kind) bool { return k.schemes[0] == kindName })
	if !s.HasOwnVariables() || i < 0 {
		return nil
	}
	set := func(name string) bool { return s.env.Get(name) != "" }
	server := func(name string) bool {
		return set(name) && (strings.Contains(name, "ENDPOINT") || name == "OS_AUTH_URL")
	}
	keys, endpoints := kinds()[i].variables.Keys, endpointVariables(kindName)
	switch j := slices.IndexFunc(endpoints, server); {
	case j >= 0 && !slices.ContainsFunc(keys, set):
		return fmt.Errorf("%s is set, but no keys for that server: set them too, such as %s", s.prefix+endpoints[j], s.prefix+keys[0])
	case j < 0 && kindName == "s3" && set("S3_ACCESS_KEY_ID") && process.Get("S3_ENDPOINT") != "":
		return fmt.Errorf("S3_ENDPOINT does not hold for a store with keys of its own: set %[1]sS3_ENDPOINT, or for Amazon S3 name the keys %[1]sAWS_ACCESS_KEY_ID and %[1]sAWS_SECRET_ACCESS_KEY", s.prefix)
	}
	return nil
}

// HasOwnVariables is false if the store is reached with the process's endpoint and keys.
func (s Site) HasOwnVariables() bool { return s.env.Get(model.OwnVariables) != "" }

func (s Site) parts() (scheme, rest string) {
	scheme, rest, _ = strings.Cut(s.String(), "://")
	return scheme, rest
}

// server is equal for two sites whose settings name the same one.
func (s Site) server() string {
	scheme, _ := s.parts()
	names := []string{KindOf(scheme)}
	for _, name := range endpointVariables(KindOf(scheme)) {
		names = append(names, strings.TrimPrefix(strings.TrimRight(strings.ToLower(s.env.Get(name)), "/"), "https://"))
	}
	return strings.Join(names, "\n")
}

// CheckApart fails if the settings alone show that two stores are one, that one lies inside
// the other, or that one would be sent the other's keys. It does no I/O.
func (s Site) CheckApart(other Site) error {
	scheme, rest := s.parts()
	otherScheme, otherRest := other.parts()
	inside := func(a, b string) bool { return strings.HasPrefix(a+"/", strings.TrimSuffix(b, "/")+"/") }
	account := func(rest string) string { first, _, _ := strings.Cut(rest, "/"); return first }
	switch {
	case s.server() != other.server():
		return nil
	case rest == otherRest:
		return fmt.Errorf("%s is the same store as %s: give the copy a place of its own", s, other)
	case inside(rest, otherRest) || inside(otherRest, rest):
		return fmt.Errorf("of %s and %s, one lies inside the other: give the copy a place of its own", s, other)
	case s.HasOwnVariables() || other.HasOwnVariables():
		return nil
	}
	signed := cmp.Or(s.env.Get("AZURE_STORAGE_SAS_TOKEN"), s.env.Get("AZURE_STORAGE_KEY")) != "" && s.env.Get("AZURE_STORAGE_ACCOUNT") == ""
	if scheme != otherScheme || scheme == "azureblob" && signed && account(rest) != account(otherRest) {
		return fmt.Errorf("%s and %s cannot share an endpoint and keys: give the first its own, in variables that start with %s", s, other, s.prefix)
	}
	return nil
}

// Parents opens each folder that the store lies in, with the store's own keys.
func (s Site) Parents() (parents []store.Store, err error) {
	scheme, rest := s.parts()
	if dir, ok := store.Directory(s); ok {
		existing := fsutil.Nearest(dir)
		resolved, err := filepath.EvalSymlinks(existing)
		if err != nil {
			return nil, err
		}
		rest = filepath.Join(resolved, strings.TrimPrefix(dir, existing))
	}
	least := 1
	if scheme == "azureblob" { // Its first part may be the account.
		least = 2
	}
	for rest != "/" && strings.Count(rest, "/") >= least {
		rest = path.Dir(rest)
		parent, err := Open(scheme+"://"+rest, s.env)
		if err != nil {
			return nil, err
		}
		parents = append(parents, parent)
	}
	return parents, nil
}
