// Package redact takes secrets out of text that leaves the node. Nothing should have put
// them there, so it is a second line of defence: against what servers and etcd echo.
package redact

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"etcd-manager/internal/model"
)

// Mark stands where a secret was.
const Mark = "[redacted]"

// shortest is the least length of a secret that is searched for. A shorter one is part of any text.
const shortest = 5

// Redactor knows the secrets of one environment, and the shapes of others.
type Redactor struct {
	known func() *strings.Replacer
	// shapes is compiled only when a text may match, since an idle daemon keeps it.
	shapes func() *regexp.Regexp
}

// Each shape has one group, which is kept.
const shapes = `(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*-----|$)` +
	`|()(?i:AGE-(?:SECRET-KEY|PLUGIN)-)[\w-]+` +
	`|(://)[^/\s@]+@` +
	`|(\b(?:Bearer|Basic) )[\w.~+/=-]{12,}` +
	`|([?&](?i:[\w-]*(?:sig|signature|token|credential|key|password|secret))=)[^&\s"]+` +
	`|(\b(?:value|password|hashedPassword):\\*").*` // etcd quotes a request as protobuf text.

// New finds the secrets in an environment by the names of its variables. Further ones may be given.
func New(env model.Env, secrets ...string) *Redactor {
	return &Redactor{
		shapes: sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(shapes) }),
		known: sync.OnceValue(func() *strings.Replacer {
			var all, pairs []string
			for _, secret := range slices.Concat(secrets, secretsIn(env)) {
				all = append(all, spellings(secret)...)
			}
			all = slices.DeleteFunc(all, func(s string) bool { return len(s) < shortest })
			slices.SortFunc(all, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
			for _, secret := range slices.Compact(all) {
				pairs = append(pairs, secret, Mark)
			}
			return strings.NewReplacer(pairs...)
		}),
	}
}

// SecretName reports whether a variable's name says that its value is a secret.
func SecretName(name string) bool {
	name = strings.ToUpper(name)
	last := name[strings.LastIndex(name, "_")+1:]
	if slices.Contains([]string{"FILE", "PATH", "DIR", "TTL", "PWD", "OLDPWD", "SOCK"}, last) || name == "GOOGLE_APPLICATION_CREDENTIALS" {
		return false
	}
	return slices.ContainsFunc([]string{"KEY", "SECRET", "TOKEN", "PASS", "CREDENTIAL", "CONNECTION_STRING", "_SAS", "NOTIFY_URL", "HEARTBEAT_URL"},
		func(word string) bool { return strings.Contains(name, word) })
}

func secretsIn(env model.Env) (secrets []string) {
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		value = strings.TrimSpace(value)
		if _, err := strconv.ParseBool(value); err != nil && SecretName(name) && value != "simple" { // etcd's default ETCD_AUTH_TOKEN.
			secrets = append(secrets, value)
		}
		if !strings.Contains(value, "://") && strings.HasSuffix(strings.ToUpper(name), "_PROXY") {
			value = "http://" + value
		}
		if u, err := url.Parse(value); err == nil {
			secrets = append(secrets, login(u)...)
		}
	}
	return secrets
}

func login(u *url.URL) []string {
	password, _ := u.User.Password()
	if password == "" {
		return nil
	}
	return []string{password, base64.StdEncoding.EncodeToString([]byte(u.User.Username() + ":" + password))}
}

// spellings are the forms in which a secret may be quoted. Of a URL, the part after the host is one too.
func spellings(secret string) []string {
	quoted := strconv.Quote(secret)
	all := []string{secret, url.QueryEscape(secret), url.PathEscape(secret), quoted[1 : len(quoted)-1]}
	if u, err := url.Parse(secret); err == nil && u.Host != "" {
		all = append(all, login(u)...)
		if uri := u.RequestURI(); len(uri) > 16 { // Not "/ping".
			all = append(all, uri)
		}
	}
	return all
}

// Text returns s without secrets.
func (r *Redactor) Text(s string) string {
	s = r.known().Replace(s)
	if !slices.ContainsFunc([]string{"BEGIN", "AGE-", "age-", "@", "Bearer", "Basic", "=", `"`}, func(hint string) bool { return strings.Contains(s, hint) }) {
		return s
	}
	return r.shapes().ReplaceAllString(s, "${1}${2}${3}${4}${5}${6}"+Mark)
}

// JSON is Text for each string of a document, which stays valid.
func (r *Redactor) JSON(document []byte) []byte {
	return regexp.MustCompile(`"(?:[^"\\]|\\.)*"`).ReplaceAllFunc(document, func(literal []byte) []byte {
		var s string
		if json.Unmarshal(literal, &s) != nil {
			return []byte(`"` + Mark + `"`)
		}
		clean := r.Text(s)
		if clean == s {
			return literal
		}
		encoded, _ := json.Marshal(clean) // A string cannot fail.
		return encoded
	})
}
