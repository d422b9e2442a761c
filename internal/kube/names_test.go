package kube

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func crd(plural, group, kind, scope, short string) (key string, value []byte) {
	return "/registry/apiextensions.k8s.io/customresourcedefinitions/" + plural + "." + group,
		[]byte(`{"kind":"CustomResourceDefinition","spec":{"scope":"` + scope + `","names":{"kind":"` + kind + `","shortNames":["` + short + `"]}}}`)
}

func learned() *Catalog {
	c := NewCatalog("")
	c.Learn(crd("certificates", "cert-manager.io", "Certificate", "Namespaced", "cert"))
	c.Learn(crd("certificates", "knative.dev", "Certificate", "Namespaced", "kcert"))
	c.Learn(crd("services", "knative.dev", "Service", "Namespaced", "ksvc"))
	c.Learn(crd("gatewayclasses", "gateway.networking.k8s.io", "GatewayClass", "Cluster", "gc"))
	c.Learn(crd("workloads", "kueue.x-k8s.io", "Workload", "Namespaced", "wl"))
	c.Learn("/registry/example.com/orphans/shop/a", nil)
	c.Learn("/registry/novelties/a", nil)
	return c
}

func query(line string) (q Query) {
	for words := strings.Fields(line); len(words) > 0; words = words[1:] {
		switch words[0] {
		case "-n":
			q.Namespace, words = words[1], words[1:]
		case "--prefix":
			q.Prefix, words = words[1], words[1:]
		default:
			q.Args = append(q.Args, words[0])
		}
	}
	return q
}

func TestKeysAndNames(t *testing.T) {
	c := learned()
	for key, want := range map[string]string{
		"/registry/secrets/shop/db":                             "secret/db -n shop",
		"/registry/deployments/shop/web":                        "deployment.apps/web -n shop",
		"/registry/minions/n1":                                  "node/n1",
		"/registry/controllers/shop/a":                          "replicationcontroller/a -n shop",
		"/registry/services/specs/shop/web":                     "service/web -n shop",
		"/registry/services/endpoints/shop/web":                 "endpoints/web -n shop",
		"/registry/ingress/shop/web":                            "ingress.networking.k8s.io/web -n shop",
		"/registry/clusterroles/system:a b":                     "'clusterrole.rbac.authorization.k8s.io/system:a b'",
		"/registry/apiregistration.k8s.io/apiservices/v1.":      "apiservice.apiregistration.k8s.io/v1.",
		"/registry/knative.dev/services/shop/web":               "service.knative.dev/web -n shop",
		"/registry/gateway.networking.k8s.io/gatewayclasses/gw": "gatewayclass.gateway.networking.k8s.io/gw",
		"/registry/example.com/orphans/shop/a":                  "orphans.example.com/a -n shop",
		"/registry/novelties/a":                                 "novelties/a",
		"/registry/ranges/serviceips":                           "/registry/ranges/serviceips",
		"/registry/secrets/shop":                                "/registry/secrets/shop",
		"/registry/secrets/a/b/c":                               "/registry/secrets/a/b/c",
		"/registry/nodes/n1":                                    "/registry/nodes/n1",
		"/registry/secrets/shop/\x1b[2J'":                       `$'/registry/secrets/shop/\x1b[2J\x27'`,
		"/other":                                                "/other",
	} {
		got := c.Describe(key)
		if got != want {
			t.Errorf("%q is described as %s, not %s", key, got, want)
		}
		if strings.Contains(got, "'") {
			continue
		}
		s, err := c.Select(query(got))
		if back, _ := s.Key(); back != key {
			t.Errorf("%s selects %q, not %q: %v", got, back, key, err)
		}
	}
}

func TestAnotherPrefix(t *testing.T) {
	for prefix, key := range map[string]string{"/kubernetes.io": "/kubernetes.io/minions/n", "a/b/": "/a/b/minions/n", "/": "/minions/n"} {
		if got := NewCatalog(prefix).Describe(key); got != "node/n" {
			t.Errorf("under %q, %s is %s", prefix, key, got)
		}
	}
}

func TestClassesOfKeys(t *testing.T) {
	c := NewCatalog("")
	for key, want := range map[string][2]bool{
		"compact_rev_key": {true, true}, "/registry/masterleases/10.0.0.1": {true, true}, "/registry/leases/a/b": {true, false},
		"/registry/events/a/b": {true, false}, "/registry/ranges/serviceips": {false, true}, "/registry/secrets/leases/b": {}, "/leases/a": {},
	} {
		if got := [2]bool{c.Heartbeat(key), c.ServersOwn(key)}; got != want {
			t.Errorf("%s: heartbeat and the server's own are %v", key, got)
		}
	}
}

var someKeys = []string{
	"/app/config", "/registry/cert-manager.io/certificates/shop/tls", "/registry/configmaps/shop/db", "/registry/configmaps/shop2/shop",
	"/registry/deployments/shop/web", "/registry/knative.dev/services/shop/web", "/registry/kueue.x-k8s.io/workloads/shop/w", "/registry/minions/shop", "/registry/namespaces/shop",
	"/registry/secrets/default/db", "/registry/secrets/shop/db", "/registry/secrets/shop/db-2", "/registry/services/specs/shop/web",
}

