// Package undelete puts single objects, or plain keys, back into a running etcd.
//
// The operator's side gathers Facts from the backups, and Make turns them into a Plan with no
// I/O. The plan's Script names versions and guards, and holds no value. The coordinator's side,
// Apply, reads those versions from the backups and writes them, each at most once.
package undelete

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"etcd-manager/backup/history"
	"etcd-manager/internal/kube"
)

// The resources that have rules of their own, as kube.Resource prints them.
const (
	namespaces  = "namespaces"
	definitions = "customresourcedefinitions.apiextensions.k8s.io"
	volumes     = "persistentvolumes"
	claims      = "persistentvolumeclaims"
	services    = "services"
	endpoints   = "endpoints"
)

// Object is what a plan needs to know of one version of a key.
type Object struct {
	Key string
	// Name is zero for a key that holds no object of Kubernetes.
	Name                               kube.Name
	Size                               int
	CreateRevision, ModRevision, Lease int64
	// Sum is that of the opened value, since equal objects have different ciphertexts.
	Sum [sha256.Size]byte
	// Essence leaves out what controllers write. Only an undo fills it.
	Essence [sha256.Size]byte

	Seal kube.Seal
	// Closed means encrypted and not opened, so that all below is unknown.
	Closed bool
	// Unserved is why an API server with the given encryption configuration could not read it.
	Unserved string
	Damaged  bool

	UID, APIVersion string
	// Marked means that it carries a deletion mark.
	Marked     bool
	Finalizers []string
	Owners     []kube.Owner
	// Allocated marks an IPAddress that the API server keeps for a Service.
	Allocated bool
	kube.Details
	// Versions are those that a CRD defines.
	Versions []string

	// Source is the point at which a past version was read, and Role is why.
	Source history.Point
	Role   Role
}

// Role is why a past version is considered. A higher one has the stronger claim.
type Role int

// The roles.
const (
	// Needed is the namespace, CRD, volume or claim of another.
	Needed Role = iota
	// Owned is a dependent of another.
	Owned
	// Inside is in a namespace, or of a CRD, that was asked for.
	Inside
	// Selected is one of several that were asked for together.
	Selected
	// Named was asked for by its own name.
	Named
)

// is reports whether the object is of one of the resources. It is false for nil.
func (o *Object) is(resources ...string) bool {
	return o != nil && o.Name.Name != "" && slices.Contains(resources, o.Name.Resource.String())
}

// holdsOthers reports whether deleting the object deletes all that is in it.
func (o *Object) holdsOthers() bool { return o.is(namespaces, definitions) }

// mayBeOwned reports whether the object is one in a namespace whose owners cannot be read. A claim that cannot be read is never written.
func (o *Object) mayBeOwned() bool { return o.Closed && o.Name.Namespace != "" && !o.is(claims) }

// mayOwn leaves out the kinds that only hold data.
func (o *Object) mayOwn() bool {
	return o.Name.Namespace != "" && !o.is("secrets", "configmaps", claims, endpoints)
}

// isContainer reports whether a key is that of a namespace or a CRD.
func isContainer(c *kube.Catalog, key string) bool {
	name, _ := c.Parse(key)
	return (&Object{Name: name}).holdsOthers()
}

// reader turns etcd's keys and values into objects.
type reader struct {
	catalog *kube.Catalog
	keyring *kube.Keyring
}

// object is nil for nil.
func (r reader) object(e *history.Entry) *Object {
	if e == nil {
		return nil
	}
	o := &Object{Key: e.Key, Size: len(e.Value), CreateRevision: e.CreateRevision, ModRevision: e.ModRevision, Lease: e.Lease}
	name, isObject := r.catalog.Parse(e.Key)
	o.Seal, _ = kube.SealOf(e.Value)
	plain, err := r.keyring.Open(e.Key, e.Value)
	if o.Closed = err != nil; o.Closed {
		plain = e.Value
	}
	o.Sum = sha256.Sum256(plain)
	if !isObject {
		return o
	}
	if !o.Closed {
		meta, err := kube.ReadMeta(plain)
		if errors.Is(err, kube.ErrNotObject) {
			return o
		}
		o.Name = name
		o.Damaged = err != nil || o.fill(meta, plain) != nil
	}
	o.Name = name
	return o
}

