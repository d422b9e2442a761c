package azureauth

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store/rest"
	"etcd-manager/internal/wait"
)

// MetadataURL is where a machine's metadata service answers.
const MetadataURL = "http://169.254.169.254"

// updateTries last about seven seconds, which fits in the ten that the provider gives a request.
const updateTries = 5

// managedIdentity logs in as the machine, or as the one of its identities that AZURE_CLIENT_ID names.
func managedIdentity(o Options) (login, error) {
	const path = "/metadata/identity/oauth2/token"
	setting, endpoint := "--metadata-url", strings.TrimRight(cmp.Or(o.MetadataURL, MetadataURL), "/")+path
	version, header, secret := "2018-02-01", http.Header{"Metadata": {"true"}}, o.Env.Get("IDENTITY_HEADER")
	if own := o.Env.Get("IDENTITY_ENDPOINT"); own != "" && secret != "" {
		setting, endpoint, version, header = "IDENTITY_ENDPOINT", own, "2019-08-01", http.Header{"X-Identity-Header": {secret}}
	} else if host := o.Env.Get("AZURE_POD_IDENTITY_AUTHORITY_HOST"); host != "" && o.MetadataURL == "" {
		setting, endpoint = "AZURE_POD_IDENTITY_AUTHORITY_HOST", strings.TrimRight(host, "/")+path
	}
	endpoint, err := ParseEndpoint(setting, endpoint)
	if err != nil {
		return nil, err
	}
	client := newClient(o, true)
	return func(ctx context.Context, resource string) (token, error) {
		query := url.Values{"api-version": {version}, "resource": {resource}}
		if id := o.Env.Get("AZURE_CLIENT_ID"); id != "" {
			query.Set("client_id", id)
		}
		r := rest.Request{Method: http.MethodGet, URL: endpoint + "?" + query.Encode(), Header: header}
		t, err := ask(ctx, client, r, secret)
		// An update can outlast these tries, but every caller waits for the login, and comes back by itself.
		pace := wait.Backoff{Min: time.Second / 2, Max: 4 * time.Second}
		for try := 1; setting != "IDENTITY_ENDPOINT" && mayBeUpdating(err); try++ {
			if try == updateTries || wait.For(ctx, pace.Next()) != nil {
				return t, fmt.Errorf("the metadata service gave no token for a managed identity (%w), as happens while Azure updates it: try again in a minute or two. "+
					"If this machine is not on Azure, set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, or use `az login`", err)
			}
			t, err = ask(ctx, client, r, secret)
		}
		if err != nil {
			return t, fmt.Errorf("found no Azure credentials, as this machine's managed identity gave no token (%s): give it one (AZURE_CLIENT_ID chooses among several), "+
				"or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET, or use `az login`", err.Error())
		}
		return t, nil
	}, nil
}

// mayBeUpdating knows the answers of a metadata service under update. A machine without an identity gets 400.
func mayBeUpdating(err error) bool {
	r, ok := errors.AsType[refusedError](err)
	return ok && (r.status == http.StatusNotFound || r.status == http.StatusGone)
}

// servicePrincipal logs in as the application that the variables name. It is nil if they name none.
func servicePrincipal(o Options) (login, error) {
	tenant, id := o.Env.Get("AZURE_TENANT_ID"), o.Env.Get("AZURE_CLIENT_ID")
	variable, prove := chooseProof(o.Env)
	if prove == nil {
		return nil, nil
	}
	if tenant == "" || id == "" {
		return nil, fmt.Errorf("%s is set without both AZURE_TENANT_ID and AZURE_CLIENT_ID: set all three", variable)
	}
	authority := cmp.Or(o.Env.Get("AZURE_AUTHORITY_HOST"), "login.microsoftonline.com")
	if !strings.Contains(authority, "://") {
		authority = "https://" + authority
	}
	authority, err := ParseEndpoint("AZURE_AUTHORITY_HOST", authority)
	if err != nil {
		return nil, err
	}
	endpoint, client := authority+"/"+url.PathEscape(tenant)+"/oauth2/v2.0/token", newClient(o, false)
	return func(ctx context.Context, resource string) (token, error) {
		form := url.Values{"grant_type": {"client_credentials"}, "client_id": {id}, "scope": {strings.TrimRight(resource, "/") + "/.default"}}
		secret, err := prove(form, endpoint)
		if err != nil {
			return token{}, fmt.Errorf("%s: %w", variable, err)
		}
		t, err := ask(ctx, client, rest.Request{
			Method: http.MethodPost, URL: endpoint, Body: []byte(form.Encode()),
			Header: http.Header{"Content-Type": {"application/x-www-form-urlencoded"}},
		}, secret)
		if _, silent := errors.AsType[*rest.Unreachable](err); silent {
			return t, fmt.Errorf("logging in to Azure: %s: check AZURE_AUTHORITY_HOST and the network", err.Error())
		} else if err != nil {
			return t, fmt.Errorf("logging in to Azure: %w: check AZURE_TENANT_ID, AZURE_CLIENT_ID and %s, which may have expired", err, variable)
		}
		return t, nil
	}, nil
}

