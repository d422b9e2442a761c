//go:build linux

package kube

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"

	"etcd-manager/test/rig"
)

// API is a client of one kube-apiserver.
type API struct {
	t          testing.TB
	url, token string
	client     *http.Client
}

// Meta is an object's metadata.
type Meta struct {
	Name            string `json:"name,omitempty"`
	Namespace       string `json:"namespace,omitempty"`
	ResourceVersion string `json:"resourceVersion,omitempty"`
}

// Object has the fields that the tests use of a Namespace, ConfigMap, Event, list
// or Status.
type Object struct {
	Metadata Meta              `json:"metadata"`
	Data     map[string]string `json:"data,omitempty"`
	Involved *Meta             `json:"involvedObject,omitempty"`
	Items    []Object          `json:"items,omitempty"`
	Code     int               `json:"code,omitempty"`
}

// Value is a ConfigMap that holds one value.
func Value(name, value string) Object {
	return Object{Metadata: Meta{Name: name}, Data: map[string]string{"value": value}}
}

// Values maps the names of a list's items to their values.
func (o Object) Values() map[string]string {
	values := map[string]string{}
	for _, item := range o.Items {
		values[item.Metadata.Name] = item.Data["value"]
	}
	return values
}

// ConfigMaps is the path of a namespace's ConfigMaps.
func ConfigMaps(namespace string) string { return "/api/v1/namespaces/" + namespace + "/configmaps" }

type refusal struct {
	code int
	body []byte
}

func (r *refusal) Error() string { return fmt.Sprintf("status %d: %.2000s", r.code, r.body) }

func refusedWith(err error, code int) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && r.code == code
}

func (a *API) open(ctx context.Context, method, path string, body []byte) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, a.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"Authorization": {"Bearer " + a.token}, "Content-Type": {"application/json"}}
	response, err := a.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode < http.StatusMultipleChoices {
		return response.Body, nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return nil, &refusal{response.StatusCode, text}
}

func (a *API) call(ctx context.Context, method, path string, in *Object) (out Object, err error) {
	var body []byte
	if in != nil {
		if body, err = json.Marshal(in); err != nil {
			return out, err
		}
	}
	reply, err := a.open(ctx, method, path, body)
	if err != nil {
		return out, err
	}
	defer reply.Close()
	err = json.NewDecoder(reply).Decode(&out)
	return out, err
}

// Ready asks /readyz, which includes both etcd clusters.
func (a *API) Ready(ctx context.Context) error {
	reply, err := a.open(ctx, http.MethodGet, "/readyz", nil)
	if err != nil {
		return err
	}
	return reply.Close()
}

// Get reads an object or a list, once the server answers.
func (a *API) Get(path string) (out Object) {
	a.t.Helper()
	rig.Try(a.t, "GET "+path, func(ctx context.Context) (err error) {
		out, err = a.call(ctx, http.MethodGet, path, nil)
		return err
	})
	return out
}

// Create adds an object to a collection. An attempt that timed out may have done so.
func (a *API) Create(path string, o Object) {
	a.t.Helper()
	a.change(http.MethodPost, path, &o, http.StatusConflict)
}

// Update replaces an object of a collection.
func (a *API) Update(path string, o Object) {
	a.t.Helper()
	a.change(http.MethodPut, path+"/"+o.Metadata.Name, &o, http.StatusOK)
}

// Delete removes an object of a collection.
func (a *API) Delete(path, name string) {
	a.t.Helper()
	a.change(http.MethodDelete, path+"/"+name, nil, http.StatusNotFound)
}

func (a *API) change(method, path string, o *Object, alreadyDone int) {
	a.t.Helper()
	attempts := 0
	rig.Try(a.t, method+" "+path, func(ctx context.Context) error {
		_, err := a.call(ctx, method, path, o)
		attempts++
		if attempts > 1 && refusedWith(err, alreadyDone) {
			return nil
		}
		return err
	})
}

// Namespace creates one, and returns the path of its ConfigMaps.
func (a *API) Namespace(name string) string {
	a.t.Helper()
	a.Create("/api/v1/namespaces", Object{Metadata: Meta{Name: name}})
	return ConfigMaps(name)
}
