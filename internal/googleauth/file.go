package googleauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"etcd-manager/internal/text"
)

const (
	scope           = "https://www.googleapis.com/auth/cloud-platform"
	exchangeTimeout = 20 * time.Second
)

// exchange trades a credentials file for a token.
func exchange(ctx context.Context, api *http.Client, data []byte) (*oauth2.Token, error) {
	var file struct {
		Type google.CredentialsType `json:"type"`
	}
	// The decoder's own error would quote a part of the file.
	if json.Unmarshal(data, &file) != nil || file.Type == "" {
		return nil, errors.New(`the file is not JSON with a "type", as a service account's key is`)
	}
	ctx, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	client := *api
	client.Transport = boundTransport{ctx, api.Transport}
	credentials, err := google.CredentialsFromJSONWithType(context.WithValue(ctx, oauth2.HTTPClient, &client), data, file.Type, scope)
	if err != nil {
		return nil, err
	}
	token, err := credentials.TokenSource.Token()
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// Only these fields are shown, since a body could echo the request.
		var said struct {
			Error       string `json:"error"`
			Description string `json:"error_description"`
		}
		_ = json.Unmarshal(refusal.Body, &said) // The status stands without them.
		return nil, fmt.Errorf("the token service answered %d %.200q", refusal.Response.StatusCode, said.Error+": "+said.Description)
	}
	if err != nil {
		return nil, errors.New(text.Clean(err.Error()))
	}
	if token.AccessToken == "" {
		return nil, errors.New("the token service gave no token")
	}
	return token, nil
}

// boundTransport gives each request a context, which the library leaves out for a service account.
type boundTransport struct {
	ctx  context.Context
	next http.RoundTripper
}

func (b boundTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	return b.next.RoundTrip(r.WithContext(b.ctx))
}
