// Package openstackauth finds OpenStack's credentials, and keeps a login at Keystone.
// The volume provider and the Swift store share it.
package openstackauth

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/text"
)

// Credentials are how to log in, and which of the catalog's endpoints to use.
type Credentials struct {
	// Source names where they came from, for an error's advice.
	Source string
	// AuthURL is that of Keystone's version 3.
	AuthURL string
	// IgnoreVolumeZone is true if a volume's zone need not be the server's.
	IgnoreVolumeZone bool

	settings settings
}

// settings go by the names that clouds.yaml has for them.
type settings map[string]string

func (s settings) isTrue(name string) bool {
	switch strings.ToLower(s[name]) {
	case "true", "yes", "on", "1":
		return true
	}
	return false
}

func (s settings) hasUser() bool { return s["user_id"] != "" || s["username"] != "" }

// byPassword decides as kOps does where there is an application credential too.
func (s settings) byPassword() bool { return s["password"] != "" && s.hasUser() }

func newCredentials(source string, s settings) (Credentials, error) {
	c := Credentials{Source: source, IgnoreVolumeZone: s.isTrue("ignore_volume_az"), settings: s}
	s["project_id"], s["project_name"] = cmp.Or(s["project_id"], s["tenant_id"]), cmp.Or(s["project_name"], s["tenant_name"])
	s["region_name"] = strings.Trim(cmp.Or(s["region_name"], s["region"]), "'") // kOps may quote it.
	s["interface"] = strings.TrimSuffix(cmp.Or(s["interface"], s["endpoint_type"], "public"), "URL")
	if !isBaseURL(s["auth_url"]) {
		return c, fmt.Errorf("the auth URL in %s must be an http or https URL with no password, such as https://keystone.example.com:5000/v3", source)
	}
	c.AuthURL = strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(s["auth_url"], "/"), "/v2.0"), "/v3") + "/v3"
	switch {
	case s.byPassword() && s["project_id"] == "" && s["project_name"] == "":
		return c, fmt.Errorf("there is no project in %s: give its ID or name (OS_PROJECT_ID, or tenant-id in a cloud.config)", source)
	case s.byPassword():
	case s["application_credential_secret"] == "", s["application_credential_id"] == "" && (s["application_credential_name"] == "" || !s.hasUser()):
		return c, fmt.Errorf("the OpenStack credentials in %s are incomplete: give an application credential's ID and secret, or a user name and a password", source)
	}
	return c, nil
}

func isBaseURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != "" && u.User == nil && u.RawQuery == "" && u.Fragment == ""
}

// Secret is the password or its like, to be kept out of errors.
func (c Credentials) Secret() string {
	if c.settings.byPassword() {
		return c.settings["password"]
	}
	return c.settings["application_credential_secret"]
}

// TLS trusts the CA that the credentials name, beside the system's.
func (c Credentials) TLS() (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: c.settings.isTrue("insecure")}
	file := c.settings["cacert"]
	if file == "" {
		return config, nil
	}
	data, err := fsutil.ReadText(file, fsutil.MaxKeyFile)
	if errors.Is(err, os.ErrNotExist) && c.settings["root"] != "" {
		data, err = fsutil.ReadText(c.settings["root"]+file, fsutil.MaxKeyFile)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the CA file named in %s: %w", c.Source, err)
	}
	if config.RootCAs, err = x509.SystemCertPool(); err != nil {
		config.RootCAs = x509.NewCertPool()
	}
	if !config.RootCAs.AppendCertsFromPEM(text.TrimLines(data)) {
		return nil, fmt.Errorf("the CA file %.200q, named in %s, holds no PEM certificate", file, c.Source)
	}
	return config, nil
}

// Request is the JSON body of a login.
type Request struct {
	Auth struct {
		Identity identity `json:"identity"`
		Scope    struct {
			Project entity `json:"project"`
		} `json:"scope,omitzero"`
	} `json:"auth"`
}

type identity struct {
	Methods  []string `json:"methods"`
	Password struct {
		User entity `json:"user"`
	} `json:"password,omitzero"`
	Application entity `json:"application_credential,omitzero"`
}

// entity is a user, a project, a domain or an application credential.
type entity struct {
	ID       string  `json:"id,omitempty"`
	Name     string  `json:"name,omitempty"`
	Domain   *entity `json:"domain,omitempty"`
	User     *entity `json:"user,omitempty"`
	Password string  `json:"password,omitempty"`
	Secret   string  `json:"secret,omitempty"`
}

// LoginPath follows AuthURL.
const LoginPath = "/auth/tokens"

// Request is what to post to LoginPath.
func (c Credentials) Request() (r Request) {
	s, who := c.settings, &r.Auth.Identity
	user := named(s["user_id"], s["username"], s.domain("user_domain", "domain", "project_domain"))
	if s.byPassword() {
		user.Password = s["password"]
		who.Methods, who.Password.User = []string{"password"}, user
		r.Auth.Scope.Project = named(s["project_id"], s["project_name"], s.domain("project_domain", "tenant_domain", "domain", "user_domain"))
		return r
	}
	// It has a scope of its own, and Keystone refuses another.
	who.Methods, who.Application = []string{"application_credential"}, named(s["application_credential_id"], s["application_credential_name"], nil)
	who.Application.Secret = s["application_credential_secret"]
	if who.Application.ID == "" {
		who.Application.User = &user
	}
	return r
}

// named goes by the ID if there is one. Only a name needs a domain.
func named(id, name string, domain *entity) entity {
	if id != "" {
		return entity{ID: id}
	}
	return entity{Name: name, Domain: domain}
}

// domain is the first of these that is set.
func (s settings) domain(kinds ...string) *entity {
	for _, kind := range kinds {
		if domain := named(s[kind+"_id"], s[kind+"_name"], nil); domain != (entity{}) {
			return &domain
		}
	}
	return &entity{ID: cmp.Or(s["default_domain"], "default")}
}

// Advice names the fix for a login that failed with a status, or with none.
func (c Credentials) Advice(status int) string {
	switch {
	case status == 401 && c.settings.byPassword():
		return "check the user, password, domain and project in " + c.Source + ", and that the user has a role in that project"
	case status == 401, status == 404 && !c.settings.byPassword():
		return "the application credential is wrong, expired or deleted: check it and the auth URL in " + c.Source
	}
	return "check the auth URL and the CA in " + c.Source + ", and the network"
}
