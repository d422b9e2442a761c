package undelete_test

import (
	"fmt"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/backup"
	"etcd-manager/backup/undelete"
	"etcd-manager/internal/kube"
	. "etcd-manager/test/backuptest"
	"etcd-manager/test/need"
)

// lines writes a plan as "ACTION NAME: REASON". A + joins the group before, and "pause" precedes one that waits.
func lines(p *undelete.Plan) (all []string) {
	for i, e := range p.Entries {
		line := fmt.Sprintf("%s %s", e.Action, strings.TrimSuffix(e.Name, " -n shop"))
		switch {
		case !e.Action.Writes():
		case i > 0 && p.Entries[i-1].Group == e.Group:
			line = "+ " + line
		case p.Script.Groups[e.Group].Pause > 0:
			line = "pause " + line
		}
		all = append(all, line+": "+e.Reason+strings.Join(e.Notes, "; "))
	}
	return all
}

// wantLines takes what follows a colon for a part of the reason.
func wantLines(t *testing.T, p *undelete.Plan, want ...string) {
	t.Helper()
	got := lines(p)
	same := len(got) == len(want)
	for i := 0; same && i < len(got); i++ {
		start, reason, _ := strings.Cut(want[i], ": ")
		same = strings.HasPrefix(got[i], start+": ") && strings.Contains(got[i], reason)
	}
	if !same {
		t.Fatalf("the plan is\n  %s\nwant\n  %s", strings.Join(got, "\n  "), strings.Join(want, "\n  "))
	}
}

type scenario struct {
	name string
	play func(w *world) *undelete.Plan
	want []string
}

// playAll also carries each plan out, so its guards must hold.
func playAll(t *testing.T, scenarios []scenario) {
	t.Parallel()
	whole := newWorld(t, backup.Encryption{})
	for i, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			w := whole.part(t, i)
			p := s.play(w)
			if wantLines(t, p, s.want...); len(p.Script.Groups) > 0 {
				w.restore(p)
			}
		})
	}
}

const crdName = "customresourcedefinition.apiextensions.k8s.io/widgets.example.com"

