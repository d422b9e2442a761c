package googleauth

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/oauth2"

	"etcd-manager/internal/model"
)

const metadataTimeout = 5 * time.Second

var errNoValue = errors.New("it has no such value")

// Metadata is a Compute Engine machine's metadata service. Google's own client
// reads the process's environment, and caches for the whole process.
type Metadata struct {
	// URL is what comes before /computeMetadata.
	URL string
	// Client must use no proxy, which would answer for its own machine.
	Client *http.Client
}

// MetadataURL is where the service is, by --metadata-url, by GCE_METADATA_HOST or by default.
func MetadataURL(env model.Env) (string, error) {
	if override := env.Get(model.MetadataVariable); override != "" {
		return Endpoint("--metadata-url", override, "http")
	}
	return Endpoint("GCE_METADATA_HOST", cmp.Or(env.Get("GCE_METADATA_HOST"), "169.254.169.254"), "http")
}

// Endpoint checks a variable's value, which may lack the scheme.
func Endpoint(variable, value, scheme string) (string, error) {
	if !strings.Contains(value, "://") {
		value = scheme + "://" + value
	}
	u, err := url.Parse(value)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(value, "?#") {
		return "", fmt.Errorf("%s must be a host or an http(s) URL with no user name or query", variable)
	}
	return strings.TrimRight(u.String(), "/"), nil
}

// Get reads one value, such as instance/name.
func (m Metadata) Get(ctx context.Context, path string) (string, error) {
	value, err := m.get(ctx, path)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	if err != nil {
		return "", fmt.Errorf("asking the metadata service at %s for %s: %w", m.URL, path, err)
	}
	return value, nil
}

func (m Metadata) get(ctx context.Context, path string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, m.URL+"/computeMetadata/v1/"+path, nil)
	if err != nil {
		return "", err
	}
	req.Header.Set("Metadata-Flavor", "Google")
	resp, err := m.Client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, 64<<10))
	switch {
	case resp.StatusCode == http.StatusNotFound && resp.Header.Get("Metadata-Flavor") == "Google":
		return "", errNoValue
	case resp.StatusCode != http.StatusOK:
		return "", fmt.Errorf("it answered %d", resp.StatusCode)
	}
	return strings.TrimSpace(string(body)), err
}

func (m Metadata) token(ctx context.Context) (*oauth2.Token, error) {
	text, err := m.Get(ctx, "instance/service-accounts/default/token")
	switch {
	case errors.Is(err, errNoValue):
		return nil, errors.New("found no Google credentials: this machine has no service account: give it one, or set " + fileVariable)
	case err != nil:
		return nil, fmt.Errorf("found no Google credentials (%w): outside Compute Engine, set %s or run `gcloud auth application-default login`", err, fileVariable)
	}
	var token oauth2.Token
	if json.Unmarshal([]byte(text), &token) != nil || token.AccessToken == "" {
		return nil, fmt.Errorf("found no Google credentials: the metadata service at %s gave no token: set %s", m.URL, fileVariable)
	}
	token.Expiry = time.Now().Add(time.Duration(token.ExpiresIn) * time.Second)
	return &token, nil
}
