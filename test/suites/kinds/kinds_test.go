//go:build linux

// Package kinds holds what we decode against a real API server, for every kind that it stores.
package kinds

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/internal/kube"
	plane "etcd-manager/test/kube"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// served is an object as kubectl gave it, and as etcd had it then.
type served struct {
	name   kube.Name
	json   json.RawMessage
	stored *mvccpb.KeyValue
}

type story struct {
	*plane.Plane
	cluster *rig.Cluster
	etcd    *clientv3.Client
	catalog *kube.Catalog
	viewer  kube.Viewer
	// resources are all that the API server stores, and objects all that it has of them.
	resources []string
	objects   []served
}

func TestEveryKind(t *testing.T) {
	need.Program(t, "kube-apiserver")
	s := &story{cluster: rig.StartCluster(t, 1), catalog: kube.NewCatalog("")}
	s.cluster.Await(rig.BackedUp())
	options := plane.On(s.cluster)
	// The gates add the kinds that are off by default, and store custom resources as CBOR.
	options.ServerArgs = []string{"--runtime-config=api/all=true", "--feature-gates=AllAlpha=true,AllBeta=true"}
	s.Plane, s.etcd = plane.Start(t, options), s.cluster.Client()
	keyring, err := kube.ParseEncryptionConfig(read(t, s.EncryptionConfig))
	need.NoError(t, err)
	s.viewer = kube.Viewer{Keyring: keyring, ShowSecrets: true}

	s.Apply(s.manifests(t))
	s.Kubectl("wait", "--for=condition=established", "crd", "--all")
	s.Apply(string(read(t, "testdata/custom.yaml")))

	s.checkNames(t)
	s.fetch(t)
	s.checkObjects(t)
	s.checkManifests(t)
	// By now the objects have been deleted and made again, so the command has to look back.
	s.checkShow(t)
	s.checkHiddenSecret(t)
}

func read(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	need.NoError(t, err)
	return data
}

// manifests fills in what the API server checks by cryptography.
func (s *story) manifests(t *testing.T) string {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	need.NoError(t, err)
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, private)
	need.NoError(t, err)
	pkix, err := x509.MarshalPKIXPublicKey(public)
	need.NoError(t, err)
	encode := base64.StdEncoding.EncodeToString
	return strings.NewReplacer(
		"$REQUEST", encode(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: request})),
		"$CA", strconv.Quote(string(read(t, filepath.Join(s.cluster.PKI, "etcd-clients-ca.crt")))),
		"$PUBLIC", encode(pkix), "$PROOF", encode(ed25519.Sign(private, []byte("pod-1"))),
	).Replace(string(read(t, "testdata/kinds.yaml")))
}

type apiResource struct {
	Name, SingularName, Kind, Group string
	ShortNames, Verbs               []string
	Namespaced                      bool
}

// discover lists the resources of every version. Only those that are stored can be watched.
func (s *story) discover(t *testing.T) (all []apiResource) {
	for apiVersion := range strings.FieldsSeq(s.Kubectl("api-versions")) {
		group, path := "", "/api/v1"
		if apiVersion != "v1" {
			group, path = filepath.Dir(apiVersion), "/apis/"+apiVersion
		}
		answer, err := s.Do(t.Context(), http.MethodGet, path, "")
		need.NoError(t, err)
		var list struct{ Resources []apiResource }
		need.NoError(t, json.Unmarshal(answer, &list))
		for _, r := range list.Resources {
			r.Group = group
			if slices.Contains(r.Verbs, "watch") && !slices.ContainsFunc(all, func(seen apiResource) bool { return seen.Name == r.Name && seen.Group == group }) {
				all = append(all, r)
			}
		}
	}
	return all
}

// checkNames wants every key understood, and every name that discovery gives to lead to the right keys.
func (s *story) checkNames(t *testing.T) {
	for _, kv := range rig.ReadAll(t, s.etcd).Keys {
		key := string(kv.Key)
		s.catalog.Learn(key, kv.Value)
		if name, ok := s.catalog.Parse(key); ok == s.catalog.ServersOwn(key) || ok && s.catalog.Key(name) != key {
			t.Errorf("the key %s is read as %+v", key, name)
		}
	}
	for _, r := range s.discover(t) {
		want := kube.Resource{Group: r.Group, Plural: r.Name}
		if r.Group == "events.k8s.io" {
			want.Group = "" // Another view of the core group's Events.
		} else {
			s.resources = append(s.resources, want.String())
		}
		name := kube.Name{Resource: want, Name: "x"}
		if r.Namespaced {
			name.Namespace = "shop"
		}
		for _, word := range append(r.ShortNames, r.Name, r.SingularName, r.Kind) {
			if r.Group != "" && (word == r.Name || r.Group == "storagemigration.k8s.io") {
				word += "." + r.Group
			}
			selection, err := s.catalog.Select(kube.Query{Args: []string{word + "/x"}, Namespace: "shop"})
			if key, _ := selection.Key(); err != nil || key != s.catalog.Key(name) {
				t.Errorf("%s/x selects %q, not %s: %v", word, key, s.catalog.Key(name), err)
			}
		}
	}
}

