// Package gcs is the kind of store that keeps each key as an object in Google Cloud Storage.
package gcs

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"time"

	"etcd-manager/internal/googleauth"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/internal/store/rest"
	"etcd-manager/internal/wait"
)

const (
	emulatorVariable = "STORAGE_EMULATOR_HOST"
	endpointVariable = "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE"
)

// Open returns the store at bucket/path. Its endpoint and credentials come from env.
func Open(_, location string, env model.Env) (store.Store, error) {
	name, path, _ := strings.Cut(location, "/")
	if !isBucketName(name) || strings.ContainsAny(path, "?#@") {
		return nil, errors.New("the backup store's URL is malformed: write gs://bucket/path, with the bucket's name in lower case")
	}
	prefix, err := store.ParsePrefix(path)
	if err != nil {
		return nil, err
	}
	b := &bucket{name: name, prefix: prefix, chunkSize: chunkSize, client: rest.NewClient(rest.Timeout, nil)}
	// An object takes one write a second, so the tries must span more than that.
	b.client.Backoff = wait.Backoff{Min: 300 * time.Millisecond, Max: 2 * time.Second}
	if emulator := env.Get(emulatorVariable); emulator != "" { // It gets no token.
		b.endpoint, err = googleauth.Endpoint(emulatorVariable, emulator, "http")
	} else if err = b.useCredentials(env); err == nil {
		b.endpoint, err = googleauth.Endpoint(endpointVariable, cmp.Or(env.Get(endpointVariable), "storage.googleapis.com"), "https")
	}
	if err != nil {
		return nil, err
	}
	b.endpoint = strings.TrimSuffix(b.endpoint, "/storage/v1")
	return b, nil
}

func isBucketName(name string) bool {
	const ends = "abcdefghijklmnopqrstuvwxyz0123456789"
	return len(name) >= 3 && len(name) <= 222 && strings.Trim(name, ends+"-_.") == "" && strings.Trim(name, "-_.") == name
}

func (b *bucket) useCredentials(env model.Env) error {
	metadataURL, err := googleauth.MetadataURL(env)
	if err != nil {
		return err
	}
	direct := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, CheckRedirect: b.client.HTTP.CheckRedirect}
	tokens := googleauth.NewTokens(env, googleauth.Metadata{URL: metadataURL, Client: direct}, b.client.HTTP)
	b.client.Rejected = tokens.Forget
	b.client.Authorize = func(r *http.Request) (string, error) {
		token, err := tokens.Get(r.Context())
		r.Header.Set("Authorization", "Bearer "+token)
		return token, err
	}
	return nil
}
