// Package azureauth gets the Microsoft Entra tokens that Azure's provider and store use. It
// reads the variables of Azure's SDKs, and tries their kinds of login in their order.
package azureauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store/rest"
)

// Options say where credentials are sought.
type Options struct {
	Env model.Env
	// MetadataURL replaces the base URL of the metadata service.
	MetadataURL string
	// Transport, if set, replaces the network.
	Transport http.RoundTripper
}

// login gets a token for a resource, such as https://storage.azure.com. Its errors show no
// secret, and wrap none of package rest's, which would be taken for the resource's own.
type login func(ctx context.Context, resource string) (token, error)

type token struct {
	text string
	life time.Duration
}

// renewEarly is how long before its end a token is replaced.
const renewEarly = 5 * time.Minute

// Source keeps a token for one resource. Any goroutine may use it.
type Source struct {
	login login
	turn  chan struct{} // Held during a login, so that callers share it.

	mu             sync.Mutex
	text           string
	renew, expires time.Time
}

// New checks the variables. It uses no network.
func New(o Options) (*Source, error) {
	login, err := chooseLogin(o)
	if err != nil {
		return nil, err
	}
	return &Source{login: login, turn: make(chan struct{}, 1)}, nil
}

func chooseLogin(o Options) (login, error) {
	machine, err := managedIdentity(o)
	if err != nil {
		return nil, err
	}
	switch strings.ToLower(o.Env.Get("AZURE_TOKEN_CREDENTIALS")) {
	case "dev", "azureclicredential":
		return azureCLI(o.Env), nil
	case "managedidentitycredential":
		return machine, nil
	case "", "prod":
	case "environmentcredential", "workloadidentitycredential":
		machine = nil
	default:
		return nil, errors.New("AZURE_TOKEN_CREDENTIALS names a kind of login that is not supported: use prod, dev, " +
			"EnvironmentCredential, WorkloadIdentityCredential, ManagedIdentityCredential or AzureCLICredential")
	}
	switch application, err := servicePrincipal(o); {
	case application != nil || err != nil:
		return application, err
	case machine == nil:
		return nil, errors.New("AZURE_TOKEN_CREDENTIALS asks for a service principal: set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET")
	case o.Env.Get("AZURE_TOKEN_CREDENTIALS") != "" || findCLI(o.Env) == "":
		return machine, nil
	}
	return firstThatWorks(machine, azureCLI(o.Env)), nil
}

// firstThatWorks keeps to the first login that succeeds, so that the identity never changes.
func firstThatWorks(machine, person login) login {
	// Away from Azure, the metadata address usually swallows a request.
	const patience = 2 * time.Second
	var chosen login // Guarded by Source.turn.
	return func(ctx context.Context, resource string) (token, error) {
		if chosen != nil {
			return chosen(ctx, resource)
		}
		brief, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		t, machineErr := machine(brief, resource)
		if machineErr == nil {
			chosen = machine
			return t, nil
		}
		t, err := person(ctx, resource)
		if err != nil {
			return t, fmt.Errorf("%w; and %s", err, machineErr.Error())
		}
		chosen = person
		return t, nil
	}
}

// Token returns a token for the resource, which must be the same on every call.
func (s *Source) Token(ctx context.Context, resource string) (string, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	s.mu.Lock()
	text, renew := s.text, s.renew
	s.mu.Unlock()
	// The wall clock, since a token also ages while a machine sleeps.
	asked := time.Now().Round(0)
	if text != "" && asked.Before(renew) {
		return text, nil
	}
	fresh, err := s.login(ctx, resource)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil:
		s.text, s.expires = fresh.text, asked.Add(fresh.life)
		s.renew = s.expires.Add(-min(renewEarly, fresh.life/2))
	case s.text == "" || time.Now().After(s.expires):
		return "", cmp.Or(ctx.Err(), err)
	}
	return s.text, nil
}

// Forget drops a token that a service has rejected.
func (s *Source) Forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.text = ""
}

// newClient makes a client for logins. A metadata service is never asked through a proxy,
// which would answer for its own machine.
func newClient(o Options, direct bool) *rest.Client {
	const limit = 10 * time.Second
	c := rest.NewClient(limit, nil)
	if t, ok := c.HTTP.Transport.(*http.Transport); ok {
		t.DisableKeepAlives = true
		if direct {
			t.Proxy = nil
		}
	}
	c.HTTP.Transport = cmp.Or(o.Transport, c.HTTP.Transport)
	return c
}

// ParseEndpoint checks the URL in a setting, and returns it without a closing slash.
func ParseEndpoint(setting, text string) (string, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return "", fmt.Errorf("%s must be an http or https URL with no password and no query", setting)
	}
	return strings.TrimRight(u.String(), "/"), nil
}