// refusedError is a login's refusal, without its secret.
type refusedError struct {
	status int
	text   string
}

func (r refusedError) Error() string {
	return fmt.Sprintf("the server answered %d %.300q", r.status, r.text)
}

// ask requests a token, and words a refusal.
func ask(ctx context.Context, client *rest.Client, r rest.Request, secret string) (token, error) {
	reply, err := client.Do(ctx, r)
	if refusal, ok := errors.AsType[*rest.Refusal](err); ok {
		var said struct {
			Description string `json:"error_description"`
		}
		_ = json.Unmarshal(refusal.Body, &said) // The status stands without it.
		// What follows would make each failure look new.
		text, _, _ := strings.Cut(said.Description, "Trace ID:")
		if secret != "" {
			text = strings.NewReplacer(secret, "[secret]", url.QueryEscape(secret), "[secret]").Replace(text)
		}
		return token{}, refusedError{refusal.Status, strings.TrimSpace(text)}
	}
	if err != nil {
		return token{}, err
	}
	return parseToken(reply.Body)
}

// parseToken reads the reply of any login. They differ in names, and in whether numbers are quoted.
func parseToken(data []byte) (token, error) {
	var reply struct {
		Token     string      `json:"access_token"`
		CLIToken  string      `json:"accessToken"`
		ExpiresIn json.Number `json:"expires_in"`
		ExpiresOn json.Number `json:"expires_on"`
	}
	err := json.Unmarshal(data, &reply)
	t := token{text: cmp.Or(reply.Token, reply.CLIToken), life: renewEarly}
	if err != nil || t.text == "" || strings.ContainsFunc(t.text, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return token{}, errors.New("the answer holds no token")
	}
	seconds, noSpan := reply.ExpiresIn.Int64()
	if noSpan == nil {
		t.life = time.Duration(seconds) * time.Second
	}
	// The metadata service may hand out an older token with the span that it had at first.
	if at, err := reply.ExpiresOn.Int64(); err == nil {
		if left := time.Until(time.Unix(at, 0)); noSpan != nil || left > 0 && left < t.life {
			t.life = left
		}
	}
	return t, nil
}

// findCLI is the path of az, or empty.
func findCLI(env model.Env) string {
	for _, dir := range filepath.SplitList(env.Get("PATH")) {
		if path, err := exec.LookPath(filepath.Join(dir, "az")); err == nil && filepath.IsAbs(path) {
			return path
		}
	}
	return ""
}

// azureCLI logs in as whoever ran `az login`.
func azureCLI(env model.Env) login {
	return func(ctx context.Context, resource string) (token, error) {
		program := findCLI(env)
		if program == "" {
			return token{}, errors.New("the Azure CLI, az, is not on the PATH: install it, or unset AZURE_TOKEN_CREDENTIALS")
		}
		ctx, cancel := context.WithTimeout(ctx, rest.Timeout)
		defer cancel()
		cmd := exec.CommandContext(ctx, program, "account", "get-access-token", "--output=json", "--resource="+resource)
		if tenant := env.Get("AZURE_TENANT_ID"); tenant != "" {
			cmd.Args = append(cmd.Args, "--tenant="+tenant)
		}
		var complaint bytes.Buffer
		cmd.Env, cmd.Stderr, cmd.WaitDelay = env, &complaint, time.Second
		out, err := cmd.Output()
		if err != nil {
			return token{}, fmt.Errorf("the Azure CLI gave no token (%w: %.300q): run `az login`", err, bytes.TrimSpace(complaint.Bytes()))
		}
		return parseToken(out)
	}
}