func TestTheMomentAndWhatComesAlong(t *testing.T) {
	shop, db, old, widget := obj("Namespace", "shop"), obj("Secret", "db"), obj("Secret", "old"), obj("Widget", "w")
	owned, web, settings := obj("ConfigMap", "owned").ownedBy(widget), obj("Deployment", "web"), obj("ConfigMap", "settings")
	replicas := obj("ReplicaSet", "web-1").ownedBy(web)
	playAll(t, []scenario{
		{"a namespace", func(w *world) *undelete.Plan {
			claim := claimOn("data", "disk")
			content := []object{
				db, widget, owned, web, replicas, obj("Pod", "web-1-a").ownedBy(replicas), claim, service("web", "10.0.0.1", 0), obj("Endpoints", "web"),
				obj("ServiceAccount", "default"), obj("Event", "e"), obj("Job", "migrate"),
			}
			w.put(append(content, shop, old, definition("v1"), volumeOf(claim, "Retain", "Bound"))...)
			w.del(old)
			w.put(shop.marked(), claim.marked())
			w.del(content...)
			w.put(volumeOf(claim, "Retain", "Released"))
			w.del(shop)
			return w.plan("-n shop")
		}, []string{
			"create namespace/shop", "+ create serviceaccount/default: tokens", "create persistentvolumeclaim/data", "create secret/db", "create service/web",
			"create deployment.apps/web", "create widgets.example.com/w", "create configmap/owned: garbage collector",
			"leave event/e: out of date", "skip job.batch/migrate: would run again", "leave pod/web-1-a: makes it again", "leave replicaset.apps/web-1: makes it again",
			"leave endpoints/web: makes it again",
		}},
		{"one object of a deleted namespace", func(w *world) *undelete.Plan {
			w.put(shop, db, old, shop.marked())
			w.del(db, old, shop)
			return w.plan("secret/db -n shop")
		}, []string{"create namespace/shop: needed by secret/db", "create secret/db"}},
		{"a time within a namespace's deletion", func(w *world) *undelete.Plan {
			w.put(shop, db, old, shop.marked())
			w.del(old)
			w.pin()
			w.del(db, shop)
			return w.plan("secrets -n shop")
		}, []string{"create namespace/shop", "create secret/db", "create secret/old"}},
		{"a namespace that is still terminating", func(w *world) *undelete.Plan {
			w.put(shop, db, shop.marked())
			w.del(db)
			w.overwrite = true
			p := w.plan("-n shop")
			if len(p.Terminating) != 1 {
				w.t.Errorf("it waits for %v", p.Terminating)
			}
			return p
		}, []string{"skip namespace/shop: still being deleted", "skip secret/db: still being deleted"}},
		{"a CRD brings its objects, and they what they owned", func(w *world) *undelete.Plan {
			w.put(shop, definition("v1"), widget, owned, definition("v1").marked())
			w.del(widget, definition("v1"), owned)
			return w.plan("crd/widgets.example.com")
		}, []string{"create " + crdName, "pause create widgets.example.com/w", "create configmap/owned: owned by"}},
		{"a CRD that has lost the version", func(w *world) *undelete.Plan {
			w.put(shop, definition("v1"), widget)
			w.del(widget)
			w.put(definition("v2"))
			return w.plan("widgets.example.com/w -n shop")
		}, []string{"skip widgets.example.com/w: no longer has its version v1"}},
		{"the version before the mark", func(w *world) *undelete.Plan {
			w.put(db, db.marked(), db.marked().with(`"data":{}`))
			w.pin()
			w.del(db)
			w.restore(w.plan("secret/db -n shop"))
			if got := w.value(w.key(db)); got != db.String() {
				w.t.Errorf("it came back as %s", got)
			}
			w.at = 0
			return w.plan("secret/db -n shop")
		}, []string{"unchanged secret/db"}},
		{"a deletion that a finalizer holds up", func(w *world) *undelete.Plan {
			w.put(db, db.marked())
			wantLines(w.t, w.plan("secret/db -n shop"), "leave secret/db: --overwrite takes the deletion back")
			w.overwrite = true
			return w.plan("secret/db -n shop")
		}, []string{"overwrite secret/db"}},
		{"named objects have a moment each", func(w *world) *undelete.Plan {
			w.put(old)
			w.del(old)
			w.put(db)
			w.del(db)
			return w.plan("secret db old -n shop")
		}, []string{"create secret/db", "create secret/old"}},
		{"the last change that was not of the status", func(w *world) *undelete.Plan {
			w.put(web.with(`"spec":{"replicas":3}`), web.with(`"spec":{"replicas":0}`), web.with(`"spec":{"replicas":0},"status":{"replicas":0}`))
			wantLines(w.t, w.plan("deploy/web -n shop"), "leave deployment.apps/web: --overwrite replaces it")
			w.overwrite = true
			w.restore(w.plan("deploy/web -n shop"))
			if got := w.value(w.key(web)); !strings.Contains(got, `"replicas":3`) {
				w.t.Errorf("it came back as %s", got)
			}
			return w.plan("deploy/web -n shop") // Repeating it does not take it back.
		}, []string{"unchanged deployment.apps/web"}},
		{"an owner that is gone, or is another", func(w *world) *undelete.Plan {
			w.put(widget, owned)
			w.del(owned, widget)
			w.put(widget.anew())
			return w.plan("cm/owned -n shop")
		}, []string{"skip configmap/owned: its owner, the Widget w, is gone"}},
		{"an owner's owner", func(w *world) *undelete.Plan {
			leaf := db.ownedBy(owned)
			w.put(widget, owned, leaf)
			w.del(widget, owned, leaf)
			return w.plan("-n shop")
		}, []string{"create widgets.example.com/w", "create configmap/owned", "pause create secret/db"}},
		{"owners in a circle", func(w *world) *undelete.Plan {
			w.put(db.ownedBy(settings), settings.ownedBy(db))
			w.pin()
			w.del(db, settings)
			return w.plan("-n shop")
		}, []string{"skip configmap/settings: circle", "skip secret/db: circle"}},
		{"overwriting an owner with another UID", func(w *world) *undelete.Plan {
			w.put(widget)
			w.pin()
			w.put(widget.anew(), db.ownedBy(widget.anew()))
			w.overwrite = true
			return w.plan("widgets.example.com/w -n shop")
		}, []string{"skip widgets.example.com/w: owns secret/db"}},
		{"Endpoints that someone wrote", func(w *world) *undelete.Plan {
			outside := []object{obj("Service", "db").with(`"spec":{"clusterIP":"None"}`), obj("Endpoints", "db")}
			w.put(outside...)
			w.del(outside...)
			return w.plan("svc/db -n shop")
		}, []string{"create service/db", "create endpoints/db: owned by service/db"}},
		{"a paused Deployment", func(w *world) *undelete.Plan {
			w.put(web.with(`"spec":{"paused":true}`))
			w.del(web)
			return w.plan("deploy/web -n shop")
		}, []string{"create deployment.apps/web: rollout resume"}},
		{"addresses", func(w *world) *undelete.Plan {
			gone := []object{service("a", "10.0.0.1", 0), service("b", "10.0.0.2", 30002), service("c", "10.0.0.3", 30003)}
			w.put(gone...)
			w.pin()
			w.del(gone...)
			w.put(service("taker", "10.0.0.1", 30002))
			return w.plan("services -n shop")
		}, []string{"create service/c", "skip service/a: address 10.0.0.1 belongs to service/taker", "skip service/b: node port 30002"}},
		{"the API server's own keys, nodes and leases", func(w *world) *undelete.Plan {
			const prefix = "/own/"
			w.catalog = kube.NewCatalog(prefix)
			w.put(obj("Node", "n1"), db)
			w.Set(prefix+"ranges/serviceips", "bitmap")
			w.Set(prefix+"session", "x", clientv3.WithLease(Must(w.Grant(w.t.Context(), 600)).ID))
			w.delKey(prefix, clientv3.WithPrefix())
			return w.plan(prefix + "*")
		}, []string{"create secret/db", "leave node/n1: name it", "leave /own/ranges/serviceips: bookkeeping", "leave /own/session: lease"}},
		{"plain keys", func(w *world) *undelete.Plan {
			for _, key := range []string{"/app/earlier", "/app/a", "/app/b\xff\n", "/apple"} {
				w.Set(key, "v")
			}
			w.delKey("/app/earlier")
			w.delKey("/app", clientv3.WithPrefix())
			return w.plan("/app/*")
		}, []string{"create /app/a", `create $'/app/b\xff\x0a'`}},
		{"plain keys, one by one", func(w *world) *undelete.Plan {
			w.Fill("/each/", 3, 1)
			w.delKey("/each/0000")
			w.delKey("/each/0002")
			return w.plan("/each/*")
		}, []string{"create /each/0000", "create /each/0002", "unchanged /each/0001"}},
	})
}