func TestSelect(t *testing.T) {
	for line, want := range map[string][]int{
		"": {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, "-n shop": {1, 2, 4, 5, 6, 8, 10, 11, 12}, "--prefix /app": {0}, "/app/config": {0},
		"secret/db": {9}, "Secret/db -n shop": {10}, "secrets db db-2 -n shop": {10, 11}, "secrets": {9, 10, 11}, "cm,secret db -n shop": {2, 10},
		"cm -n shop": {2}, "deploy/web svc/web -n shop": {4, 12}, "deployments.v1.apps/web -n shop": {4}, "service/web -n shop": {12},
		"services.v1./web -n shop": {12}, "services.knative.dev -n shop": {5}, "ksvc": {5}, "cert": {1}, "certificate.cert-manager": {1},
		"no/shop -n shop": {7}, "ns/shop": {8}, "workloads": {6}, "workloads.scheduling.k8s.io": nil,
	} {
		s, err := learned().Select(query(line))
		if err != nil || s.String() != line || s.All() != (line == "") {
			t.Errorf("%q gives %q: %v", line, s, err)
		}
		var got []int
		for i, key := range someKeys {
			if s.Match(key) {
				got = append(got, i)
				if !slices.ContainsFunc(s.Prefixes(), func(p string) bool { return strings.HasPrefix(key, p) }) {
					t.Errorf("%q: %q do not cover %s", line, s.Prefixes(), key)
				}
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q selects %v, not %v", line, got, want)
		}
	}
}

func TestOnlyWhatIsAskedForIsNamed(t *testing.T) {
	for line, want := range map[string]bool{"": false, "-n a": false, "--prefix /registry/": false, "--prefix /registry/leases": true, "leases": true, "lease/b -n a": true} {
		if s, _ := NewCatalog("").Select(query(line)); s.Names("/registry/leases/a/b") != want {
			t.Errorf("%q names the lease: %v", line, !want)
		}
	}
}

func TestBadQueries(t *testing.T) {
	for line, want := range map[string]string{
		"certificates":                 "several kinds; write one of certificates.cert-manager.io, certificates.knative.dev",
		"secrt/db":                     "did you mean secret?",
		"deployments.app":              "did you mean deployments.apps?",
		"db":                           "as in secret/db -n shop",
		"podgroups":                    "write podgroups.scheduling.k8s.io",
		"all -n shop":                  "--namespace alone",
		"secret/shop/db":               "give the namespace with -n",
		"secret/":                      "not KIND/NAME",
		"secret/db web":                "do not go together",
		"secrets --prefix /a":          "without names",
		"-n a/b":                       "no slash",
		"/registry/secrets/a/b -n web": "not in namespace web",
	} {
		if _, err := learned().Select(query(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", line, err)
		}
	}
	// An unset shell variable must not select everything.
	if _, err := learned().Select(Query{Args: []string{""}}); err == nil {
		t.Error("an empty argument was taken")
	}
	if _, err := NewCatalog("").Select(query("cert/a")); !errors.Is(err, ErrUnknownResource) {
		t.Errorf("before the CRDs are known: %v", err)
	}
}

func TestSuggestions(t *testing.T) {
	search := func(line string, keys ...string) error {
		s, err := learned().Select(query(line))
		if err != nil {
			t.Fatal(err)
		}
		search := s.Search()
		for _, key := range keys {
			search.See(key)
		}
		return search.Err()
	}
	for line, want := range map[string]string{
		"secret/db-2":                   "did not find secret/db-2 -n default; did you mean secret/db-2 -n shop",
		"deploy/wob -n shop":            "did you mean deployment.apps/web -n shop?",
		"pvc/db -n shop":                "did you mean secret/db -n shop, or configmap/db -n shop?",
		"-n shpo":                       "did you mean -n shop",
		"secrets -n shp":                "did you mean secrets -n shop?",
		"/app":                          "did you mean --prefix /app/?",
		"/app/confg":                    "did you mean /app/config?",
		"--prefix app":                  "did you mean --prefix /app?",
		"secret/db job/nightly -n shop": "did not find job.batch/nightly -n shop",
	} {
		if err := search(line, someKeys...); !errors.Is(err, ErrNoMatch) || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v", line, err)
		}
	}
	if err := search("secret/db", someKeys...); err != nil {
		t.Error(err)
	}
	for key, want := range map[string]string{"/k8s/namespaces/kube-system": "add --etcd-prefix /k8s", "/app/config": "nor any other Kubernetes object"} {
		if err := search("secret/db", key); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with only %s: %v", key, err)
		}
	}
}

func FuzzKeys(f *testing.F) {
	for _, key := range someKeys {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		c := NewCatalog("")
		c.Learn(key, nil)
		if name, ok := c.Parse(key); ok && c.Key(name) != key {
			t.Errorf("%q is read as %+v, whose key is %q", key, name, c.Key(name))
		}
		if !printable(c.Describe(key)) {
			t.Errorf("%q is described as %q", key, c.Describe(key))
		}
		s, err := c.Select(Query{Args: []string{key}})
		if err == nil {
			search := s.Search()
			search.See("/registry/secrets/shop/db")
			err = search.Err()
		}
		if err != nil && strings.ContainsFunc(err.Error(), isUnsafe) {
			t.Errorf("%q gives %q", key, err)
		}
	})
}