// fetch pairs every object with its key's value at its resourceVersion.
func (s *story) fetch(t *testing.T) {
	var list struct{ Items []json.RawMessage }
	need.NoError(t, json.Unmarshal([]byte(s.Kubectl("get", strings.Join(s.resources, ","), "-A", "-o", "json", "--show-managed-fields")), &list))
	for _, item := range list.Items {
		var o struct {
			Metadata struct {
				Namespace, Name string
				ResourceVersion int64 `json:",string"`
			}
		}
		need.NoError(t, json.Unmarshal(item, &o))
		meta, err := kube.ReadMeta(item)
		need.NoError(t, err)
		typ, known := s.catalog.ByKind(meta.APIVersion, meta.Kind)
		if !known {
			t.Fatalf("the kind %s of %s is unknown", meta.Kind, meta.APIVersion)
		}
		name := kube.Name{Resource: typ.Resource, Namespace: o.Metadata.Namespace, Name: o.Metadata.Name}
		got, err := s.etcd.Get(t.Context(), s.catalog.Key(name), clientv3.WithRev(o.Metadata.ResourceVersion))
		if err != nil || len(got.Kvs) != 1 {
			t.Fatalf("%+v is not at %s: %v", name, s.catalog.Key(name), err)
		}
		s.objects = append(s.objects, served{name, item, got.Kvs[0]})
	}
	for _, resource := range s.resources {
		if !slices.ContainsFunc(s.objects, func(o served) bool { return o.name.Resource.String() == resource }) {
			t.Errorf("testdata/kinds.yaml has no %s", resource)
		}
	}
	t.Logf("%d objects of %d resources", len(s.objects), len(s.resources))
}

func parse(t *testing.T, document []byte) (tree map[string]any) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(string(document)))
	decoder.UseNumber()
	need.NoError(t, decoder.Decode(&tree))
	return tree
}

func (o served) view(v kube.Viewer) kube.View {
	return v.View(string(o.stored.Key), o.stored.Value, o.stored.ModRevision)
}

func (s *story) checkObjects(t *testing.T) {
	for _, o := range s.objects {
		view := o.view(s.viewer)
		if view.Form != kube.FormObject || len(view.Notes) > 0 {
			t.Errorf("%s is %s: %q", o.stored.Key, view.Form, view.Notes)
		} else if diff := cmp.Diff(parse(t, o.json), parse(t, view.JSON())); diff != "" {
			t.Errorf("%s (-kubectl +ours):\n%s", o.stored.Key, diff)
		}
		plain, err := s.viewer.Keyring.Open(string(o.stored.Key), o.stored.Value)
		need.NoError(t, err)
		got, err := kube.ReadMeta(plain)
		need.NoError(t, err)
		want, err := kube.ReadMeta(o.json)
		need.NoError(t, err)
		got.APIVersion = want.APIVersion // That of storage may be older.
		if got.Kind == "Job" {
			got.Labels = want.Labels // The API server adds them as it reads.
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("the metadata of %s (-kubectl +ours):\n%s", o.stored.Key, diff)
		}
		_, err = kube.ReadDetails(plain)
		need.NoError(t, err)
	}
	if !strings.HasPrefix(string(s.object(t, "widgets", "one").stored.Value), "\xd9\xd9\xf7") {
		t.Error("the custom resource was not stored as CBOR")
	}
}

func (s *story) object(t *testing.T, plural, name string) served {
	i := slices.IndexFunc(s.objects, func(o served) bool { return o.name.Resource.Plural == plural && o.name.Name == name })
	if i < 0 {
		t.Fatalf("there is no %s/%s", plural, name)
	}
	return s.objects[i]
}

// checkManifests applies our YAML over the objects, and again once they are gone.
func (s *story) checkManifests(t *testing.T) {
	var manifests string
	var doomed []served
	for _, o := range s.objects {
		meta, err := kube.ReadMeta(o.json)
		need.NoError(t, err)
		if meta.Annotations["kubectl.kubernetes.io/last-applied-configuration"] == "" {
			continue
		}
		manifests += "---\n" + string(o.view(s.viewer).Manifest())
		// Other objects need these. The API server would make the APIService again.
		if !slices.Contains([]string{"namespaces", "serviceaccounts", "customresourcedefinitions", "apiservices"}, o.name.Resource.Plural) {
			doomed = append(doomed, o)
		}
	}
	s.Kubectl("patch", "configmap/settings", "-n", "shop", "-p", `{"data": {"yes": "changed since"}}`)
	s.Apply(manifests)
	s.checkData(t)

	// Finalizers would wait for controllers. A Service goes through the API server, which frees its address.
	s.Kubectl("delete", "services", "--all", "-n", "shop")
	for _, o := range doomed {
		_, err := s.etcd.Delete(t.Context(), string(o.stored.Key))
		need.NoError(t, err)
	}
	if out := s.Apply(manifests); strings.Count(out, " created\n") != len(doomed) {
		t.Errorf("%d objects were gone, and kubectl says:\n%s", len(doomed), out)
	}
	s.checkData(t)
}

// checkData wants the awkward values to have come through YAML unchanged.
func (s *story) checkData(t *testing.T) {
	t.Helper()
	for path, o := range map[string]served{
		"/api/v1/namespaces/shop/configmaps/settings":      s.object(t, "configmaps", "settings"),
		"/api/v1/namespaces/shop/secrets/db":               s.object(t, "secrets", "db"),
		"/apis/example.com/v1/namespaces/shop/widgets/one": s.object(t, "widgets", "one"),
	} {
		now, err := s.Do(t.Context(), http.MethodGet, path, "")
		need.NoError(t, err)
		want, got := parse(t, o.json), parse(t, now)
		delete(want, "metadata")
		delete(got, "metadata")
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-then +applied):\n%s", path, diff)
		}
	}
}