func TestNoDiskIsDestroyed(t *testing.T) {
	claim, set := claimOn("data", "disk"), obj("StatefulSet", "db")
	doomed, retained := volumeOf(claim, "Delete", "Bound"), volumeOf(claim, "Retain", "Bound")
	playAll(t, []scenario{
		{"claim and volume together", func(w *world) *undelete.Plan {
			w.put(claim, doomed)
			w.del(claim, doomed)
			return w.plan("pvc/data -n shop")
		}, []string{"create persistentvolumeclaim/data", "+ create persistentvolume/disk: may have destroyed the disk"}},
		{"a volume whose claim is another now", func(w *world) *undelete.Plan {
			w.put(claim, doomed)
			w.del(doomed, claim)
			w.put(claimOn("data", "other").anew())
			return w.plan("pv/disk")
		}, []string{"skip persistentvolume/disk: would destroy its disk"}},
		{"a volume that was released", func(w *world) *undelete.Plan {
			w.put(volumeOf(claim, "Delete", "Released"))
			w.del(doomed)
			return w.plan("pv/disk")
		}, []string{"skip persistentvolume/disk: released"}},
		{"a retained volume needs no claim", func(w *world) *undelete.Plan {
			w.put(volumeOf(claim, "Retain", "Released"))
			w.del(retained)
			return w.plan("pv/disk")
		}, []string{"create persistentvolume/disk"}},
		{"a claim is never replaced by another", func(w *world) *undelete.Plan {
			w.put(claim, retained)
			w.del(claim)
			w.put(claimOn("data", "other").anew())
			w.overwrite = true
			return w.plan("pvc/data -n shop")
		}, []string{"skip persistentvolumeclaim/data: would lose its volume"}},
		{"a volume that has another claim now", func(w *world) *undelete.Plan {
			w.put(claim, retained)
			w.pin()
			w.del(claim)
			w.put(volumeOf(claimOn("other", "disk"), "Delete", "Bound"))
			w.overwrite = true
			return w.plan("pvc,pv")
		}, []string{"skip persistentvolumeclaim/data: belongs to another claim", "skip persistentvolume/disk: bound to another claim"}},
		{"Retain stays", func(w *world) *undelete.Plan {
			w.put(claim, doomed, retained)
			w.overwrite = true
			return w.plan("pv/disk")
		}, []string{"skip persistentvolume/disk: Retain now"}},
		{"a claim that the collector might delete", func(w *world) *undelete.Plan {
			w.put(set, claim.ownedBy(set), doomed)
			w.del(set, claim, doomed)
			return w.plan("sts/db -n shop")
		}, []string{"create statefulset.apps/db", "skip persistentvolumeclaim/data: would destroy the disk"}},
		{"fewer replicas that delete claims", func(w *world) *undelete.Plan {
			const spec = `"spec":{"replicas":%d,"persistentVolumeClaimRetentionPolicy":{"whenScaled":"Delete"}}`
			w.put(set.with(spec, 1), set.with(spec, 3))
			w.overwrite = true
			return w.plan("sts/db -n shop")
		}, []string{"skip statefulset.apps/db: deletes their claims"}},
		{"an undo removes claim and volume together", func(w *world) *undelete.Plan {
			w.put(claim, doomed)
			w.del(claim, doomed)
			return w.undo(w.restore(w.plan("pvc/data -n shop")))
		}, []string{"remove persistentvolumeclaim/data", "+ remove persistentvolume/disk"}},
		{"an undo keeps a claim that holds a disk, its owner and its namespace", func(w *world) *undelete.Plan {
			shop := obj("Namespace", "shop")
			w.put(shop, set, claim.ownedBy(set), retained, obj("Secret", "db"), shop.marked())
			w.del(set, claim, obj("Secret", "db"), shop)
			c := w.restore(w.plan("-n shop"))
			w.put(doomed)
			w.overwrite = true
			return w.undo(c)
		}, []string{"remove secret/db", "skip namespace/shop: holds", "skip persistentvolumeclaim/data: would destroy the disk", "skip statefulset.apps/db: owns persistentvolumeclaim/data"}},
		{"an undo does not resume a deletion", func(w *world) *undelete.Plan {
			w.put(doomed, claim, claim.marked())
			w.overwrite = true
			return w.undo(w.restore(w.plan("pvc/data -n shop")))
		}, []string{"leave persistentvolumeclaim/data: delete it again"}},
	})
}

