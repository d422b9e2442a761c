package kube

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/encoding/protowire"
	"sigs.k8s.io/yaml"

	"etcd-manager/test/need"
)

// pb writes one field that has a length.
func pb(number protowire.Number, content ...string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), strings.Join(content, "")))
}

func pbInt(number protowire.Number, value uint64) string {
	return string(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), value))
}

func stored(apiVersion, kind string, fields ...string) []byte {
	return []byte(protobufMark + pb(1, pb(1, apiVersion), pb(2, kind)) + pb(2, fields...))
}

func storedSecret(password string) []byte {
	applied := pb(12, pb(1, lastApplied), pb(2, `{"stringData":{"password":"`+password+`"}}`))
	return stored("v1", "Secret", pb(1, pb(1, "db"), applied), pb(2, pb(1, "password"), pb(2, password)), pb(2, pb(1, "user"), pb(2, "admin")), pb(3, "Opaque"))
}

func mustParse(t testing.TB, document []byte) any {
	t.Helper()
	value, err := parseJSON(document)
	need.NoError(t, err)
	return value
}

const newestAPI = "k8s.io/api@v0.37.4"

// Kubernetes keeps a sample of each kind with every field set, as protobuf and as JSON.
func TestKubernetesOwnSamples(t *testing.T) {
	var samples []string
	for _, module := range []string{newestAPI, "k8s.io/api@v0.34.3"} {
		some, err := filepath.Glob(filepath.Join(need.Module(t, module), "testdata", "HEAD", "*.pb"))
		if err != nil || len(some) < 100 {
			t.Fatalf("%s has %d samples: %v", module, len(some), err)
		}
		samples = append(samples, slices.DeleteFunc(some, isNeverStored)...)
	}
	for _, path := range samples {
		value, err := os.ReadFile(path)
		need.NoError(t, err)
		want, err := os.ReadFile(strings.TrimSuffix(path, ".pb") + ".json")
		need.NoError(t, err)
		o, err := decodeSample(value)
		if err != nil || len(o.notes) > 0 {
			t.Errorf("%s: %v %q", path, err, o.notes)
		} else if got := writeJSON(o.tree); !bytes.Equal(got, writeJSON(mustParse(t, want).(tree))) {
			t.Errorf("%s (-theirs +ours):\n%s", path, cmp.Diff(mustParse(t, want), mustParse(t, got)))
		}
		fromProtobuf, err := ReadMeta(value)
		need.NoError(t, err)
		fromJSON, err := ReadMeta(want)
		if diff := cmp.Diff(fromJSON, fromProtobuf); err != nil || diff != "" {
			t.Errorf("the metadata of %s: %v\n%s", path, err, diff)
		}
	}
}

