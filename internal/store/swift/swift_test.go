package swift

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/test/need"
	"etcd-manager/test/storetest"
	"etcd-manager/test/swiftserver"
)

func open(t *testing.T, location string, env model.Env) *container {
	t.Helper()
	s, err := Open("swift", location, env)
	need.NoError(t, err)
	c := s.(*container)
	c.client.Backoff.Min, c.client.Backoff.Max = time.Millisecond, time.Millisecond
	return c
}

// wantHidden counts the hidden objects, in all their versions.
func wantHidden(t *testing.T, c *container, want int) {
	t.Helper()
	all, err := c.list(t.Context(), "", true)
	need.NoError(t, err)
	var hidden []string
	for _, v := range all {
		if store.IsPartial(v.Object) {
			hidden = append(hidden, v.Key)
		}
	}
	if len(hidden) != want {
		t.Fatalf("the hidden objects are %q, want %d", hidden, want)
	}
}

func sweepAll(t *testing.T, c *container) {
	t.Helper()
	need.NoError(t, c.Sweep(t.Context(), time.Now().Add(time.Hour)))
}

type realSwift struct{ *swiftserver.Server }

func (s realSwift) empty(t *testing.T, header http.Header, more ...string) *container {
	return open(t, s.Container(t, header)+"/etcd/é main", append(swiftserver.Env(s.AuthURL), more...))
}

func versioned() http.Header { return http.Header{"X-Versions-Enabled": {"true"}} }

func TestOnSwift(t *testing.T) {
	s := realSwift{swiftserver.Start(t)}
	t.Run("contract", func(t *testing.T) { storetest.Run(t, func(t *testing.T) store.Store { return s.empty(t, nil) }) })
	t.Run("versioned", func(t *testing.T) { storetest.RunVersioned(t, s.empty(t, versioned())) })
	t.Run("unversioned", func(t *testing.T) { storetest.RunUnversioned(t, s.empty(t, nil)) })
	t.Run("large objects", s.largeObjects)
	t.Run("large versions", s.largeVersions)
	t.Run("a dead creator", s.deadCreator)
	t.Run("logins", s.logins)
	t.Run("mistakes", s.mistakes)
	t.Run("protection", s.protection)
}

func (s realSwift) largeObjects(t *testing.T) {
	c := s.empty(t, nil)
	c.smallSize, c.segmentSize = 100, 1000
	for _, step := range []struct{ size, segments int }{{1000, 0}, {1001, 2}, {3000, 3}, {500, 0}, {2500, 3}} {
		storetest.RoundTrip(t, c, step.size)
		sweepAll(t, c)
		wantHidden(t, c, step.segments)
		if all, err := c.List(t.Context(), ""); err != nil || len(all) != 1 || all[0].Size != int64(step.size) || len(storetest.Get(t, c, "a/blob")) != step.size {
			t.Fatalf("after storing %d bytes and a sweep: %+v, %v", step.size, all, err)
		}
	}
	need.NoError(t, c.Delete(t.Context(), "a/blob"))
	need.NoError(t, c.Sweep(t.Context(), time.Now().Add(-time.Hour)))
	wantHidden(t, c, 3)
	sweepAll(t, c)
	wantHidden(t, c, 0)

	broken, feed := io.Pipe()
	_ = feed.CloseWithError(io.ErrNoProgress)
	if err := c.Put(t.Context(), "cut", io.MultiReader(storetest.Noise(2500), broken)); !errors.Is(err, io.ErrNoProgress) {
		t.Fatalf("Put: %v", err)
	}
	wantHidden(t, c, 0)
	storetest.WantKeys(t, c, "")
}

func (s realSwift) largeVersions(t *testing.T) {
	c := s.empty(t, versioned())
	c.smallSize, c.segmentSize = 100, 1000
	storetest.RoundTrip(t, c, 1500)
	storetest.RoundTrip(t, c, 500)
	need.NoError(t, c.Delete(t.Context(), "a/blob"))
	need.NoError(t, c.Create(t.Context(), "b", nil))
	need.NoError(t, c.Probe(t.Context()))
	wantHidden(t, c, 2)
	sweepAll(t, c)
	all, err := c.Versions(t.Context(), "a/")
	if err != nil || len(all) != 3 || all[0].Size != 1500 || !all[2].Marker {
		t.Fatalf("Versions = %+v, %v", all, err)
	}
	body, err := c.GetVersion(t.Context(), "a/blob", all[0].ID)
	need.NoError(t, err)
	defer body.Close()
	if n, err := io.Copy(io.Discard, body); n != 1500 || err != nil {
		t.Fatalf("after a sweep the old version has %d bytes, %v", n, err)
	}
	need.NoError(t, c.DeleteVersion(t.Context(), "a/blob", all[0].ID))
	sweepAll(t, c)
	wantHidden(t, c, 0)
}

func (s realSwift) deadCreator(t *testing.T) {
	c := s.empty(t, nil)
	c.rivalLimit = 100 * time.Millisecond
	storetest.Put(t, c, hidden("a/b", "create-")+".DEAD", "")
	need.NoError(t, c.Create(t.Context(), "a/b", []byte("mine")))
	wantHidden(t, c, 1)
	sweepAll(t, c)
	wantHidden(t, c, 0)
	storetest.WantKeys(t, c, "", "a/b")
}