func TestUndo(t *testing.T) {
	shop, db, web, settings := obj("Namespace", "shop"), obj("Secret", "db"), obj("Deployment", "web"), obj("ConfigMap", "settings")
	restored := func(w *world) func() *undelete.Plan {
		content := []object{db, web, settings.ownedBy(web), obj("ServiceAccount", "default")}
		w.put(append(content, shop, shop.marked())...)
		w.del(append(content, shop)...)
		c := w.restore(w.plan("-n shop"))
		w.put(web.with(`"status":{"replicas":1}`), obj("ReplicaSet", "web-1").ownedBy(web))
		return func() *undelete.Plan { return w.undo(c) }
	}
	playAll(t, []scenario{
		{"dependents first, and the namespace last", func(w *world) *undelete.Plan { return restored(w)() },
			[]string{"remove secret/db", "remove configmap/settings", "remove deployment.apps/web", "remove namespace/shop", "+ remove serviceaccount/default"}},
		{"later work stays", func(w *world) *undelete.Plan {
			undo := restored(w)
			w.put(db.with(`"data":{"a":"Yg=="}`))
			return undo()
		}, []string{"remove serviceaccount/default", "remove configmap/settings", "remove deployment.apps/web", "skip namespace/shop: holds secret/db", "leave secret/db: has changed"}},
		{"an undo is undone", func(w *world) *undelete.Plan { return w.undo(w.restore(restored(w)())) },
			[]string{"create namespace/shop", "+ create serviceaccount/default", "create secret/db", "create deployment.apps/web", "create configmap/settings"}},
		{"an overwrite", func(w *world) *undelete.Plan {
			later := settings.with(`"data":{"a":"later"}`)
			w.put(settings, later)
			w.overwrite = true
			c := w.restore(w.plan("cm/settings -n shop"))
			w.overwrite = false
			w.restore(w.undo(c))
			if got := w.value(w.key(settings)); got != later.String() {
				w.t.Errorf("it is %s", got)
			}
			return w.undo(c)
		}, []string{"unchanged configmap/settings"}},
	})
}

