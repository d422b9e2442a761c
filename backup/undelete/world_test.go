package undelete_test

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup"
	"etcd-manager/backup/history"
	"etcd-manager/backup/keeper"
	"etcd-manager/backup/undelete"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/etcd"
	"etcd-manager/internal/kube"
	"etcd-manager/internal/model"
	. "etcd-manager/test/backuptest"
)

func TestMain(m *testing.M) { Main(m) }

// world is a real etcd with its backups. The test plays Kubernetes' part.
type world struct {
	*Server
	t       *testing.T
	store   *FaultyStore
	repo    *backup.Repository
	files   *controlfile.Files
	keeper  *keeper.Keeper
	catalog *kube.Catalog
	keyring *kube.Keyring
	// at is the moment to ask for, or zero.
	at        int64
	overwrite bool
}

func newWorld(t *testing.T, keys backup.Encryption, env ...string) *world {
	w := &world{Server: Start(t, etcd.BuiltIn(), env...), t: t, store: NewStore(t), catalog: kube.NewCatalog("")}
	w.repo, w.files = Must(backup.Open(w.store, keys)), controlfile.New(w.store)
	options := Options(t)
	options.LogInterval = time.Hour // Only CatchUp stores the log.
	w.keeper, _ = Keep(t, w.repo, options, w.Duty())
	return w
}

// part is a world on the same etcd, whose Kubernetes has a prefix of its own.
func (w *world) part(t *testing.T, n int) *world {
	part := *w
	part.t, part.catalog = t, kube.NewCatalog(fmt.Sprint("/cluster", n))
	return &part
}

// object is one of Kubernetes', in the namespace shop unless its kind has none.
type object struct{ kind, name, uid, meta, body string }

func kinds() map[string]struct{ apiVersion, folder string } {
	return map[string]struct{ apiVersion, folder string }{
		"Namespace": {"v1", "namespaces/"}, "PersistentVolume": {"v1", "persistentvolumes/"}, "Node": {"v1", "minions/"},
		"CustomResourceDefinition": {"apiextensions.k8s.io/v1", "apiextensions.k8s.io/customresourcedefinitions/"},
		"PersistentVolumeClaim":    {"v1", "persistentvolumeclaims/shop/"}, "Secret": {"v1", "secrets/shop/"}, "ConfigMap": {"v1", "configmaps/shop/"},
		"ServiceAccount": {"v1", "serviceaccounts/shop/"}, "Pod": {"v1", "pods/shop/"}, "Event": {"v1", "events/shop/"},
		"Service": {"v1", "services/specs/shop/"}, "Endpoints": {"v1", "services/endpoints/shop/"},
		"Deployment": {"apps/v1", "deployments/shop/"}, "ReplicaSet": {"apps/v1", "replicasets/shop/"}, "StatefulSet": {"apps/v1", "statefulsets/shop/"},
		"Job": {"batch/v1", "jobs/shop/"}, "Widget": {"example.com/v1", "example.com/widgets/shop/"},
	}
}

func obj(kind, name string) object { return object{kind: kind, name: name, uid: kind + "-" + name} }

func (o object) with(format string, args ...any) object {
	o.body = "," + fmt.Sprintf(format, args...)
	return o
}

func (o object) marked() object {
	o.meta += `,"deletionTimestamp":"2026-01-02T03:04:05Z"`
	return o
}

func (o object) anew() object {
	o.uid += "-new"
	return o
}

func (o object) ownedBy(owner object) object {
	o.meta += fmt.Sprintf(`,"ownerReferences":[{"apiVersion":%q,"kind":%q,"name":%q,"uid":%q,"controller":true}]`, kinds()[owner.kind].apiVersion, owner.kind, owner.name, owner.uid)
	return o
}

func (o object) String() string {
	return fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":{"name":%q,"uid":%q%s}%s}`, kinds()[o.kind].apiVersion, o.kind, o.name, o.uid, o.meta, o.body)
}

func claimOn(name, volume string) object {
	return obj("PersistentVolumeClaim", name).with(`"spec":{"volumeName":%q}`, volume)
}

func volumeOf(claim object, policy, phase string) object {
	return obj("PersistentVolume", "disk").with(`"spec":{"persistentVolumeReclaimPolicy":%q,"claimRef":{"namespace":"shop","name":%q,"uid":%q}},"status":{"phase":%q}`,
		policy, claim.name, claim.uid, phase)
}

func service(name, ip string, port int) object {
	return obj("Service", name).with(`"spec":{"selector":{"a":"b"},"clusterIP":%q,"clusterIPs":[%[1]q],"ports":[{"nodePort":%d}]}`, ip, port)
}