func (o *Object) fill(meta kube.Meta, plain []byte) (err error) {
	o.UID, o.APIVersion, o.Marked, o.Finalizers, o.Owners = meta.UID, meta.APIVersion, !meta.Deleted.IsZero(), meta.Finalizers, meta.Owners
	o.Allocated = meta.Labels["ipaddress.kubernetes.io/managed-by"] == "ipallocator.k8s.io"
	switch {
	case o.is(volumes, claims, services, "pods", "jobs.batch", "statefulsets.apps", "deployments.apps"):
		o.Details, err = kube.ReadDetails(plain)
	case o.is(definitions):
		var crd struct {
			Spec struct{ Versions []struct{ Name string } }
		}
		if json.Unmarshal(plain, &crd) == nil { // In any other encoding they stay unknown.
			for _, v := range crd.Spec.Versions {
				o.Versions = append(o.Versions, v.Name)
			}
		}
	}
	return err
}

// unserved asks the encryption configuration, if there is one, about a value.
func (r reader) unserved(o *Object, value []byte) string {
	if r.keyring == nil || o.Name.Name == "" {
		return ""
	}
	if err := r.keyring.Serves(o.Name.Resource, o.Key, value); err != nil {
		return err.Error()
	}
	return ""
}

// essence sums up an object without its status, and without all metadata but its labels and annotations.
func (r reader) essence(e *history.Entry) [sha256.Size]byte {
	var top map[string]json.RawMessage
	var metadata struct{ Labels, Annotations map[string]string }
	whole := kube.Viewer{Keyring: r.keyring, ShowSecrets: true}.View(e.Key, e.Value, 0).JSON()
	if json.Unmarshal(whole, &top) != nil || json.Unmarshal(top["metadata"], &metadata) != nil {
		return sha256.Sum256(e.Value)
	}
	delete(top, "metadata")
	delete(top, "status")
	delete(metadata.Annotations, "deployment.kubernetes.io/revision")
	if len(metadata.Annotations) == 0 {
		metadata.Annotations = nil
	}
	rest, err := json.Marshal(struct {
		Top                 map[string]json.RawMessage
		Labels, Annotations map[string]string
	}{top, metadata.Labels, metadata.Annotations})
	if err != nil {
		return sha256.Sum256(e.Value)
	}
	return sha256.Sum256(rest)
}

// keyOf is the key of an object of the core group.
func keyOf(c *kube.Catalog, plural, namespace, name string) string {
	return c.Key(kube.Name{Resource: kube.Resource{Plural: plural}, Namespace: namespace, Name: name})
}

// containers are the keys of an object's namespace, and of the CRD that it would have if it were custom.
func containers(c *kube.Catalog, n kube.Name) (keys []string) {
	if n.Namespace != "" {
		keys = append(keys, keyOf(c, namespaces, "", n.Namespace))
	}
	if strings.Contains(n.Resource.Group, ".") {
		keys = append(keys, c.Key(kube.CRDOf(n.Resource)))
	}
	return keys
}

// partner is the key of a claim's volume or of a volume's claim, or empty.
func partner(c *kube.Catalog, o *Object) string {
	switch {
	case o.is(claims) && o.VolumeName != "":
		return keyOf(c, volumes, "", o.VolumeName)
	case o.is(volumes) && o.Claim != nil:
		return keyOf(c, claims, o.Claim.Namespace, o.Claim.Name)
	}
	return ""
}

// backends is the key of the Endpoints that someone wrote for a Service with no selector, or empty.
// The API server deletes them with it, although they name no owner.
func backends(c *kube.Catalog, o *Object) string {
	if !o.is(services) || o.Selector || o.Closed {
		return ""
	}
	return keyOf(c, endpoints, o.Name.Namespace, o.Name.Name)
}