// isNeverStored is true of the samples of what is only sent to or by an API server.
func isNeverStored(path string) bool {
	name := filepath.Base(path)
	group, _, _ := strings.Cut(name, ".")
	return slices.Contains([]string{"admission", "authentication", "authorization", "imagepolicy", "apidiscovery"}, group) ||
		slices.ContainsFunc([]string{"Options.pb", ".APIGroup.pb", ".APIVersions.pb", ".Status.pb", ".WatchEvent.pb", ".SerializedReference.pb", "Rollback.pb"},
			func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// decodeSample does not promote, since a sample's managedFields name no real version.
func decodeSample(value []byte) (object, error) {
	e, err := openEnvelope(value)
	if err != nil {
		return object{}, err
	}
	return decodeProtobuf(e)
}

func TestSchemasAreWhole(t *testing.T) {
	for _, typ := range builtinTypes() {
		found := strings.HasPrefix(typ.Resource.Group, "api") // CRDs and APIServices are JSON.
		for kind := range schemas().kinds {
			apiVersion, kind, _ := strings.Cut(kind, " ")
			found = found || kind == typ.Kind && groupOf(apiVersion) == typ.Resource.Group
		}
		if !found {
			t.Errorf("%s has no schema", typ.Resource)
		}
	}
}

const widget = `{"apiVersion":"example.com/v1","kind":"Widget","Kind":1,"spec":{"big":9007199254740993,"half":0.5,"none":null},"metadata":{
"name":"a","namespace":"shop","uid":"u1","deletionTimestamp":"2026-01-02T03:04:05Z","finalizers":["f"],"labels":{"on":"yes"},
"ownerReferences":[{"apiVersion":"v1","kind":"Pod","name":"p","uid":"u0","controller":true}],
"managedFields":[{"manager":"new","time":"2026-01-02T00:00:00Z"},{"manager":"old","time":"2026-01-01T00:00:00Z"}]}}`

func widgetEncodings(t testing.TB) [][]byte {
	asYAML, err := yaml.JSONToYAML([]byte(widget))
	need.NoError(t, err)
	var native map[string]any
	need.NoError(t, json.Unmarshal([]byte(widget), &native))
	native["Kind"], native["spec"].(map[string]any)["big"] = 1, 9007199254740993
	mode, err := cbor.EncOptions{String: cbor.StringToByteString}.EncMode()
	need.NoError(t, err)
	asCBOR, err := mode.Marshal(native)
	need.NoError(t, err)
	return [][]byte{[]byte(widget), asYAML, append([]byte(cborMark), asCBOR...)}
}

func TestEncodingsReadAlike(t *testing.T) {
	want := Meta{
		APIVersion: "example.com/v1", Kind: "Widget", Name: "a", Namespace: "shop", UID: "u1", Deleted: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
		Labels: map[string]string{"on": "yes"}, Finalizers: []string{"f"}, Owners: []Owner{{"v1", "Pod", "p", "u0", true}}, Manager: "new",
	}
	for _, value := range widgetEncodings(t) {
		got, err := ReadMeta(value)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%.10q: %v\n%s", value, err, diff)
		}
		if diff := cmp.Diff(mustParse(t, []byte(widget)), mustParse(t, Viewer{}.View("/k", value, 0).JSON())); diff != "" {
			t.Errorf("%.10q:\n%s", value, diff)
		}
	}
	for _, other := range []string{"", "text", `{"a":1}`, `{"kind":3,"apiVersion":"v1"}`, "a: b", "x" + protobufMark, "apiVersion: v1\nkind: A\n---\napiVersion: v1\nkind: B\n"} {
		if _, err := ReadMeta([]byte(other)); !errors.Is(err, ErrNotObject) {
			t.Errorf("%q: %v", other, err)
		}
	}
}

func TestWhatIsUnknownIsShown(t *testing.T) {
	for _, c := range []struct {
		value                []byte
		note, applied, aside string
	}{
		{stored("v1", "Service", pb(2, pb(99, "new"))), "ServiceSpec 99", "unknownProtobufField99:\n  - bmV3", ""},
		{stored("v1", "Service", pb(2, pb(99))), "ServiceSpec 99", "spec: {}", "#   spec.unknownProtobufField99:"},
		{stored("v1", "Service", pb(2, pbInt(3, 7))), "ServiceSpec 3", "unknownProtobufField3:\n  - 7", ""},
		{stored("v1", "PersistentVolume", pb(2, pb(2, pb(99, "a")), pb(99, "b"))), "PersistentVolumeSource 99", "unknownProtobufField99In2:", ""},
		{stored("new.k8s.io/v1", "Novelty", pb(1, pb(1, "a")), pb(2, "new")), `"Novelty"`, "name: a\nunknownProtobufField2:\n- bmV3", ""},
	} {
		view := Viewer{}.View("/k", c.value, 1)
		manifest := string(view.Manifest())
		if len(view.Notes) != 1 || !strings.Contains(view.Notes[0], c.note) || !strings.Contains(manifest, c.applied) || !strings.Contains(manifest, c.aside) {
			t.Errorf("%q has the notes %q, and is\n%s", c.value, view.Notes, manifest)
		}
	}
}

func TestABetaVersionIsPromotedOnlyIfItIsTheSame(t *testing.T) {
	writtenAs := func(apiVersion string) string { return pb(1, pb(17, pb(3, apiVersion))) }
	for _, c := range []struct {
		value []byte
		want  string
		notes int
	}{
		{stored("storage.k8s.io/v1beta1", "VolumeAttributesClass", writtenAs("storage.k8s.io/v1"), pb(2, "d")), "storage.k8s.io/v1", 0},
		{stored("storage.k8s.io/v1beta1", "VolumeAttributesClass", writtenAs("storage.k8s.io/v1beta1")), "storage.k8s.io/v1beta1", 0},
		{stored("networking.k8s.io/v1beta1", "Ingress", writtenAs("networking.k8s.io/v1"), pb(2, pb(1, pb(1, "web")))), "networking.k8s.io/v1beta1", 1},
	} {
		if view := (Viewer{}).View("/k", c.value, 1); view.tree.text("apiVersion") != c.want || len(view.Notes) != c.notes {
			t.Errorf("%q has the notes %q, and is\n%s", c.value, view.Notes, view.Text())
		}
	}
}

func TestDetails(t *testing.T) {
	for _, c := range []struct {
		value []byte
		want  Details
	}{
		{
			stored("v1", "Service", pb(2, pb(1, pbInt(5, 30001)), pb(1, pbInt(5, 0)), pb(2, pb(1, "a"), pb(2, "b")), pb(3, "10.0.0.1"), pbInt(12, 30002), pb(18, "10.0.0.1"), pb(18, "fd00::1"))),
			Details{ClusterIPs: []string{"10.0.0.1", "fd00::1"}, NodePorts: []int{30001, 30002}, Selector: true},
		},
		{stored("v1", "Service", pb(2, pb(3, "None"))), Details{}},
		{
			stored("v1", "PersistentVolume", pb(2, pb(4, pb(2, "shop"), pb(3, "data"), pb(4, "u1")), pb(5, "Delete")), pb(3, pb(1, "Bound"))),
			Details{Claim: &ClaimRef{"shop", "data", "u1"}, ReclaimPolicy: "Delete", Phase: "Bound"},
		},
		{stored("v1", "PersistentVolumeClaim", pb(2, pb(3, "disk"))), Details{VolumeName: "disk"}},
		{stored("v1", "Pod", pb(3, pb(1, "Failed"))), Details{Phase: "Failed", Finished: true}},
		{stored("batch/v1", "Job", pb(3, pb(1, pb(1, "Complete"), pb(2, "True")))), Details{Finished: true}},
		{stored("batch/v1", "Job", pb(3, pb(1, pb(1, "Failed"), pb(2, "False")))), Details{}},
		{stored("apps/v1", "StatefulSet", pb(2, pbInt(1, 3), pb(10, pb(2, "Delete")))), Details{Replicas: 3, ScaleDeletesClaims: true}},
		{storedSecret("a"), Details{SecretType: "Opaque"}},
		{[]byte(`{"apiVersion":"knative.dev/v1","kind":"Service","spec":{"clusterIP":7}}`), Details{}},
	} {
		got, err := ReadDetails(c.value)
		if diff := cmp.Diff(c.want, got); err != nil || diff != "" {
			t.Errorf("%q: %v\n%s", c.value, err, diff)
		}
	}
}

func FuzzView(f *testing.F) {
	for _, value := range widgetEncodings(f) {
		f.Add(value)
	}
	f.Add(storedSecret("a"))
	f.Add(stored("v1", "Pod", pb(1, pb(8, pbInt(1, 1e9)), pb(17, pb(7, pb(1, `{"f:a":{}}`)))), pb(2, pb(1, pb(2, pb(2))), pb(2, pb(10, pb(1, pb(2, pb(2, pbInt(1, 1)))))))))
	f.Add(stored("certificates.k8s.io/v1beta1", "CertificateSigningRequest", pb(1, pb(17, pb(3, "certificates.k8s.io/v1"))), pb(2, pb(6, pb(1, "a"), pb(2, pb(1, "b"))))))
	f.Add([]byte(`{"apiVersion":"apiextensions.k8s.io/v1beta1","kind":"C","spec":{"validation":{},"conversion":{"webhookClientConfig":{}}}}`))
	f.Add([]byte(`{"apiVersion":"v1","kind":"Secret","data":1,"stringData":{"a":2},"metadata":{"annotations":{"a":"\"data\""}}}`))
	f.Fuzz(func(t *testing.T, value []byte) {
		_, _ = ReadDetails(value)
		Writer(storedSecret("b"), value)
		view := Viewer{}.View("/k", value, 1)
		c := Viewer{}.Compare("/k", storedSecret("b"), value)
		for _, out := range append(view.Notes, view.Text(), string(view.JSON()), string(view.Manifest()), c.After) {
			if strings.ContainsFunc(out, isUnsafe) {
				t.Errorf("this is not safe to print: %q", out)
			}
		}
		if view.Form == FormObject && !json.Valid(view.JSON()) {
			t.Errorf("this is not JSON: %s", view.JSON())
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	value, err := os.ReadFile(filepath.Join(need.Module(b, newestAPI), "testdata", "HEAD", "core.v1.Service.pb"))
	need.NoError(b, err)
	for name, run := range map[string]func(){
		"schemas": func() { parseSchemas() },
		"meta":    func() { _, _ = ReadMeta(value) },
		"text":    func() { Viewer{}.View("/k", value, 1).Text() },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				run()
			}
		})
	}
}