func definition(version string) object {
	return obj("CustomResourceDefinition", "widgets.example.com").with(`"spec":{"versions":[{"name":%q}]}`, version)
}

func (w *world) key(o object) string { return w.catalog.Prefix() + kinds()[o.kind].folder + o.name }

func (w *world) put(objects ...object) {
	for _, o := range objects {
		w.Set(w.key(o), o.String())
	}
}

func (w *world) del(objects ...object) {
	for _, o := range objects {
		w.delKey(w.key(o))
	}
}

func (w *world) delKey(key string, opts ...clientv3.OpOption) {
	Must(w.Delete(w.t.Context(), key, opts...))
}

// pin has the plan go back to now.
func (w *world) pin() { w.at = Must(w.Get(w.t.Context(), "any")).Header.Revision }

func secretOf(keyName string) []byte { return fmt.Appendf(nil, "%32s", keyName) }

// seal stores an object as aesgcm does.
func (w *world) seal(keyName string, o object) {
	gcm := Must(cipher.NewGCM(Must(aes.NewCipher(secretOf(keyName)))))
	nonce := make([]byte, gcm.NonceSize())
	w.Set(w.key(o), "k8s:enc:aesgcm:v1:"+keyName+":"+string(gcm.Seal(nonce, nonce, []byte(o.String()), []byte(w.key(o)))))
}

// configure gives the plan an encryption configuration with one key.
func (w *world) configure(keyName string) {
	w.keyring = Must(kube.ParseEncryptionConfig(fmt.Appendf(nil, `{"apiVersion":"apiserver.config.k8s.io/v1","kind":"EncryptionConfiguration",
"resources":[{"resources":["secrets","persistentvolumeclaims"],"providers":[{"aesgcm":{"keys":[{"name":%q,"secret":%q}]}}]}]}`,
		keyName, base64.StdEncoding.EncodeToString(secretOf(keyName)))))
}

func (w *world) backups() undelete.Backups {
	Check(w.keeper.CatchUp(w.t.Context(), w.Duty()))
	timeline := Must(history.Open(w.t.Context(), w.repo, history.Options{TempDir: w.t.TempDir()}))
	return undelete.Backups{Timeline: timeline, Catalog: w.catalog, Keyring: w.keyring, Now: timeline.Newest()}
}

// plan takes what as the command line does. A trailing * makes a prefix.
func (w *world) plan(what string) *undelete.Plan {
	names, namespace, _ := strings.Cut(what, "-n ")
	query := kube.Query{Args: strings.Fields(names), Namespace: namespace}
	if prefix, ok := strings.CutSuffix(what, "*"); ok {
		query = kube.Query{Prefix: prefix}
	}
	w.catalog.Learn(w.key(obj("Widget", "w")), nil)
	b, wish := w.backups(), undelete.Wish{Selection: Must(w.catalog.Select(query)), Namespace: namespace, Overwrite: w.overwrite}
	if w.at != 0 {
		wish.At = new(Must(b.Timeline.At(w.t.Context(), backup.Request{ToRevision: w.at})))
	}
	facts, _, err := b.Gather(w.t.Context(), wish)
	Check(err)
	return Must(undelete.Make(facts))
}

func (w *world) undo(c model.Command) *undelete.Plan {
	ctx := w.t.Context()
	script, outcome := Must(undelete.LoadScript(ctx, w.repo, w.files, c.ID)), Must(undelete.LoadOutcome(ctx, w.files, c.ID))
	return Must(undelete.Make(Must(w.backups().GatherUndo(ctx, script, outcome, w.overwrite))))
}

// queue drops the pauses, for which there is no Kubernetes here.
func (w *world) queue(p *undelete.Plan) model.Command {
	script := p.Script
	script.Groups = append([]undelete.Group{}, script.Groups...)
	for i := range script.Groups {
		script.Groups[i].Pause = min(script.Groups[i].Pause, time.Nanosecond)
	}
	return Must(w.files.QueueWithScript(w.t.Context(), model.Command{Kind: model.CommandRestoreObjects}, Must(script.Encode(w.t.Context(), w.repo))))
}

func (w *world) apply(kv clientv3.KV, c model.Command) (string, error) {
	return undelete.Writer{KV: kv, Repository: w.repo, Files: w.files, TempDir: w.t.TempDir(), Progress: func(int) {}}.Apply(w.t.Context(), c)
}

// restore carries a plan out whole.
func (w *world) restore(p *undelete.Plan) model.Command {
	w.t.Helper()
	c := w.queue(p)
	if summary, err := w.apply(w.Client, c); err != nil || strings.Contains(summary, "left out") {
		w.t.Fatalf("%s: %v", summary, err)
	}
	return c
}

func (w *world) value(key string) string { return w.Dump()[key].Value }
