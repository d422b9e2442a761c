package objects

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/wait"
	"etcd-manager/test/kube"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

const password = "correct-horse-battery-staple"

const definition = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: PLURAL.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: PLURAL, kind: KIND}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
---`

const workloads = `
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: office}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: db, namespace: shop}, stringData: {password: ` + password + `}}
---
{apiVersion: v1, kind: Secret, metadata: {name: tls, namespace: shop}, stringData: {key: k}}
---
{apiVersion: v1, kind: Secret, metadata: {name: revoked, namespace: shop}, stringData: {key: k}}
---
{apiVersion: v1, kind: Secret, metadata: {name: token, namespace: office}, stringData: {password: ` + password + `}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: office}, data: {color: blue}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Retain, csi: {driver: none.example.com, volumeHandle: disk}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: shop}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
`

const (
	inShop, inOffice = "/api/v1/namespaces/shop", "/api/v1/namespaces/office"
	widget           = "/apis/example.com/v1/namespaces/shop/widgets/w"
	gadgets          = "/apis/example.com/v1/namespaces/office/gadgets"
	definitions      = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"
	volume           = "/api/v1/persistentvolumes/disk"
)

type object struct {
	Metadata struct{ UID, DeletionTimestamp string }
	Data     map[string]string
	Status   struct{ Phase string }
	Items    []object
}

type story struct {
	*kube.Plane
	t *testing.T
	c *rig.Cluster
	// kept has the UID that each path must have in the end.
	kept map[string]string
}

func (s *story) await(path, what string, is func(object) bool) (o object) {
	s.t.Helper()
	rig.Try(s.t, path+" "+what, func(ctx context.Context) error {
		body, err := s.Do(ctx, http.MethodGet, path, "")
		if err != nil {
			return err
		}
		if o = decode[object](s.t, string(body)); !is(o) {
			return fmt.Errorf("it is %.1000s", body)
		}
		return nil
	})
	return o
}

func (s *story) get(path string) object {
	s.t.Helper()
	return s.await(path, "to exist", func(object) bool { return true })
}

func (s *story) send(method, path, body string) {
	s.t.Helper()
	rig.Try(s.t, method+" "+path, func(ctx context.Context) error { _, err := s.Do(ctx, method, path, body); return err })
}

func (s *story) awaitGone(paths ...string) {
	s.t.Helper()
	for _, path := range paths {
		rig.Try(s.t, path+" to be gone", func(ctx context.Context) error {
			if _, err := s.Do(ctx, http.MethodGet, path, ""); !kube.NotFound(err) {
				return errors.Join(errors.New("it is there"), err)
			}
			return nil
		})
	}
}

func (s *story) uids(paths ...string) map[string]string {
	s.t.Helper()
	uids := map[string]string{}
	for _, path := range paths {
		uids[path] = s.get(path).Metadata.UID
	}
	return uids
}

// back checks that objects have their UIDs, and has the end of the story check again.
func (s *story) back(uids map[string]string) {
	s.t.Helper()
	for path, uid := range uids {
		if got := s.get(path).Metadata; got.UID != uid || got.DeletionTimestamp != "" {
			s.t.Fatalf("%s is %+v, want the UID %s", path, got, uid)
		}
	}
	maps.Copy(s.kept, uids)
}

func (s *story) restore(args ...string) string {
	s.t.Helper()
	out := s.c.Run(append([]string{"restore-objects", "--wait"}, args...)...)
	s.t.Logf("restore-objects %s\n%s", strings.Join(args, " "), out)
	return out
}

func (s *story) shopRuns() {
	s.t.Helper()
	bound := func(o object) bool { return o.Status.Phase == "Bound" }
	s.await(volume, "to be bound", bound)
	s.await(inShop+"/persistentvolumeclaims/data", "to be bound", bound)
	s.await(inShop+"/pods", "to be two", func(o object) bool { return len(o.Items) == 2 })
	s.get(inShop + "/endpoints/web")
}

func TestUndeletingUnderKubernetes(t *testing.T) {
	t.Parallel()
	// No timer stores the log here, so every deletion is one that the store has yet to hear of.
	c := rig.StartCluster(t, 1, "--change-log-interval=1h")
	c.Await(rig.BackedUp())
	options := kube.On(c)
	s := &story{Plane: kube.Start(t, options), t: t, c: c, kept: map[string]string{}}
	config := "--encryption-config=" + s.EncryptionConfig
	s.Apply(strings.NewReplacer("PLURAL", "widgets", "KIND", "Widget").Replace(definition) +
		strings.NewReplacer("PLURAL", "gadgets", "KIND", "Gadget").Replace(definition) + workloads)
	s.send(http.MethodPost, strings.TrimSuffix(widget, "/w"), `{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":"w"}}`)
	for _, name := range []string{"a", "b"} {
		s.send(http.MethodPost, gadgets, fmt.Sprintf(`{"apiVersion":"example.com/v1","kind":"Gadget","metadata":{"name":%q}}`, name))
	}
	const ownedMap = `{"metadata":{"name":"owned","ownerReferences":[{"apiVersion":"example.com/v1","kind":%q,"name":%q,"uid":%q}]}}`
	s.send(http.MethodPost, inShop+"/configmaps", fmt.Sprintf(ownedMap, "Widget", "w", s.get(widget).Metadata.UID))
	s.send(http.MethodPost, inOffice+"/configmaps", fmt.Sprintf(ownedMap, "Gadget", "a", s.get(gadgets+"/a").Metadata.UID))
	s.StartControllers() // Only now, so that the garbage collector watches the custom resources from its start.
	s.shopRuns()

	t.Log("a namespace and a CRD are deleted, and other work goes on")
	shop := s.uids(inShop, widget, volume, "/apis/apps/v1/namespaces/shop/deployments/web", inShop+"/services/web", inShop+"/secrets/db", inShop+"/secrets/tls",
		inShop+"/persistentvolumeclaims/data", inShop+"/configmaps/owned", inShop+"/serviceaccounts/default", inShop+"/configmaps/kube-root-ca.crt")
	custom := s.uids(definitions+"gadgets.example.com", gadgets+"/a", gadgets+"/b", inOffice+"/configmaps/owned")
	s.send(http.MethodDelete, inShop+"/secrets/revoked", "")
	s.send(http.MethodDelete, inShop, "")
	s.send(http.MethodDelete, definitions+"gadgets.example.com", "")
	s.send(http.MethodPost, inOffice+"/configmaps", `{"metadata":{"name":"later"}}`)
	s.back(s.uids(inOffice + "/configmaps/later"))
	wantParts(t, s.restore("--namespace", "shop"), "replicaset.apps/web-", "its controller makes it again", "secret/revoked -n shop was deleted earlier")
	s.back(shop)
	s.awaitGone(definitions + "gadgets.example.com")
	s.restore("crd/gadgets.example.com")
	s.back(custom)
	restored := time.Now()
	s.shopRuns()

	t.Log("one Secret, which a dry run leaves deleted")
	token := s.uids(inOffice + "/secrets/token")
	s.send(http.MethodDelete, inOffice+"/secrets/token", "")
	wantParts(t, s.restore("secret/token", "-n", "office", "--dry-run"), "1 to put back", "Nothing was changed")
	s.awaitGone(inOffice + "/secrets/token")
	paste(c, advice(t, s.restore("secret/token", "-n", "office", config)))
	s.awaitGone(inOffice + "/secrets/token")
	s.restore("secret/token", "-n", "office")
	s.back(token)

	t.Log("an overwritten ConfigMap")
	color := func(want string) {
		t.Helper()
		s.await(inOffice+"/configmaps/settings", "to be "+want, func(o object) bool { return o.Data["color"] == want })
	}
	s.send(http.MethodPut, inOffice+"/configmaps/settings", `{"metadata":{"name":"settings"},"data":{"color":"red"}}`)
	wantParts(t, s.restore("cm/settings", "-n", "office"), "--overwrite replaces it", "nothing was changed")
	color("red")
	paste(c, advice(t, s.restore("cm/settings", "-n", "office", "--overwrite")))
	color("red")
	s.restore("cm/settings", "-n", "office", "--overwrite")
	color("blue")

	t.Log("a minute later")
	need.NoError(t, wait.For(t.Context(), time.Minute-time.Since(restored)))
	s.back(s.kept)
	s.shopRuns()
	color("blue")
	s.awaitGone(inShop + "/secrets/revoked")
	encoded := base64.StdEncoding.EncodeToString([]byte(password))
	if got := s.get(inShop + "/secrets/db").Data["password"]; got != encoded {
		t.Errorf("the password is %q", got)
	}
	if files := controlFiles(t, c); strings.Contains(files, password) || strings.Contains(files, encoded) || strings.Contains(files, "blue") {
		t.Errorf("the control files hold a value:\n%s", files)
	}

	t.Log("the namespace's return is undone, and the disk stays")
	for _, command := range decode[[]struct {
		ID      string
		Objects struct{ What string }
	}](t, c.Run("list-commands", "--json")) {
		if command.Objects.What == "-n shop" {
			s.restore("--undo", command.ID, config)
		}
	}
	s.awaitGone(inShop, inShop+"/secrets/db")
	s.await(inShop+"/pods", "to be none", func(o object) bool { return len(o.Items) == 0 })
	s.await(volume, "to be released", func(o object) bool { return o.Status.Phase == "Released" })
}