func (s realSwift) logins(t *testing.T) {
	var made struct {
		Credential struct{ ID, Secret string } `json:"application_credential"`
	}
	s.Do(t, http.MethodPost, s.AuthURL+"/users/"+s.UserID+"/application_credentials", nil, `{"application_credential": {"name": "etcd"}}`, &made)
	file := func(format string, args ...any) string {
		path := filepath.Join(t.TempDir(), "file")
		need.NoError(t, os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600))
		return path
	}
	const user, password, project = swiftserver.User, swiftserver.Password, swiftserver.Project
	secret := "OS_APPLICATION_CREDENTIAL_SECRET=" + made.Credential.Secret
	for name, env := range map[string][]string{
		"IDs, and no version in the URL":      {"OS_AUTH_URL=" + strings.TrimSuffix(s.AuthURL, "v3"), "OS_USER_ID=" + s.UserID, "OS_USERNAME=", "OS_TENANT_ID=" + s.ProjectID, "OS_PROJECT_NAME=", "OS_REGION_NAME="},
		"a domain's ID and name, and quotes":  {"OS_DOMAIN_ID=default", "OS_REGION_NAME='" + swiftserver.Region + "'"},
		"an application credential, a tenant": {"OS_PASSWORD=", "OS_APPLICATION_CREDENTIAL_ID=" + made.Credential.ID, secret},
		"an application credential's name":    {"OS_PASSWORD=", "OS_APPLICATION_CREDENTIAL_NAME=etcd", secret},
		"kOps' file": {"OS_PASSWORD=", "OPENSTACK_CREDENTIAL_FILE=" + file("[Default]\nidentity=%s\nuser=%s\npassword=%s\ndomain_name=Default\ntenant_name=%s\n[Swift]\nregion=%s\nservice_name=swift\n",
			s.AuthURL, user, password, project, swiftserver.Region)},
		"cloud.config": {"OS_AUTH_URL=", "OPENSTACK_CLOUD_CONFIG=" + file("[global]\nauth-url=%q\nusername=\"\"\ntenant-name=%q\napplication-credential-id=%q\napplication-credential-secret=%q\n",
			s.AuthURL, project, made.Credential.ID, made.Credential.Secret)},
		"clouds.yaml": {"OS_AUTH_URL=", "OS_CLOUD=mine", "OS_CLIENT_SECURE_FILE=" + os.DevNull, "OS_CLIENT_CONFIG_FILE=" + file(
			"clouds:\n  mine:\n    regions: [a]\n    auth: {auth_url: %q, username: %s, project_id: %s, user_domain_name: Default}\n", s.AuthURL, user, s.ProjectID)},
	} {
		if err := s.empty(t, nil, env...).Probe(t.Context()); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func (s realSwift) mistakes(t *testing.T) {
	wantEvery := func(c *container, text string) []error {
		t.Helper()
		errs := append(storetest.EveryCall(t.Context(), c, "a"), c.Probe(t.Context()), c.Sweep(t.Context(), time.Now()), c.Put(t.Context(), "a", storetest.Noise(smallSize+1)))
		for _, err := range errs {
			storetest.WantFailure(t, err, text)
		}
		return errs
	}
	wantEvery(open(t, "missing/main", swiftserver.Env(s.AuthURL)), `the container "missing" does not exist`)
	wantEvery(s.empty(t, nil, "OS_PASSWORD=wrong"), "check the user, password, domain and project in the OS_ variables")
	wantEvery(s.empty(t, nil, "OS_PASSWORD=", "OS_APPLICATION_CREDENTIAL_ID=0123", "OS_APPLICATION_CREDENTIAL_SECRET=wrong"), "wrong, expired or deleted")
	wantEvery(s.empty(t, nil, "OS_REGION_NAME=moon"), `only in ["test-region"]`)

	var made struct {
		Credential struct{ ID, Secret string } `json:"application_credential"`
	}
	s.Do(t, http.MethodPost, s.AuthURL+"/users/"+s.UserID+"/application_credentials", nil, `{"application_credential": {"name": "reader", "roles": [{"name": "reader"}]}}`, &made)
	reader := []string{"OS_PASSWORD=", "OS_APPLICATION_CREDENTIAL_ID=" + made.Credential.ID, "OS_APPLICATION_CREDENTIAL_SECRET=" + made.Credential.Secret}
	for _, err := range wantEvery(s.empty(t, nil, reader...), "swiftoperator") {
		if !errors.Is(err, store.ErrDenied) {
			t.Errorf("%v is not ErrDenied", err)
		}
	}
	readOnly := s.empty(t, http.Header{"X-Container-Read": {s.ProjectID + ":*"}}, reader...)
	storetest.WantKeys(t, readOnly, "")
	storetest.WantFailure(t, readOnly.Probe(t.Context()), "writing")
	if p, err := readOnly.Protection(t.Context()); err != nil || p != (store.Protection{Versioned: store.No}) {
		t.Errorf("one who is not shown the ACL finds %+v, %v", p, err)
	}
}

func (s realSwift) protection(t *testing.T) {
	for want, header := range map[store.Protection]http.Header{
		{Versioned: store.No, Public: store.No}:  nil,
		{Versioned: store.Yes, Public: store.No}: versioned(),
		{Versioned: store.No, Public: store.Yes}: {"X-Container-Read": {".rlistings, .r:*"}},
	} {
		if got, err := s.empty(t, header).Protection(t.Context()); got != want || err != nil {
			t.Errorf("with %v: %+v, %v; want %+v", header, got, err, want)
		}
	}
}