func TestCiphertext(t *testing.T) {
	db, other, claim := obj("Secret", "db"), obj("Secret", "other"), claimOn("data", "disk")
	deleted := func(keyName string, then func(w *world)) func(w *world) *undelete.Plan {
		return func(w *world) *undelete.Plan {
			if w.seal(keyName, db); keyName == "" {
				w.put(db)
			}
			w.del(db)
			then(w)
			return w.plan("secret/db -n shop")
		}
	}
	playAll(t, []scenario{
		{"the newest key, known only from the log", deleted("one", func(*world) {}), []string{"create secret/db: not opened"}},
		{"a key that a deleted value has replaced", deleted("one", func(w *world) { w.seal("two", other); w.del(other) }), []string{"skip secret/db: may be retired"}},
		{"an older key that the file has", deleted("one", func(w *world) { w.seal("two", other); w.configure("one") }), []string{"create secret/db"}},
		{"a key that the file lacks", deleted("one", func(w *world) { w.configure("two") }), []string{"skip secret/db: could not read it"}},
		{"encryption was turned off", deleted("one", func(w *world) { w.put(other) }), []string{"skip secret/db: may be retired"}},
		{"encryption was turned on", deleted("", func(w *world) { w.seal("one", other) }), []string{"skip secret/db: may refuse it"}},
		{"the file has no identity provider", deleted("", func(w *world) { w.configure("one") }), []string{"skip secret/db: identity"}},
		{"what may have an owner goes last", func(w *world) *undelete.Plan {
			widget := obj("Widget", "w")
			w.put(definition("v1"), widget)
			w.seal("one", db.ownedBy(widget))
			w.seal("one", other)
			w.pin()
			w.del(widget, db, definition("v1"))
			wantLines(w.t, w.plan("crd/widgets.example.com"), "create "+crdName, "pause create widgets.example.com/w", "leave secret/db: name it")
			return w.plan("-n shop")
		}, []string{"create " + crdName, "pause create widgets.example.com/w", "create secret/db", "unchanged secret/other"}},
		{"a claim that cannot be opened", func(w *world) *undelete.Plan {
			w.put(volumeOf(claim, "Retain", "Bound"))
			w.seal("one", claim)
			w.del(claim)
			wantLines(w.t, w.plan("pvc/data -n shop"), "skip persistentvolumeclaim/data: a disk could be at stake")
			w.configure("one")
			return w.plan("pvc/data -n shop")
		}, []string{"create persistentvolumeclaim/data"}},
	})
}

func TestObjectsAreNeverTakenForPlainKeys(t *testing.T) {
	t.Parallel()
	w := newWorld(t, backup.Encryption{}).part(t, 0)
	disk := volumeOf(claimOn("data", "disk"), "Delete", "Bound")
	w.put(obj("Namespace", "kube-system"), disk)
	w.del(disk)
	key := w.key(disk)
	w.catalog = kube.NewCatalog("")
	_, _, err := w.backups().Gather(t.Context(), undelete.Wish{Selection: Must(w.catalog.Select(kube.Query{Args: []string{key}}))})
	need.Error(t, err, "add --etcd-prefix /cluster0")
}
