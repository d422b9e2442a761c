// Package googleauth gets access tokens for Google Cloud, from where Google's own tools look for credentials.
package googleauth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/oauth2"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/model"
)

const (
	fileVariable = "GOOGLE_APPLICATION_CREDENTIALS"
	// early is how long before its end a token is renewed. The metadata service gives out the same one until about then.
	early       = 3 * time.Minute
	maxFileSize = 1 << 20
)

// Tokens keeps a token, and renews it. It is safe for concurrent use.
type Tokens struct {
	env      model.Env
	metadata Metadata
	api      *http.Client

	turn chan struct{} // Is full while a caller renews the token.
	kept atomic.Pointer[oauth2.Token]
}

// NewTokens does no I/O. The client reaches Google's token service, if a file has the credentials.
func NewTokens(env model.Env, metadata Metadata, api *http.Client) *Tokens {
	return &Tokens{env: env, metadata: metadata, api: api, turn: make(chan struct{}, 1)}
}

// Get returns a token that has not expired.
func (t *Tokens) Get(ctx context.Context) (string, error) {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	old := t.kept.Load()
	if old != nil && time.Until(old.Expiry) > early {
		return old.AccessToken, nil
	}
	token, err := t.fetch(ctx)
	switch {
	case err == nil:
		t.kept.Store(token)
		return token.AccessToken, nil
	case old != nil && time.Now().Before(old.Expiry):
		return old.AccessToken, nil
	}
	return "", err
}

// Forget drops a token that was refused.
func (t *Tokens) Forget() { t.kept.Store(nil) }

// fetch reads the file each time, so that a new key needs no restart. A file that is there and
// cannot be used is an error: the machine's account is another identity.
func (t *Tokens) fetch(ctx context.Context) (*oauth2.Token, error) {
	path, fix := t.env.Get(fileVariable), "check "+fileVariable
	switch {
	case strings.ContainsAny(path, "{\n"): // The error of a read would quote the key.
		return nil, errors.New(fileVariable + " must be the path of a file, and not its contents")
	case path == "":
		if path, fix = t.gcloudFile(), "run `gcloud auth application-default login`"; path == "" {
			return t.metadata.token(ctx)
		}
	}
	data, err := fsutil.ReadText(path, maxFileSize)
	var token *oauth2.Token
	if err == nil {
		token, err = exchange(ctx, t.api, data)
	}
	if err != nil {
		return nil, fmt.Errorf("the Google credentials in %.200q cannot be used: %w: %s", path, err, fix)
	}
	return token, nil
}

// gcloudFile is empty if there is none to be seen, as for a service whose home is closed to it.
func (t *Tokens) gcloudFile() string {
	dir, home := t.env.Get("CLOUDSDK_CONFIG"), t.env.Get("HOME")
	if dir == "" && home != "" {
		dir = filepath.Join(home, ".config", "gcloud")
	}
	path := filepath.Join(dir, "application_default_credentials.json")
	if _, err := os.Stat(path); dir == "" || err != nil {
		return ""
	}
	return path
}
