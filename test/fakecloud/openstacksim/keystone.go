package openstacksim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	"etcd-manager/test/fakecloud"
)

const loginPath = "/identity/v3/auth/tokens"

// SetLogin changes the credential's project and roles, and revokes its tokens.
func (s *Sim) SetLogin(project string, roles ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.project, s.roles = project, roles
	clear(s.tokens)
}

// SetHost puts a service, nova or cinder, at another scheme and host in the catalog than Keystone's.
func (s *Sim) SetHost(service, url string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hosts[service] = url
}

// login is what every valid token is for.
func (s *Sim) login() (project string, roles []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.project, s.roles
}

// Authenticate implements fakecloud.Protocol.
func (s *Sim) Authenticate(r *http.Request, _ []byte) (fakecloud.Reply, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return keystoneFault(http.StatusUnauthorized), r.URL.Path == loginPath || s.tokens[r.Header.Get("X-Auth-Token")]
}

func keystoneFault(status int) fakecloud.Reply {
	return fakecloud.Reply{Status: status, Body: object{"error": object{"code": status, "title": http.StatusText(status), "message": "The request was not carried out."}}}
}

// logIn gives a catalog that starts with endpoints of no use, and a token whose times are by a clock that is far off.
func (s *Sim) logIn(r *http.Request, body []byte) fakecloud.Reply {
	var request struct {
		Auth struct {
			Identity struct {
				Methods    []string
				Credential struct{ ID, Secret string } `json:"application_credential"`
			}
			Scope any
		}
	}
	if json.Unmarshal(body, &request) != nil {
		return keystoneFault(http.StatusBadRequest)
	}
	who := request.Auth.Identity
	if !slices.Equal(who.Methods, []string{"application_credential"}) || who.Credential.ID != CredentialID || who.Credential.Secret != CredentialSecret || request.Auth.Scope != nil {
		return keystoneFault(http.StatusUnauthorized)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.issued++
	token := fmt.Sprintf("%s%06d", TokenPrefix, s.issued)
	s.tokens[token] = true
	service := func(kind, name, path string) object {
		endpoint := func(face, region, path string) object {
			return object{"id": face + region, "interface": face, "region": region, "region_id": region, "url": cmp.Or(s.hosts[name], "http://"+r.Host) + path}
		}
		return object{"id": name, "type": kind, "name": name, "endpoints": []object{
			endpoint("admin", Region, "/admin"), endpoint("public", "RegionTwo", "/elsewhere"), endpoint("public", Region, path),
		}}
	}
	roles := []object{}
	for _, role := range s.roles {
		roles = append(roles, object{"id": role, "name": role})
	}
	return fakecloud.Reply{Status: http.StatusCreated, Header: http.Header{"X-Subject-Token": {token}}, Body: object{"token": object{
		"methods": who.Methods, "issued_at": "1999-01-01T00:00:00.000000Z", "expires_at": "1999-01-01T01:00:00.000000Z",
		"project": object{"id": s.project, "name": "etcd"}, "roles": roles,
		"catalog": []object{service("volumev2", "cinderv2", "/volume/v2"), service("block-storage", "cinder", "/volume"), service("compute", "nova", "/compute/v2.1")},
	}}}
}
