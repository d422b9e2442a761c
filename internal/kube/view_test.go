package kube

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

func everyOutput(v View) string {
	return v.Text() + string(v.JSON()) + string(v.Manifest()) + string(v.Raw) + strings.Join(v.Notes, "")
}

func TestSecretsAreHidden(t *testing.T) {
	const password = "hunter2hunter2"
	whole := storedSecret(password)
	asJSON := func(rest string) []byte { return []byte(`{"apiVersion":"v1","kind":"Secret",` + rest + `}`) }
	shows := func(out string) bool {
		return strings.Contains(out, "hunter2") || strings.Contains(out, base64.StdEncoding.EncodeToString([]byte(password))[:12])
	}
	for i, c := range []struct {
		key   string
		value []byte
	}{
		{secretsAt, whole},
		{"/elsewhere", whole},
		{"/elsewhere", whole[:len(whole)-1]},
		{"/other-prefix/secrets/shop/db", []byte(password)},
		{secretsAt, stored("v1", "Sxcret", pb(2, password))},
		{secretsAt, stored("v1", "Secret", pb(99, password))},
		{secretsAt, encrypt(t, "aesgcm", "k", secretsAt, whole)},
		{secretsAt, asJSON(`"stringData":{"a":"` + password + `"}`)},
		{secretsAt, asJSON(`"data":"` + password + `"`)},
		{secretsAt, asJSON(`"data":{"a":"` + password)},
		{secretsAt, asJSON(`"metadata":{"annotations":{"kapp.k14s.io/original":"{\"data\":\"` + password + `\"}"}}`)},
	} {
		viewer := Viewer{Keyring: keyring(t, "secrets: "+provider("aesgcm", "k", secret))}
		view, diff := viewer.View(c.key, c.value, 1), viewer.Compare(c.key, c.value, []byte("other"))
		if out := everyOutput(view) + diff.Before; shows(out) || !view.Hidden || !diff.Hidden {
			t.Errorf("case %d is not hidden:\n%s", i, out)
		}
		if view.Form == FormObject && !strings.Contains(writeYAML(view.tree.at("data")), hidden) {
			t.Errorf("case %d would be taken by the API server:\n%s", i, view.Text())
		}
		viewer.ShowSecrets = true
		if view := viewer.View(c.key, c.value, 1); !shows(everyOutput(view)) || view.Hidden {
			t.Errorf("case %d is not shown when asked for", i)
		}
	}
	if a, b := everyOutput(Viewer{}.View(secretsAt, whole, 1)), everyOutput(Viewer{}.View(secretsAt, storedSecret("a"), 1)); a != b {
		t.Errorf("the output depends on the value:\n%s", cmp.Diff(a, b))
	}
	for key, value := range map[string][]byte{
		"/registry/configmaps/secrets/a":       stored("v1", "ConfigMap", pb(2, pb(1, "a"), pb(2, "b"))),
		"/registry/example.com/secrets/shop/a": []byte(`{"apiVersion":"example.com/v1","kind":"Secret","spec":1}`),
	} {
		if (Viewer{}).View(key, value, 1).Hidden {
			t.Errorf("%s is hidden", key)
		}
	}
}

func TestCompare(t *testing.T) {
	node := func(beat uint64, status string) []byte {
		return stored("v1", "Node", pb(3, pb(4, pb(2, status), pb(3, pbInt(1, beat)))))
	}
	for i, c := range []struct {
		key           string
		before, after []byte
		// The texts have these, and are equal only if these are.
		hasBefore, hasAfter string
		heartbeat           bool
	}{
		{secretsAt, storedSecret("a"), storedSecret("b"), "password: (hidden, before)\n  user: (hidden)", "password: (hidden, after)\n  user: (hidden)", false},
		{secretsAt, storedSecret("a"), storedSecret("a"), "password: (hidden)", "password: (hidden)", false},
		{secretsAt, nil, storedSecret("a"), "", "password: (hidden)", false},
		{secretsAt, []byte("a"), []byte("b"), "(before: hidden", "(after: hidden", false},
		{secretsAt, []byte("k8s:enc:kms:v2:a:1"), []byte("k8s:enc:kms:v2:a:2"), "(before: encrypted with kms:v2 key a", "(after: encrypted", false},
		{"/k", []byte("a"), []byte("a\n"), "61  ", "61 0a", false},
		{"/k", []byte("a\x1b"), []byte{}, `a\u001b`, "\n", false},
		{"/k", []byte(protobufMark + "\xff"), []byte("\xff"), "(cannot be decoded: its protobuf is damaged)", "ff", false},
		{"/k", node(1, "True"), node(2, "True"), "00:00:01Z", "00:00:02Z", true},
		{"/k", node(1, "True"), node(2, "False"), "True", "False", false},
	} {
		got := Viewer{}.Compare(c.key, c.before, c.after)
		if !strings.Contains(got.Before, c.hasBefore) || !strings.Contains(got.After, c.hasAfter) || got.Heartbeat != c.heartbeat ||
			(got.Before == got.After) != (c.hasBefore == c.hasAfter) || (got.Before == "") != (c.before == nil) {
			t.Errorf("case %d: %+v", i, got)
		}
	}
}

func TestAManifestCannotMakeKubernetesReclaimAVolume(t *testing.T) {
	value := stored("v1", "PersistentVolume", pb(1, pb(1, "disk"), pb(5, "u1"), pb(9, pbInt(1, 60))), pb(2, pb(4, pb(3, "data"), pb(4, "u2"))))
	const want = `# Left out, so that this can be applied:
#   metadata.deletionTimestamp: "1970-01-01T00:01:00Z"
#   metadata.resourceVersion: "7"
#   metadata.uid: u1
#   spec.claimRef.uid: u2
apiVersion: v1
kind: PersistentVolume
metadata:
  name: disk
spec:
  claimRef:
    name: data
`
	if diff := cmp.Diff(want, string(Viewer{}.View("/k", value, 7).Manifest())); diff != "" {
		t.Error(diff)
	}
}

// The reader is the one that kubectl uses.
func FuzzYAMLKeepsText(f *testing.F) {
	for _, s := range []string{
		"", "yes", "Off", "~", "null", "010", "0x1f", "0o7", "1_000", "1e3", ".inf", "12:30:45", "2026-01-02", "<<", "=", "- a", "a: b", "a #b", "*a", "---",
		"a\n", "a\n\n", "\na", " a\nb", "\ta\nb", "a \nb", "a\n\tb", "a\r\nb", "\x1b[2J", "\u202e", "\u0085", "a\u2028b", "\ufeffa", "🙂", `\u202e`, strings.Repeat("long ", 300),
	} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		s = validText([]byte(s))
		want := tree{"list": []any{s, tree{s: s}}, "z": s}
		written := writeYAML(want)
		document, err := yaml.YAMLToJSON([]byte(written))
		if err != nil || strings.ContainsFunc(written, isUnsafe) || !cmp.Equal(any(want), mustParse(t, document)) {
			t.Errorf("%q is written as\n%s\nand read as %s: %v", s, written, document, err)
		}
	})
}
